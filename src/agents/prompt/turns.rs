//! One attempt of a prompt agent: the model, its tools, the model again, until it answers.
//!
//! It keeps nothing of its own. After a crash the next attempt makes the same requests in the same order, and the task
//! answers those that had finished from its log.

use std::time::Duration;

use ripieno_core::{Code, Error, Json, object};
use ripieno_machine::task::{Assignment, ForcedBy};
use ripieno_plan::{JUDGE_PROMPT, PromptAgent, Schema};

use super::{
    Prompter,
    calls::{Asked, Terms},
    extract,
    history::History,
    repeats::Repeats,
    shape::Shape,
    toolbox::Toolbox,
};
use crate::{
    gateway::{Answered, Ending, Reply},
    runtime::{Acting, Answer},
};

pub(super) struct Attempt<'a> {
    pub prompter: &'a Prompter,
    pub assignment: &'a Assignment,
    pub agent: &'a PromptAgent,
    acting: Acting,
}

pub async fn run(prompter: &Prompter, assignment: &Assignment, agent: &PromptAgent) -> Result<Answer, Error> {
    let name = &assignment.agent;
    if assignment.declared.is_some() {
        patiently(prompter, || prompter.engine.check_new_agents(vec![name])).await?;
    }
    Attempt { prompter, assignment, agent, acting: Acting { attempt: assignment.id.clone(), agent: name.clone() } }
        .run()
        .await
}

/// Bears with a database that is briefly away or busy, as an SDK would. The attempt's cancellation ends the wait.
pub async fn patiently<T, F: Future<Output = Result<T, Error>>>(
    prompter: &Prompter,
    ask: impl Fn() -> F,
) -> Result<T, Error> {
    loop {
        if prompter.engine.stopping.is_cancelled() {
            // Another run of a node takes the attempt up. It has not failed.
            std::future::pending::<()>().await;
        }
        match ask().await {
            Err(error) if matches!(error.code, Code::Unavailable | Code::Overloaded) => {
                tokio::time::sleep(error.retry_after.unwrap_or(Duration::from_millis(200))).await
            }
            result => return result,
        }
    }
}

/// Fields of a request that an agent's `options` cannot set, in any API's words.
const RESERVED: [&str; 16] = [
    "model",
    "messages",
    "input",
    "system",
    "instructions",
    "tools",
    "functions",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "n_predict",
    "n",
    "stream",
    "stream_options",
    "previous_response_id",
    "conversation",
];

fn still_calls_tools(forced_by: Option<ForcedBy>, max_turns: u32) -> Error {
    let (code, why) = match forced_by {
        Some(ForcedBy::Budget) => (Code::BudgetExhausted, "the budget had room only for a last turn".into()),
        Some(ForcedBy::RepeatedCalls) => (Code::BoundReached, "its calls kept giving the same results".into()),
        Some(ForcedBy::MaxTurns) | None => (Code::BoundReached, format!("max_turns ({max_turns}) was reached")),
    };
    code.error(format!("{why}, and the model still calls tools"))
}

