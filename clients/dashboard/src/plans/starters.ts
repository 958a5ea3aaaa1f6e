/** Teams of prompt agents to start from, and a way to grow one without writing YAML. */

import { t } from "../text/i18n.js";

export const NAME_LINE = /^name:(.*)$/m;

export interface Starter {
  title: string;
  about: string;
  text: (model: string) => string;
}

/** As a YAML scalar, which needs quotes unless it is a plain word. */
function scalar(text: string): string {
  return /^\p{L}[\p{L}\p{N}_./-]*$/u.test(text) && !/^(true|false|null)$/i.test(text) ? text : JSON.stringify(text);
}

function top(name: string): string {
  return `name: ${scalar(name)}\nbudget: {tokens: 50000, calls: 20}\n`;
}

function head(name: string, field: string, title: string): string {
  return `${top(name)}
input_schema:
  type: object
  required: [${field}]
  properties:
    ${field}: {type: string, title: ${title}}
`;
}

function agent(name: string, model: string, prompt: string): string {
  const lines = prompt.trim().split(/\r?\n/);
  return `  ${scalar(name)}:\n    model: ${scalar(model)}\n    prompt: |-\n${lines.map((line) => `      ${line}\n`).join("")}`;
}

export const STARTERS: Record<string, Starter> = {
  single: {
    title: t("One agent"),
    about: t("An agent answers a question. Add more to it in the editor."),
    text: (model) => `${head("answer", "question", t("Question"))}
agents:
${agent("assistant", model, t("Answer briefly, in the language of the question."))}
steps:
  answer:
    agent: assistant
    input: \${{ input.question }}
`,
  },
  review: {
    title: t("Writer and critic"),
    about: t("One agent drafts, another sends it back until it is good, and you have the last word."),
    text: (model) => `${head("article", "topic", t("Topic"))}
agents:
${agent("writer", model, t("Write three short paragraphs on the topic, in its language."))}\
${agent("critic", model, t("Check the text against the checklist. Name only real faults."))}
steps:
  draft:
    agent: writer
    input: \${{ input.topic }}
    review:
      agent: critic
      checklist:
        clear: ${t("A newcomer can follow it.")}
        concrete: ${t("It gives an example.")}
      max_rounds: 3
    on_failure: ask
  sign_off:
    approval: ${t("Is this ready to publish?")}
    input: \${{ steps.draft.output }}
`,
  },
  panel: {
    title: t("Two views and a verdict"),
    about: t("Two agents argue for and against at the same time, and a third weighs them."),
    text: (model) => `${head("decision", "idea", t("Idea"))}
agents:
${agent("advocate", model, t("Give the three best reasons for this idea, in its language."))}\
${agent("sceptic", model, t("Give the three gravest risks of this idea, in its language."))}\
${agent("chair", model, t("Weigh the reasons against the risks, and recommend what to do."))}
steps:
  reasons:
    agent: advocate
    input: \${{ input.idea }}
  risks:
    agent: sceptic
    input: \${{ input.idea }}
  verdict:
    agent: chair
    input:
      reasons: \${{ steps.reasons.output }}
      risks: \${{ steps.risks.output }}
`,
  },
};

/** A plan that asks for one text, and has no steps yet. */
export function emptyTeam(name: string, asksFor: string): string {
  return `${top(name)}\ninput_schema: {type: string, minLength: 1, title: ${scalar(asksFor)}}\n`;
}

/** What somebody typed as a name, with underscores for its spaces. */
export function nameOf(typed: string): string {
  const name = typed
    .normalize("NFKC")
    .trim()
    .replace(/[\s-]+/g, "_");
  if (!/^[\p{L}_]\p{XID_Continue}*$/u.test(name)) {
    throw new Error(
      t("“{name}” cannot be a name. Begin with a letter, and use only letters, digits and spaces.", { name: typed }),
    );
  }
  return name;
}

export function renamed(plan: string, name: string): string {
  if (!NAME_LINE.test(plan)) {
    throw new Error(t("This plan is not written one key to a line, so change it in the editor."));
  }
  return plan.replace(NAME_LINE, () => `name: ${scalar(name)}`);
}

/** Adds lines, indented by two spaces, at the end of a top-level block, which it makes if there is none. */
function extend(plan: string, key: string, addition: string): string {
  const lines = plan.trimEnd().split("\n");
  const start = lines.findIndex((line) => line.startsWith(`${key}:`));
  if (start < 0) {
    return `${plan.trimEnd()}\n\n${key}:\n${addition}`;
  }
  const next = lines.findIndex((line, index) => index > start && /^[^\s#]/.test(line));
  const block = lines.slice(start, next < 0 ? undefined : next);
  if (!/^\w+:\s*(#.*)?$/.test(block[0] ?? "")) {
    throw new Error(t("This plan is not written one key to a line, so change it in the editor."));
  }
  const indent = block.flatMap((line) => /^ +(?=[^\s#])/.exec(line)?.[0] ?? [])[0] ?? "  ";
  const end = start + block.findLastIndex((line) => /^\s*[^\s#]/.test(line) || /^\s+#/.test(line)) + 1;
  lines.splice(
    end,
    0,
    ...addition
      .trimEnd()
      .split("\n")
      .map((line) => indent + line.slice(2)),
  );
  return `${lines.join("\n")}\n`;
}

export interface Teammate {
  name: string;
  model: string;
  prompt: string;
  /** The steps whose outputs it is given. With none, it gets the plan's input. */
  reads: string[];
  /** It gets the plan's input beside them. */
  readsInput: boolean;
}

/** The plan with one more prompt agent, and a step of the same name for it. */
export function withTeammate(plan: string, { name, model, prompt, reads, readsInput }: Teammate): string {
  if (plan.trimStart().startsWith("{")) {
    throw new Error(t("This plan is not written one key to a line, so change it in the editor."));
  }
  const sources = new Map(reads.map((step) => [step, `\${{ steps["${step}"].output }}`]));
  if (readsInput || reads.length === 0) {
    sources.set(reads.includes("input") ? "plan input" : "input", "${{ input }}");
  }
  const labelled = [...sources].map(([label, expression]) => `\n      ${scalar(label)}: ${expression}`);
  const input = sources.size === 1 ? ` ${[...sources.values()].join("")}` : labelled.join("");
  const step = `  ${scalar(name)}:\n    agent: ${scalar(name)}\n    input:${input}\n`;
  return extend(extend(plan, "agents", agent(name, model, prompt)), "steps", step);
}
