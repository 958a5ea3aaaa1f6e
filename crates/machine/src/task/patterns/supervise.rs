//! An agent that writes plans until it is done. Even slots ask it, and odd ones run what it wrote.

use std::sync::Arc;

use ripieno_core::{Code, Error, Json, JsonBuilder, Limits, Name, object};
use ripieno_plan::{Fuel, Issue, Op, Purpose, Supervise, compile_for};

use crate::task::{
    Failure, Frame, Outcome,
    flows::{At, Child, Flow, Next, output_bytes, with_outputs},
};

/// It may be compiled on the writer, where every other task waits meanwhile.
const MAX_PLAN_BYTES: usize = 128 << 10;

/// Why the step's `output_schema` refuses an answer's `done`, if it does.
fn objection(at: At, done: &Json) -> Option<Json> {
    let issues = at.task.op(at.id).output_schema.as_ref()?.issues(done).ok().filter(|issues| !issues.is_empty())?;
    Some(
        object! {"code": Code::InvalidOutput, "message": format!("done does not match output_schema: {}", Issue::summary(&issues))},
    )
}

/// Whether a failure began where a plan could not start for `max_hops`, however far inside the last round.
fn is_out_of_hops(at: At, failure: &Failure) -> bool {
    let has_it =
        |at: &At| at.frame().outcome().and_then(Outcome::failure).is_some_and(|it| it.message == failure.message);
    let inner = |at| At::frame(&at).children.values().rev().map(|&id| At::new(at.task, id)).find(has_it);
    let origin = std::iter::successors(Some(at), |&at| inner(at)).last();
    failure.code == Code::BoundReached && origin.is_some_and(|origin| origin.frame().passed)
}

/// What came of each round that is over.
fn results(at: At, fuel: &Fuel) -> Result<Json, Error> {
    let (asked, runs): (Vec<&Frame>, Vec<&Frame>) = at.children().partition(|child| child.slot % 2 == 0);
    let what = "the results of the supervisor's rounds";
    fuel.check_size(what, output_bytes(&runs))?;
    let result = |(asked, answer): (&Frame, Json)| match (
        at.child(asked.slot + 1),
        answer.get("done").filter(|done| !done.is_null()),
    ) {
        (Some(run), _) => {
            let error = run.outcome()?.failure().map(|failure| {
                let message = failure.message.json();
                let within = failure.step.strip_prefix(&*run.step).and_then(|step| step.strip_prefix('.'));
                object! {"code": failure.code, "message": message, "step": within}
            });
            Some(object! {"plan": answer.get("plan"), "output": run.output(), "error": error})
        }
        (None, Some(done)) => Some(object! {"plan": (), "output": done, "error": objection(at, done)}),
        (None, None) => None,
    };
    let mut results = JsonBuilder::list(output_bytes(&runs) + 256 * asked.len());
    for result in with_outputs(&asked).filter_map(result) {
        // How much of an answer goes in is known only once it is read.
        fuel.check_size(what, results.size() + result.size())?;
        results.push(&result);
    }
    Ok(results.finish())
}

impl Flow for Supervise {
    fn next(&self, at: At, _: Option<u32>, fuel: &mut Fuel) -> Result<Next, Error> {
        let Some(last) = at.last() else { return Ok(Next::open(0)) };
        let Some(outcome) = last.outcome() else { return Ok(Next::WAIT) };
        let answer = (last.slot % 2 == 0).then(|| last.output());
        let done = answer.as_ref().and_then(|answer| answer.get("done")).filter(|done| !done.is_null());
        Ok(match (outcome, done) {
            (Outcome::Failed(failure), _) if last.slot % 2 == 0 => Next::Fail(failure.clone()),
            // No other plan would get any further past a budget or max_hops.
            (Outcome::Failed(failure), _) if failure.code == Code::BudgetExhausted => Next::Fail(failure.clone()),
            (Outcome::Failed(failure), _) if is_out_of_hops(at, failure) => Next::Fail(failure.clone()),
            (_, Some(done)) if objection(at, done).is_none() => Next::Succeed(done.clone()),
            _ if last.slot / 2 + 1 >= at.bound(self.max_rounds) => {
                Next::bound("supervise.max_rounds", self.max_rounds, "the supervisor is not done", results(at, fuel)?)
            }
            (_, Some(_)) => Next::open(last.slot + 2),
            _ => Next::open(last.slot + 1),
        })
    }

    fn op(&self, at: At, slot: u32) -> Result<Arc<Op>, Error> {
        let Some(answer) = (slot % 2 == 1).then(|| at.child(slot - 1)).flatten().map(Frame::output) else {
            return Ok(self.supervisor.clone());
        };
        let text = answer.get("plan").map(|plan| plan.as_str().unwrap_or(plan.text())).unwrap_or_default();
        let purpose = match at
            .child(slot)
            .or_else(|| Some(&at.task[at.frame().vacant().find(|(vacant, _)| *vacant == slot)?.1?]))
        {
            Some(_) => Purpose::Load,
            None => Purpose::Admit,
        };
        let limits = Limits { plan_bytes: self.limits.plan_bytes.min(MAX_PLAN_BYTES), ..self.limits.clone() };
        compile_for(purpose, text, &limits, Some(self))
            .map(|plan| plan.root)
            .map_err(|problems| problems.into_error(text))
    }

    fn child(&self, at: At, slot: u32) -> Child {
        match (slot % 2, slot / 2 + 1) {
            (0, round) => at.named(format_args!(":supervisor#{round}")),
            (_, round) => Child { is_hop: true, ..at.named(format_args!("#{round}")) },
        }
    }

    fn give(&self, at: At, slot: u32, fuel: &mut Fuel) -> Result<Option<Json>, Error> {
        let (goal, round) = (at.frame().input(), slot / 2 + 1);
        if slot % 2 == 1 {
            return Ok(Some(goal));
        }
        let is_final = round >= at.bound(self.max_rounds);
        Ok(Some(
            object! {"goal": goal, "models": self.models, "results": results(at, fuel)?, "round": round, "final": is_final},
        ))
    }

    fn brief(&self, at: At, input: &Json, roster: &Json) -> Option<Json> {
        let describe = |name: &Name| match (at.task.declared(at.id, name), roster.get(name)) {
            (None, Some(connected)) => connected.clone(),
            (declared, _) => object! {
                "name": name,
                "description": declared.map_or("", |agent| &agent.description),
                "input_schema": declared.and_then(|agent| Some(agent.input_schema.as_ref()?.source())),
                "output_schema": declared.and_then(|agent| Some(agent.output_schema.as_ref()?.source())),
            },
        };
        let mut fields = input.as_map()?.clone();
        fields.shift_insert(1, "agents".into(), Json::list(&self.allow.iter().map(describe).collect::<Vec<_>>()));
        Some(Json::map(fields.iter().map(|(key, value)| (key.as_str(), value))))
    }

    fn feedback(&self, _: At, slot: u32) -> Option<Json> {
        (slot % 2 == 1).then(Json::null)
    }

    fn allows(&self, slot: u32) -> Option<&[Name]> {
        (slot % 2 == 1).then_some(&self.allow)
    }

    /// The supervisor has been told of any earlier failure.
    fn matters(&self, at: At, slot: u32) -> bool {
        at.last().is_some_and(|last| last.slot == slot)
    }

    fn is_remark(&self, _: u32, answer: &Json) -> bool {
        answer.get("done").is_none_or(Json::is_null)
    }
}
