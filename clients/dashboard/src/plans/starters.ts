/** Teams of prompt agents to start from, and a way to grow one without writing YAML. */

export interface Starter {
  title: string;
  about: string;
  text: (model: string) => string;
}

/** As a YAML scalar, which needs quotes unless it is a plain word. */
function scalar(text: string): string {
  return /^\p{L}[\p{L}\p{N}_./-]*$/u.test(text) && !/^(true|false|null)$/i.test(text) ? text : JSON.stringify(text);
}

function head(name: string, field: string, title: string): string {
  return `name: ${name}
budget: {tokens: 50000, calls: 20}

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
    title: "One agent",
    about: "An agent answers a question. Add more to it in the editor.",
    text: (model) => `${head("answer", "question", "Question")}
agents:
${agent("assistant", model, "Answer briefly, in the language of the question.")}
steps:
  answer:
    agent: assistant
    input: \${{ input.question }}
`,
  },
  review: {
    title: "Writer and critic",
    about: "One agent drafts, another sends it back until it is good, and you have the last word.",
    text: (model) => `${head("article", "topic", "Topic")}
agents:
${agent("writer", model, "Write three short paragraphs on the topic, in its language.")}\
${agent("critic", model, "Check the text against the checklist. Name only real faults.")}
steps:
  draft:
    agent: writer
    input: \${{ input.topic }}
    review:
      agent: critic
      checklist:
        clear: A newcomer can follow it.
        concrete: It gives an example.
      max_rounds: 3
    on_failure: ask
  sign_off:
    approval: Is this ready to publish?
    input: \${{ steps.draft.output }}
`,
  },
  panel: {
    title: "Two views and a verdict",
    about: "Two agents argue for and against at the same time, and a third weighs them.",
    text: (model) => `${head("decision", "idea", "Idea")}
agents:
${agent("advocate", model, "Give the three best reasons for this idea, in its language.")}\
${agent("sceptic", model, "Give the three gravest risks of this idea, in its language.")}\
${agent("chair", model, "Weigh the reasons against the risks, and recommend what to do.")}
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
    throw new Error(`${key} is written on one line, so add to it by hand`);
  }
  const indent = block.flatMap((line) => /^ +(?=[^\s#])/.exec(line)?.[0] ?? [])[0] ?? "  ";
  const end = start + block.findLastIndex((line) => /^\s*[^\s#]/.test(line) || /^\s+#/.test(line)) + 1;
  lines.splice(end, 0, ...addition.trimEnd().split("\n").map((line) => indent + line.slice(2)));
  return `${lines.join("\n")}\n`;
}

export interface Teammate {
  name: string;
  model: string;
  prompt: string;
  /** The steps whose outputs it is given. With none, it gets the plan's input. */
  reads: string[];
}

/** The plan with one more prompt agent, and a step of the same name for it. */
export function withTeammate(plan: string, { name, model, prompt, reads }: Teammate): string {
  if (plan.trimStart().startsWith("{")) {
    throw new Error("this plan is JSON, so add to it by hand");
  }
  const read = (step: string) => `\n      ${scalar(step)}: \${{ steps["${step}"].output }}`;
  const input = reads.length > 0 ? reads.map(read).join("") : " ${{ input }}";
  const step = `  ${scalar(name)}:\n    agent: ${scalar(name)}\n    input:${input}\n`;
  return extend(extend(plan, "agents", agent(name, model, prompt)), "steps", step);
}