impl Attempt<'_> {
    async fn run(&self) -> Result<Answer, Error> {
        let Attempt { prompter, assignment, agent, acting } = self;
        if let Some((key, _)) = self.options().find(|(key, _)| RESERVED.contains(&key.to_lowercase().as_str())) {
            let message = format!("the options of agent {:?} cannot set {key:?}; remove it", assignment.agent);
            return Err(Code::InvalidArgument.error(message));
        }
        let mode = prompter.gateway.catalog().structured_output(&agent.model)?;
        let mut toolbox = Toolbox::gather(prompter, assignment, agent).await?;
        let mut schemas = self.schemas().map(Schema::source);
        let shape = schemas.next().map(Shape::new);
        let prompt = match agent.prompt.trim() {
            "" if assignment.is_judge => JUDGE_PROMPT,
            own => own,
        };
        let system = [Some(prompt.to_owned()), shape.as_ref().map(|shape| shape.instruction(schemas.next()))];
        let mut history = History::new(system.into_iter().flatten(), &assignment.message.payload.json());
        history.add_examples(super::examples::messages(&agent.examples, shape.as_ref()));
        assignment.feedback.iter().for_each(|feedback| history.add_feedback(feedback));
        // Many providers call no tools when made to answer in JSON. So an agent that has tools is at first only asked
        // to, and the provider's mode is kept for when that has not been enough.
        let mut format = shape.as_ref().and_then(|shape| shape.response_format(mode));
        let mut reserve = format.take_if(|_| toolbox.offer().is_some());
        let mut terms = Terms { tools: None, format, is_last: false, leaves_room: false };

        let (most, mut repeats) = (agent.max_turns.unwrap_or(PromptAgent::MAX_TURNS), Repeats::default());
        let (mut turn, mut has_results, mut forced_by) = (1, false, None);
        loop {
            terms.tools = toolbox.offer();
            if has_results && forced_by.is_none() {
                forced_by = repeats.is_stuck().then_some(ForcedBy::RepeatedCalls);
                forced_by = forced_by.or((turn == most).then_some(ForcedBy::MaxTurns));
            }
            if forced_by.is_some() && !terms.is_last {
                history.begin_last_turn();
                (terms.is_last, terms.format) = (true, terms.format.take().or(reserve.take()));
            }
            // Such a refusal is in no journal. A replay meets it again, unless the budget has since been raised.
            terms.leaves_room = has_results && !terms.is_last;
            let answered = match self.take_turn(&mut history, &mut terms).await {
                Ok(Asked::Answered(answered)) => answered,
                Ok(Asked::Refused(_, error)) => return Ok(Answer::Failure { error, fatal: true }),
                Ok(Asked::Ended(answer)) => return Ok(answer),
                Err(error) if error.code == Code::BudgetExhausted && terms.leaves_room => {
                    forced_by = Some(ForcedBy::Budget);
                    continue;
                }
                Err(error) if error.code == Code::BudgetExhausted && terms.is_last && history.cut_newest_results() => {
                    continue;
                }
                Err(error) => return Err(error),
            };
            let Reply { message, ending, .. } = &answered.reply;
            if let Some(reason) = forced_by.filter(|_| !matches!(ending, Ending::ToolCalls)) {
                patiently(prompter, || prompter.engine.note_forced_reply(acting, reason)).await?;
            }
            let text = message.content.text();
            let said = text.trim();
            match ending {
                Ending::Length => return self.cut_short(&answered, said, shape.is_some()).await,
                // Nobody would read their results.
                Ending::ToolCalls if terms.is_last || turn == most => return Err(still_calls_tools(forced_by, most)),
                Ending::ToolCalls => {
                    let results = toolbox.run(prompter, acting, &message.tool_calls, turn).await?;
                    let results = repeats.review(&message.tool_calls, &results);
                    history.add_turn([message.to_json()].into_iter().chain(results).collect());
                    has_results = true;
                }
                _ if said.is_empty() => return Ok(Answer::Unusable(String::new(), "the answer is empty".into())),
                _ => {
                    let found = |shape| extract::answer(said, shape, |value| self.fits(value));
                    let output = shape.as_ref().map_or(Ok(Json::of(said)), found);
                    if turn == most || reserve.is_none() || output.as_ref().is_ok_and(|output| self.fits(output)) {
                        return Ok(match output {
                            Ok(output) => Answer::Output(output.text().into(), Default::default()),
                            Err(why) => Answer::Unusable(said.into(), why.to_string()),
                        });
                    }
                    history.add_reminder(message.to_json());
                    (terms.format, has_results) = (reserve.take(), false);
                }
            }
            turn += 1;
        }
    }

    async fn take_turn(&self, history: &mut History, terms: &mut Terms) -> Result<Asked, Error> {
        match self.make_room(history, terms).await? {
            Some(unanswered) => Ok(unanswered),
            None => self.ask(history, terms).await,
        }
    }

    /// Half a value is of no use. Half a text is an answer only where somebody chose the cap to bound its length.
    async fn cut_short(&self, answered: &Answered, said: &str, is_json: bool) -> Result<Answer, Error> {
        let Reply { has_reasoned, usage, .. } = answered.reply;
        let is_answer = !is_json && !said.is_empty() && answered.is_cap_chosen;
        if has_reasoned && (!is_answer || usage.reasoning > usage.output / 2) {
            // Telling the model to be shorter would only pay for the same reasoning again.
            return Err(answered.cap_used_up());
        }
        if !is_answer {
            let why = "the answer was cut short by max_tokens; give a shorter one";
            return Ok(Answer::Unusable(said.into(), why.into()));
        }
        self.note("reply.truncated", object! {"max_tokens": self.agent.max_tokens}).await?;
        Ok(Answer::Output(Json::of(said).text().into(), Default::default()))
    }

    pub fn options(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.agent.options.iter().filter_map(Json::as_map).flatten()
    }

    /// The step's, then the agent's.
    fn schemas(&self) -> impl Iterator<Item = &Schema> {
        self.assignment.schema.as_deref().into_iter().chain(self.agent.output_schema.as_deref())
    }

    fn fits(&self, output: &Json) -> bool {
        self.schemas().all(|schema| schema.issues(output).is_ok_and(|issues| issues.is_empty()))
    }

    pub async fn note(&self, kind: &'static str, detail: Json) -> Result<(), Error> {
        patiently(self.prompter, || self.prompter.engine.note(&self.acting, kind, detail.clone())).await
    }
}
