import type { Task } from "ripieno";

import { Draft } from "../api/drafts.js";
import { useAction } from "../api/query.js";
import { api, caller, may } from "../api/session.js";
import { t } from "../text/i18n.js";
import { members, plain, visible } from "../text/json.js";
import { Alert, Section } from "../ui/parts.js";
import type { History } from "./history.js";

const SCORES = [1, 2, 3, 4, 5];

export function Rating({ task: { taskId, endTime, erased }, history }: { task: Task; history: History }) {
  const action = useAction();
  const draft = new Draft<string>(`rating ${taskId}`);
  const comment = draft.use() ?? "";
  const rated = history.root.records.notes.filter(({ type }) => type === "task.rated");
  const ratings = new Map(rated.map(({ actor, detailJson }) => [actor, members(detailJson)]));
  const own = Number(ratings.get(caller.value?.name ?? "")?.get("score"));
  const rate = (score: number) =>
    action.start(async (options) => {
      await api.stats.rateTask({ taskId, score, comment }, options);
      draft.set(draft.value === comment ? undefined : draft.value);
    });
  return !endTime || erased || (ratings.size === 0 && !may("RateTask")) ? null : (
    <Section title={t("Rating")}>
      {may("RateTask") && (
        <div class="buttons">
          <textarea
            rows={1}
            placeholder={t("Comment (optional)")}
            aria-label={t("Comment")}
            value={comment}
            onInput={(event) => draft.set(event.currentTarget.value)}
          />
          <span class="stars">
            {SCORES.map((score) => (
              <button
                key={score}
                class={score <= own ? "given" : ""}
                aria-label={t("{score} of 5", { score })}
                aria-pressed={score === own}
                onClick={() => rate(score)}
              >
                ★
              </button>
            ))}
          </span>
        </div>
      )}
      <Alert text={action.error} />
      {[...ratings].map(([actor, rating]) => (
        <p key={actor}>
          <b>{actor}</b> · {t("{score} of 5", { score: plain(rating.get("score")) })}{" "}
          <span class="faint">{visible(plain(rating.get("comment")))}</span>
        </p>
      ))}
    </Section>
  );
}
