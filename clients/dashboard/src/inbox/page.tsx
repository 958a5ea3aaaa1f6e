import { useState } from "preact/hooks";

import { type CallOptions, useLatest, useQuery } from "../api/query.js";
import { api, first } from "../api/session.js";
import { useNews } from "../api/watch.js";
import { Signals } from "../task/signals.js";
import { t } from "../text/i18n.js";
import { Alert, Empty, Hint, Loaded, Page } from "../ui/parts.js";
import { Card } from "./card.js";
import { noteDecisions, useWaits } from "./waits.js";

const PAGE = 20;
const REFRESH_MS = 5000;

/** A wait that was among these stays so until it ends, as new ones come last. */
function oldest(most: number, options: CallOptions) {
  return first(most, async (page) => {
    const { approvals, nextPageToken } = await api.tasks.listApprovals(page, options);
    return [approvals, nextPageToken];
  });
}

export function InboxPage() {
  const [most, setMost] = useState(PAGE);
  // Nothing is listed before the stream is open, so that it tells of every decision on a card.
  const [isWatching, setWatching] = useState(false);
  const listing = useQuery(
    async (options) => (isWatching ? oldest(most, options) : undefined),
    [most, isWatching],
    REFRESH_MS,
  );
  const listed = useLatest(listing.data);
  const signals = useQuery((options) => api.tasks.listTasks({ awaitsSignal: true }, options), [], REFRESH_MS);
  useNews(["approval", "question", "task", "signal"], (events) => {
    setWatching(true);
    noteDecisions(events);
    listing.refresh();
    if (events.some(({ type }) => type.startsWith("signal."))) {
      signals.refresh();
    }
  });
  const { cards, unshown, error, clear } = useWaits(listed?.items ?? [], most);
  const tasks = signals.data?.tasks ?? [];
  const tools = (
    <button disabled={cards.every((card) => card.isOpen)} onClick={clear}>
      {t("Clear the answered")}
    </button>
  );
  return (
    <div class="narrow">
      <Page title={t("Inbox")} tools={tools}>
        {cards.map((card) => (
          <Card key={card.wait.approval.approvalId} {...card} />
        ))}
        <Alert text={error?.rawMessage} />
        <Loaded query={{ ...listing, data: listed }}>
          {({ hasMore }) =>
            hasMore ? (
              <button onClick={() => setMost(most + PAGE)}>{t("Show more")}</button>
            ) : (
              unshown + tasks.length === 0 &&
              !cards.some((card) => card.isOpen) && (
                <Empty title={t("Nothing waits for you")}>
                  <Hint
                    text={t(
                      "Approvals, questions, failures under `on_failure: ask` and tools under `confirm` show here until somebody answers.",
                    )}
                  />
                </Empty>
              )
            )
          }
        </Loaded>
        <Signals tasks={tasks} />
      </Page>
    </div>
  );
}
