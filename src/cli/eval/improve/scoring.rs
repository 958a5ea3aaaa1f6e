//! Running a plan on the cases that the search chooses on. A changed plan forks the tasks of the best one so far.

use std::{collections::HashMap, rc::Rc};

use futures_util::future::try_join_all;
use ripieno_core::{Amount, NanoUsd};
use ripieno_plan::Case;

use super::ledger::{Halt, Ledger, amount};
use crate::{
    cli::eval::{
        case::all_steps,
        grade::Grader,
        report::{Outcome, Run},
        runner::{Executor, Order},
    },
    proto::{ForkTaskRequest, Step, WatchEventsRequest, submit_task_request::Source},
};

/// One run of one case.
pub struct Trial<'a> {
    pub case: &'a Case,
    repeat: usize,
    /// A fork's cost here includes what it took over.
    pub run: Run,
    pub steps: Vec<Step>,
    /// What each step that an agent did would cost in a task that took nothing over.
    costs: HashMap<String, Amount>,
}

/// Whether an agent asked for the step, as a message or a tool call. Such a step comes and goes with its asker's.
fn is_asked_for(step: &str) -> bool {
    [":call[", ":send[", ":tool["].iter().any(|mark| step.contains(mark))
}

/// Each step's spending, without that of the plan's steps inside it.
fn own_costs(steps: &[Step]) -> HashMap<u32, Amount> {
    let mut costs: HashMap<u32, Amount> = steps.iter().map(|step| (step.step_id, amount(step.spent))).collect();
    for step in steps.iter().filter(|step| !is_asked_for(&step.step)) {
        costs.entry(step.parent_id).and_modify(|cost| *cost = *cost - amount(step.spent));
    }
    costs
}

impl Trial<'_> {
    pub fn has_passed(&self) -> bool {
        self.run.outcome == Outcome::Passed
    }

    /// With its judge.
    pub fn cost(&self) -> Amount {
        let Run { tokens, nano_usd, calls, judge, .. } = self.run;
        let judge = judge.map(|it| Amount { tokens: it.tokens, nano_usd: NanoUsd(it.nano_usd), calls: it.calls });
        Amount { tokens, nano_usd: NanoUsd(nano_usd), calls } + judge.unwrap_or_default()
    }
}

pub struct Scorer<'a> {
    pub grader: Grader<'a, Ledger<'a>>,
}

impl<'a> Scorer<'a> {
    pub async fn fresh(&self, plan: &str, case: &'a Case, repeat: usize) -> Result<Rc<Trial<'a>>, Halt> {
        let order = self.grader.tasks.runner().order(Source::Plan(plan.into()), &case.input, Some(case));
        self.run(order.repeated(repeat), case, repeat, &HashMap::new()).await
    }

    /// `plan` differs from that of `earlier` only in this agent.
    pub async fn changed(&self, plan: &str, agent: &str, earlier: &Rc<Trial<'a>>) -> Result<Rc<Trial<'a>>, Halt> {
        let (runner, Trial { case, repeat, run, costs, .. }) = (self.grader.tasks.runner(), &**earlier);
        if run.task_id.is_empty() {
            return Ok(earlier.clone());
        }
        let uses = WatchEventsRequest {
            task_id: run.task_id.clone(),
            agent: agent.into(),
            types: vec!["step".into(), "part".into()],
            ..Default::default()
        };
        let uses = runner.client.events(uses).await?;
        match uses.first() {
            None => Ok(earlier.clone()),
            // A fork would take over the step of the agent that asked, as that one has not changed.
            Some(_) if uses.iter().any(|event| is_asked_for(&event.step)) => self.fresh(plan, case, *repeat).await,
            Some(first) => {
                let fork = ForkTaskRequest {
                    task_id: run.task_id.clone(),
                    step: first.step.clone(),
                    plan: plan.into(),
                    isolation: runner.work.isolation(Some(case)),
                    ..Default::default()
                };
                self.run(Order::Fork(fork), case, *repeat, costs).await
            }
        }
    }

    async fn run(
        &self,
        order: Order,
        case: &'a Case,
        repeat: usize,
        earlier_costs: &HashMap<String, Amount>,
    ) -> Result<Rc<Trial<'a>>, Halt> {
        let (runner, mut ended) = (self.grader.tasks.runner(), self.grader.tasks.execute(order).await?);
        let (mut steps, mut costs) = (Vec::new(), HashMap::new());
        if let Ok(task) = &mut ended {
            steps = all_steps(runner.client, &task.task_id).await?;
            let own = own_costs(&steps);
            for step in steps.iter().filter(|step| !step.agent.is_empty() && !is_asked_for(&step.step)) {
                let taken_over =
                    earlier_costs.get(&step.step).filter(|_| step.attempts == 0).copied().unwrap_or_default();
                task.spent = Some((amount(task.spent) + taken_over).into());
                costs.insert(step.step.clone(), own[&step.step_id] + taken_over);
            }
        }
        let run = self.grader.grade(case, ended).await?;
        runner.bar.inc(1);
        Ok(Rc::new(Trial { case, repeat, run, steps, costs }))
    }

    /// Runs them a few at a time, and stops early if `is_settled` says so of those that are done. The groups are fixed,
    /// and not whichever ends first, so that a run which resumes stops at the same place.
    pub async fn in_groups<F: Future<Output = Result<Rc<Trial<'a>>, Halt>>>(
        &self,
        count: usize,
        trial: impl Fn(usize) -> F,
        is_settled: impl Fn(&[Rc<Trial<'a>>]) -> bool,
    ) -> Result<Vec<Rc<Trial<'a>>>, Halt> {
        let (runner, mut done) = (self.grader.tasks.runner(), Vec::new());
        runner.bar.reset();
        runner.bar.set_length(count as u64);
        while done.len() < count && !is_settled(&done) {
            let group = done.len()..count.min(done.len() + runner.work.concurrency);
            done.extend(try_join_all(group.map(&trial)).await?);
        }
        Ok(done)
    }
}
