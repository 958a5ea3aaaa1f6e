//! The agent that everyone waits for. In a plain chain some step is the slowest, which is no finding.

use std::{collections::BTreeMap, time::Duration};

use ripieno_core::{Amount, FrameId};

use super::{Cost, Finding, FindingKind, Run, finding::Site, run::took};
use crate::task::{Frame, Outcome};

const MIN_TASKS: i64 = 5;
/// Nobody notices a shorter wait.
const MIN_WAIT: Duration = Duration::from_millis(200);
/// Of the time that the tasks took.
const MIN_PERCENT: u128 = 40;

/// Of the tasks that succeeded, and the steps that decided when they ended.
#[derive(Default)]
pub struct Waiting {
    tasks: i64,
    latency: Duration,
    for_slots: BTreeMap<Site, Cost>,
    /// How long a step ran on after those beside it had ended.
    alone: BTreeMap<Site, Cost>,
}

impl Waiting {
    pub fn add(&mut self, run: &Run) {
        let (task, tree) = (run.task(), &run.tree);
        if !matches!(task[FrameId::ROOT].outcome(), Some(Outcome::Succeeded(_))) {
            return;
        }
        (self.tasks, self.latency) = (self.tasks + 1, self.latency + took(&task[FrameId::ROOT]));
        let critical = tree.critical_path().steps;
        for step in critical.iter().map(|&id| tree.step(id)).filter(|step| step.queue_time >= MIN_WAIT) {
            let site = Site { step: run.path(step.id).clone(), agent: step.agent };
            self.for_slots.entry(site).or_default().add(&task.id, Amount::default(), step.queue_time);
        }

        let end = |frame: &Frame| frame.opened + took(frame);
        let mut jobs = Vec::from_iter(run.jobs().filter(|(_, frame)| frame.child_call().is_none()));
        jobs.sort_by_key(|(_, frame)| end(frame));
        for (place, &(id, frame)) in
            jobs.iter().enumerate().filter(|(_, (id, _))| critical.contains(&tree.step_of(*id)))
        {
            let is_beside =
                |(other, _): &&(FrameId, &Frame)| !tree.precedes(*other, id) && run.site(*other) != run.site(id);
            let beside = Vec::from_iter(jobs[..place].iter().rev().take(2).take_while(is_beside));
            // One quick look-up beside a model's call is no team that waits.
            let is_team = beside.len() > 1 || beside.iter().any(|(_, other)| !other.balance.spent.is_zero());
            let alone = beside.first().map(|(_, other)| end(frame).since(end(other)));
            if let Some(alone) = alone.filter(|alone| is_team && *alone >= MIN_WAIT) {
                self.alone.entry(run.site(id)).or_default().add(&task.id, Amount::default(), alone);
            }
        }
    }

    pub fn findings(self) -> Vec<Finding> {
        let Self { tasks, latency, for_slots, mut alone } = self;
        let percent = |cost: &Cost| (cost.time.as_millis() * 100 / latency.as_millis().max(1)).min(100);
        let matters = |(_, cost): &(Site, Cost)| cost.tasks >= MIN_TASKS && percent(cost) >= MIN_PERCENT;
        let evidence = |cost: &Cost, what: String| {
            format!(
                "In {} of {tasks} tasks that succeeded, {what}. That was {}% of their time.",
                cost.tasks,
                percent(cost)
            )
        };
        let mut findings = Vec::new();
        for (site, cost) in for_slots.into_iter().filter(matters) {
            // Its queue is why it ends last.
            alone.remove(&site);
            let evidence = evidence(&cost, format!("the step waited for a free slot of `{}`", site.agent));
            let edit = format!(
                "Give `{}` more `slots` or more workers. For a prompt agent, raise `limits.builtin_attempts`.",
                site.agent
            );
            findings.push(site.finding(FindingKind::Bottleneck, evidence, edit, cost));
        }
        for (site, cost) in alone.into_iter().filter(matters) {
            let evidence =
                evidence(&cost, format!("`{}` ran on alone after the steps beside it had ended", site.agent));
            let edit = format!(
                "Give `{}` a faster model or less to do, or split its work into steps that run at once.",
                site.agent
            );
            findings.push(site.finding(FindingKind::Bottleneck, evidence, edit, cost));
        }
        findings
    }
}
