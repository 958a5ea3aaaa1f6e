/** A task's messages as a sequence diagram. */

import { here } from "../route.js";
import { duration, millis } from "../text/format.js";
import { t } from "../text/i18n.js";
import { legible } from "../text/json.js";
import { Empty } from "../ui/parts.js";
import { Rows } from "../ui/rows.js";
import type { History } from "./history.js";

const COLUMN_WIDTH = 76;
const EXCERPT_CHARACTERS = 160;

export function Messages({ history, selected }: { history: History; selected: string }) {
  const { messages, root } = history;
  if (messages.length === 0) {
    return <Empty title={t("No messages yet")}>{t("An agent is sent one when it is given a step.")}</Empty>;
  }
  // Models go last, so that the agents stay together.
  const isModel = (party: string) => Number(party.startsWith("@model:"));
  const parties = [...history.parties.keys()].sort((a, b) => isModel(a) - isModel(b));
  const share = (columns: number) => `${(100 * columns) / parties.length}%`;
  const head = (
    <div class="message-row">
      <span />
      <span class="parties">
        {parties.map((party) => (
          <span key={party}>
            <b class={party.startsWith("@") ? "faint" : ""} title={party}>
              {party.replace(/^@(model:)?/, "")}
            </b>
          </span>
        ))}
      </span>
    </div>
  );
  return (
    <Rows items={messages} rowHeight={34} head={head} minWidth={72 + COLUMN_WIDTH * parties.length}>
      {({ step, message: { messageId, sender, receiver, type, time, payload } }) => {
        const [from, to] = [parties.indexOf(sender), parties.indexOf(receiver)];
        const left = share(Math.min(from, to) + 0.5);
        const excerpt = legible((payload?.json || payload?.preview || "").slice(0, EXCERPT_CHARACTERS)).replace(
          /\\./g,
          (escape) => (/[nrt]/.test(escape) ? " " : escape),
        );
        return (
          <a
            key={messageId}
            class="message-row"
            href={here({ step })}
            data-row
            aria-current={step === selected}
            aria-label={t("{type} from {sender} to {receiver} in {step}", { type, sender, receiver, step })}
          >
            <small class="number">{duration(millis(time) - root.start)}</small>
            <span class="lifelines" style={{ "--column": share(1) }}>
              <span class="words" style={{ left }}>
                {type.startsWith("model") ? (
                  <span>{type === "model_request" ? t("Request") : t("Reply")}</span>
                ) : (
                  <b>{step}</b>
                )}
                {!type.startsWith("model") && <span> {excerpt}</span>}
              </span>
              <i
                class={`arrow ${type} ${to < from ? "back" : ""}`}
                style={{ left, width: share(Math.abs(to - from) || 0.3) }}
              />
            </span>
          </a>
        );
      }}
    </Rows>
  );
}
