//! Every key of a plan. The compiler takes these and no others, and the schema for editors is made from them.

use serde_json::{Map, Value, json};

use self::Holds::*;

/// A key's name, what it holds, and what an editor says of it.
pub struct Key(&'static str, Holds, &'static str);

enum Holds {
    Any,
    Text,
    /// A whole number, no less than this.
    Count(u8),
    Number,
    Flag,
    Duration,
    Word(&'static [&'static str]),
    Keys(&'static [Key]),
    /// A map from names that the user chooses.
    Named(&'static Holds),
    /// One, or a list.
    Several(&'static Holds),
    Either(&'static Holds, &'static Holds),
    Step,
}

pub const PRIORITIES: &[&str] = &["low", "normal", "high"];
pub const GROUNDINGS: &[&str] = &["mark", "strict"];
pub const OVERLAPS: &[&str] = &["queue", "reject", "interrupt"];
pub const REMEDIES: &[&str] = &["ask", "continue", "fail"];

const NAMES: Holds = Several(&Text);

pub const PLAN: &[Key] = &[
    Key("name", Text, "Shown in listings. A stored plan needs one."),
    Key("steps", Named(&Step), "The steps, by name."),
    Key("output", Any, "The task's output. By default, each step's under its name."),
    Key("description", Text, "What the plan is for."),
    Key("input_schema", Any, "A JSON Schema for the task's input."),
    Key("agents", Named(&Keys(AGENT)), "Prompt agents, by name."),
    Key("budget", Keys(BUDGET), "Limits on the model calls of the whole task."),
    Key("timeout", Duration, "For the whole task, waits included."),
    Key("max_hops", Count(0), "How often agents may pass work on. 12 by default."),
    Key("memory", Keys(MEMORY), "Who may write each layer of memory."),
    Key("conversation", Keys(CONVERSATION), "How it behaves as a turn of a conversation."),
    Key("triggers", Several(&Keys(TRIGGER)), "Schedules and topics that start the plan once it is stored."),
];

pub const AGENT: &[Key] = &[
    Key("model", Text, "A model of the server's."),
    Key("prompt", Text, "The system message. It has no expressions."),
    Key("description", Text, "Shown to supervisors, and to agents that delegate to it."),
    Key("temperature", Number, "The provider's by default."),
    Key("max_tokens", Count(1), "The cap on each reply."),
    Key("input_schema", Any, "A JSON Schema for its input."),
    Key("output_schema", Any, "With this JSON Schema its output is JSON, and otherwise text."),
    Key("tools", NAMES, "Such as time.*, or memory.get."),
    Key("delegates", NAMES, "The agents that it may ask."),
    Key("max_turns", Count(1), "Model calls in one attempt. 10 by default."),
    Key("context_tokens", Count(1), "Beyond this, the oldest turns are dropped."),
    Key("summarize", Text, "A model that summarises the turns that context_tokens drops."),
    Key("options", Named(&Any), "Further fields for its requests to the model."),
    Key("examples", Several(&Keys(EXAMPLE)), "Exchanges that the model is shown before its input."),
];

pub const EXAMPLE: &[Key] = &[Key("input", Any, "As a step would give it."), Key("output", Any, "The right answer.")];

pub const CONVERSATION: &[Key] = &[
    Key("history", Count(1), "The most messages in conversation.messages. 40 by default."),
    Key("summarize", Text, "An agent that folds older messages into a summary."),
    Key("overlap", Word(OVERLAPS), "What a message does during a turn. By default it waits."),
    Key("expire", Duration, "The conversation is erased after this long without a turn."),
];

pub const SCHEDULE_OVERLAPS: &[&str] = &["skip", "queue"];

pub const TRIGGER: &[Key] = &[
    Key("cron", Text, "Minute, hour, day of the month, month and day of the week."),
    Key("every", Duration, "The time between runs."),
    Key("topic", Text, "Each message that is published there starts a task."),
    Key("timezone", Text, "For cron, such as Asia/Shanghai. UTC by default."),
    Key("overlap", Word(SCHEDULE_OVERLAPS), "For a time that comes during an earlier run. skip by default."),
    Key("when", Any, "For a topic: it sees the message as input."),
    Key("input", Any, "The task's. By default the message, or {} for a schedule."),
];

pub const BUDGET: &[Key] = &[
    Key("tokens", Count(0), "Input and output together."),
    Key("usd", Number, "Dollars."),
    Key("calls", Count(0), "Requests to providers."),
];

pub const MEMORY: &[Key] = &[
    Key("working", Keys(LAYER), "One task's, and cleared at its end. By default any agent writes it."),
    Key("project", Keys(LAYER), "One task's, and kept with it."),
    Key("knowledge", Keys(KNOWLEDGE), "Shared by tasks."),
    Key("conversation", Keys(LAYER), "Passed from turn to turn. By default any agent writes it."),
];

const WRITERS: Key = Key("writers", NAMES, "The agents that may write it.");
pub const LAYER: &[Key] = &[WRITERS];
pub const KNOWLEDGE: &[Key] = &[Key("space", Text, "The name under which tasks share it."), WRITERS];

/// A step has one of these.
pub const KINDS: &[Key] = &[
    Key("agent", Text, "Sends the input to this agent. An expression routes."),
    Key("tool", Text, "Calls this tool, with the input as its arguments."),
    Key("value", Any, "Computes this in the server."),
    Key("steps", Named(&Step), "Runs a group of steps."),
    Key("plan", Text, "Runs this stored plan on the input."),
    Key("approval", Text, "Asks a person this question about the input."),
    Key("question", Text, "Asks whoever submitted the task. The answer is the output."),
    Key("wait", Text, "Waits for a signal of this name. Its value is the output."),
    Key("sleep", Duration, "Waits for this long."),
    Key("supervise", Keys(SUPERVISE), "An agent writes plans until it is done."),
    Key("vote", Keys(VOTE), "Several agents answer, and the commonest ballot wins."),
    Key("debate", Keys(DEBATE), "Agents argue in rounds before a judge."),
    Key("blackboard", Keys(BLACKBOARD), "Agents take turns at the working memory."),
];

/// And any of these.
pub const STEP: &[Key] = &[
    Key("input", Any, "All that the step's agent sees."),
    Key("output", Any, "A group's output. By default, each step's under its name."),
    Key("after", NAMES, "Steps to wait for, besides those that it reads."),
    Key("when", Any, "The step is skipped unless this is true."),
    Key("priority", Word(PRIORITIES), "Decides who gets a free slot first."),
    Key("finish", Keys(FINISH), "Ends the task early."),
    Key("for_each", Any, "A list. The step runs for each element, as item and index."),
    Key("concurrency", Count(1), "How many elements are in progress at once."),
    Key(
        "on_failure",
        Several(&Either(&Word(REMEDIES), &Keys(REMEDY))),
        "What to try, in order, once its retries have failed.",
    ),
    Key("budget", Keys(BUDGET), "Limits on the step's model calls."),
    Key("cache", Either(&Duration, &Keys(CACHE)), "For how long the agent's output serves the same input."),
    Key("repeat", Keys(REPEAT), "Runs it again, with round and previous."),
    Key("review", Keys(REVIEW), "A critic may send the output back."),
    Key("retries", Count(0), "Further attempts. 2 by default, for an agent."),
    Key("backoff", Duration, "The delay before the first retry. 1s by default."),
    Key("timeout", Duration, "For one attempt. 10m by default, for an agent."),
    Key("output_schema", Any, "A JSON Schema. An output that does not match it is retried."),
    Key("grounded", Either(&Word(GROUNDINGS), &Keys(GROUNDED)), "What the output says must be in the step's sources."),
];

pub const GROUNDED: &[Key] = &[
    Key("mode", Word(GROUNDINGS), "What becomes of a claim without a source. mark by default."),
    Key("judge", Text, "An agent that checks each sentence. Without one, only figures and quotations are checked."),
];

pub const FINISH: &[Key] = &[
    Key("when", Any, "It sees output. By default, always."),
    Key("output", Any, "The task's. By default, the step's."),
];

pub const REMEDY: &[Key] = &[
    Key("agent", Text, "Gives the step's input to this agent."),
    Key("value", Any, "Stands as the step's output."),
    Key("ask", Keys(ASK), "Waits for a person."),
];

pub const ASK: &[Key] = &[Key("timeout", Duration, "How long to wait.")];

pub const CACHE: &[Key] = &[
    Key("for", Duration, "For how long the output is reused."),
    Key("shared", Flag, "The input alone decides the output, so tasks share it whatever their metadata."),
];

pub const REPEAT: &[Key] =
    &[Key("until", Any, "It sees output. Without it, every round runs."), Key("max", Count(1), "The most rounds.")];

pub const REVIEW: &[Key] = &[
    Key("agent", Text, "The critic."),
    Key("checklist", Any, "Sentences by name. Each issue must name one."),
    Key("max_rounds", Count(1), "The most reviews. 2 by default."),
];

pub const SUPERVISE: &[Key] = &[
    Key("agent", Text, "The supervisor."),
    Key("allow", NAMES, "The agents that its plans may use."),
    Key("models", NAMES, "With these, it may define prompt agents of its own."),
    Key("max_rounds", Count(1), "The most answers. 5 by default."),
];

pub const VOTE: &[Key] = &[
    Key("agents", NAMES, "The voters."),
    Key("by", Text, "The ballot, from output. By default, all of it."),
    Key("quorum", Count(1), "The fewest votes that can win. 1 by default."),
    Key("judge", Text, "Breaks a tie."),
];

pub const DEBATE: &[Key] = &[
    Key("agents", NAMES, "The speakers."),
    Key("judge", Text, "Says after each round whether it has converged."),
    Key("max_rounds", Count(1), "3 by default."),
];

pub const BLACKBOARD: &[Key] = &[
    Key("agents", Several(&Either(&Text, &Keys(SEAT))), "Those that take turns."),
    Key("until", Any, "Without it, the work ends when nobody can act."),
    Key("max_turns", Count(1), "20 by default."),
];

pub const SEAT: &[Key] =
    &[Key("agent", Text, "Its name."), Key("when", Any, "It gets a turn only while this is true.")];

pub fn names(keys: &[Key]) -> Vec<&'static str> {
    keys.iter().map(|key| key.0).collect()
}

fn object<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Value {
    let property = |Key(name, holds, description): &Key| {
        let mut schema = holds.schema();
        schema["description"] = json!(description);
        ((*name).to_owned(), schema)
    };
    // YAML's merge key.
    let properties: Map<_, _> = keys.into_iter().map(property).chain([("<<".into(), json!({}))]).collect();
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

impl Holds {
    fn schema(&self) -> Value {
        match self {
            Any => json!({}),
            Text => json!({"type": ["string", "number"]}),
            Count(least) => json!({"type": ["integer", "string"], "minimum": least, "pattern": "^[0-9_]+$"}),
            Number => json!({"type": "number", "minimum": 0}),
            Flag => json!({"type": "boolean"}),
            Duration => json!({"type": "string", "examples": ["500ms", "30s", "10m", "2h"]}),
            Word(words) => json!({"enum": words}),
            Keys(keys) => object(*keys),
            Named(each) => json!({"type": "object", "additionalProperties": each.schema()}),
            Several(each) => json!({"anyOf": [each.schema(), {"type": "array", "items": each.schema()}]}),
            Either(one, other) => json!({"anyOf": [one.schema(), other.schema()]}),
            Step => json!({"allOf": [{"$ref": "#/definitions/step"}]}),
        }
    }
}

/// A JSON Schema for plans. It knows their keys, in lower case, and nothing of their expressions.
pub fn editor_schema() -> Value {
    let mut schema = object(PLAN);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    (schema["title"], schema["required"]) = (json!("A plan for ripieno"), json!(["steps"]));
    schema["definitions"] = json!({"step": object(KINDS.iter().chain(STEP))});
    schema
}
