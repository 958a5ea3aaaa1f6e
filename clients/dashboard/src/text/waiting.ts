/** The server's sentences about what a task waits for, in the reader's language. Any other is shown as it came. */

import { t } from "./i18n.js";

const SENTENCES: [RegExp, (name: string, rest: string) => string][] = [
  [/^step "(.*)" waits for a person$/, (step) => t("step “{step}” waits for a person", { step })],
  [/^(\d+) more steps wait for a person$/, (count) => t("{count} more steps wait for a person", { count })],
  [/^a step waits for the signal "(.*)"$/, (name) => t("a step waits for the signal “{name}”", { name })],
  [
    /^agent "(.*)" is not connected; no agent is connected$/,
    (agent) => t("agent “{agent}” is not connected", { agent }),
  ],
  [
    /^agent "(.*)" is not connected; connected: (.*)$/,
    (agent, others) => t("agent “{agent}” is not connected; connected: {others}", { agent, others }),
  ],
  [
    /^an earlier task of its conversation or schedule has not ended$/,
    () => t("an earlier task of its conversation or schedule has not ended"),
  ],
  [/^a step sleeps$/, () => t("a step sleeps")],
];

export function waitingFor(sentences: string[]): string {
  const translated = (sentence: string) => {
    const [pattern, words] = SENTENCES.find(([each]) => each.test(sentence)) ?? [];
    const [, name = "", rest = ""] = pattern?.exec(sentence) ?? [];
    return words?.(name, rest) ?? sentence;
  };
  return sentences.map(translated).join(" · ");
}
