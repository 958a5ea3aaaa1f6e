//! Work that comes back to an agent: round a chain of calls, or in a later round of a loop or a supervisor.

use std::collections::{BTreeMap, HashMap, HashSet};

use ripieno_core::{Code, FrameId, Name};

use super::{Cost, Finding, FindingKind, Run, Subject, finding::Site, run::took};
use crate::task::{Frame, Outcome};

const MIN_TASKS: i64 = 3;
const MIN_PERCENT: i64 = 5;

enum Shape {
    /// The agents of one such circle, from the first back to itself.
    Calls(Vec<Name>),
    Supervised,
    Repeated,
}

#[derive(Default)]
pub struct Circles(BTreeMap<Site, (Shape, Cost)>);

/// The circle that a called agent closes. Asking back once is ordinary, and so is calling oneself on a part of the work.
fn circle(run: &Run, id: FrameId) -> Option<Vec<Name>> {
    let (task, frame) = (run.task(), &run.task()[id]);
    let callers: Vec<&Frame> = task.outwards(id).skip(1).map(|id| &task[id]).filter(|it| it.job.is_some()).collect();
    let visits = || callers.iter().enumerate().filter(|(_, caller)| caller.agent() == frame.agent());
    let (last, _) = visits().next()?;
    let is_unchanged = visits().any(|(_, caller)| caller.input == frame.input);
    let is_stopped = frame.outcome().and_then(Outcome::failure).is_some_and(|it| it.code == Code::BoundReached);
    let agents = callers[..=last].iter().rev().map(|caller| caller.agent()).chain([frame.agent()]);
    (is_unchanged || (last > 0 && (is_stopped || visits().count() > 1))).then(|| agents.collect())
}

impl Circles {
    fn count(&mut self, run: &Run, site: Site, shape: Shape, frame: &Frame) {
        let (_, cost) = self.0.entry(site).or_insert((shape, Cost::default()));
        cost.add(&run.task().id, frame.balance.spent, took(frame));
    }

    pub fn add(&mut self, subject: &Subject, run: &Run) {
        let (task, mut counted, mut first_rounds) = (run.task(), HashSet::new(), HashMap::new());
        for (id, frame) in run.jobs() {
            if frame.child_call().is_some() {
                let is_inside_one = task.outwards(id).any(|outer| counted.contains(&outer));
                if let Some(agents) = circle(run, id).filter(|_| !is_inside_one) {
                    counted.insert(id);
                    let step = task.outwards(id).find(|&outer| task[outer].child_call().is_none()).unwrap_or(id);
                    let site = Site { step: run.path(step).clone(), agent: frame.agent() };
                    self.count(run, site, Shape::Calls(agents), frame);
                }
                continue;
            }
            // Patterns name their own rounds after a colon, and those are meant to ask again.
            let Some((looping, rest)) = frame.step.rsplit_once('#').filter(|_| !frame.step.contains(':')) else {
                continue;
            };
            let output = frame.outcome().and_then(Outcome::output);
            if output.is_none()
                || frame.balance.spent.is_zero()
                || run.traits(id).has_effect
                || run.tree.is_superseded(id)
            {
                continue;
            }
            let Some(outer) = task.outwards(id).find(|&outer| task[outer].step == looping) else { continue };
            let is_supervised = subject.steps.get(run.path(outer)).is_some_and(|step| step.kind == "supervise");
            // A loop may ask the same again in the hope of another answer.
            let digests = [frame.input.as_ref(), output.filter(|_| !is_supervised)].map(|it| it.map(|it| it.digest));
            let round = rest.split(|c: char| !c.is_ascii_digit()).next();
            if *first_rounds.entry((looping, frame.agent(), digests)).or_insert(round) != round {
                let site = Site { step: run.path(outer).clone(), agent: frame.agent() };
                self.count(run, site, if is_supervised { Shape::Supervised } else { Shape::Repeated }, frame);
            }
        }
    }

    pub fn findings(self, tasks: i64) -> Vec<Finding> {
        let finding = |(site, (shape, cost)): (Site, (Shape, Cost))| {
            let Site { step, agent } = &site;
            let (what, edit) = match shape {
                Shape::Calls(agents) => (
                    format!("work was handed round and back: {}", agents.join(" → ")),
                    format!(
                        "Take `{agent}` out of the `delegates` of `{}`, or lower the plan's `max_hops`.",
                        agents[agents.len() - 2]
                    ),
                ),
                Shape::Supervised => (
                    format!("the supervisor gave `{agent}` the same input again in a later round"),
                    format!(
                        "Tell the supervisor of `{step}` to use the results that it has, or lower its `max_rounds`."
                    ),
                ),
                Shape::Repeated => (
                    format!("a later round gave `{agent}` the same input again, and got the same output"),
                    format!("Give `{step}` an `until` that holds when a round brings nothing new, or lower its `max`."),
                ),
            };
            let evidence = format!("In {} of {tasks} tasks, {what}.", cost.tasks);
            site.finding(FindingKind::CircularWork, evidence, edit, cost)
        };
        let is_common = |cost: &Cost| cost.tasks >= MIN_TASKS && cost.tasks * 100 >= tasks * MIN_PERCENT;
        self.0.into_iter().filter(|(_, (_, cost))| is_common(cost)).map(finding).collect()
    }
}
