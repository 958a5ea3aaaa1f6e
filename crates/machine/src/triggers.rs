//! What the store keeps of each plan's triggers. The serde forms are the stored format.

use ripieno_core::{Name, TaskId, Time};
use ripieno_plan::{Plan, Schedule, TriggerSource};
use serde::{Deserialize, Serialize};

/// Only a plan that is paused, or whose current version has triggers, has one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerRow {
    pub plan: Name,
    pub version: i64,
    /// The key that stored the plan last. The tasks of its schedules are that key's.
    pub owner: Name,
    pub paused: bool,
    /// In the plan's order.
    pub triggers: Vec<TriggerState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerState {
    pub source: TriggerSource,
    /// Tells a plan's schedules apart, from 1, and stays the same over its versions. Zero for a topic.
    pub number: u32,
    /// The first time of a schedule that has been neither run nor skipped, on the store's wall clock.
    pub next: Option<Time>,
    pub last_run: Option<TriggerRun>,
    pub last_skip: Option<TriggerSkip>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerRun {
    pub time: Time,
    pub task: TaskId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TriggerSkip {
    pub time: Time,
    /// Nothing erases it, so it never quotes a message.
    pub reason: String,
}

/// A time of a schedule that has come.
#[derive(Clone, Debug)]
pub struct Due {
    pub plan: Name,
    pub version: i64,
    pub owner: Name,
    /// The trigger's place in the plan.
    pub index: usize,
    pub time: Time,
    pub task: TaskId,
}

impl TriggerState {
    pub fn schedule(&self) -> Option<&Schedule> {
        if let TriggerSource::Schedule(schedule) = &self.source { Some(schedule) } else { None }
    }

    /// Goes on from now. If the clock has been set back, the times that are done still do not come again.
    pub fn advance(&mut self, now: Time) {
        let done = self.last_run.iter().map(|run| run.time).chain(self.last_skip.iter().map(|skip| skip.time));
        self.next = self.schedule().and_then(|schedule| schedule.after(done.fold(now, Time::max)));
    }
}

impl TriggerRow {
    /// For a plan that has just been stored. A trigger that the earlier version had too goes on where it was.
    pub fn of(plan: &Plan, version: i64, owner: &Name, earlier: Option<&Self>, now: Time) -> Option<Self> {
        let paused = earlier.is_some_and(|row| row.paused);
        let mut unmatched = earlier.map(|row| row.triggers.clone()).unwrap_or_default();
        let mut triggers = Vec::new();
        for source in plan.triggers.iter().map(|trigger| trigger.source.clone()) {
            triggers.push(match unmatched.iter().position(|state| state.source == source) {
                Some(place) => unmatched.remove(place),
                None => TriggerState { source, number: 0, next: None, last_run: None, last_skip: None },
            });
        }
        let taken = Vec::from_iter(triggers.iter().map(|state| state.number));
        let new_schedules = triggers.iter_mut().filter(|state| state.number == 0 && state.schedule().is_some());
        for (state, number) in new_schedules.zip((1..).filter(|number| !taken.contains(number))) {
            state.number = number;
            // It has the ids and the queue of the schedule that it replaces, so it must not repeat that one's times.
            state.last_run = unmatched.iter().find(|old| old.number == number).and_then(|old| old.last_run.clone());
            if !paused {
                state.advance(now);
            }
        }
        (paused || !triggers.is_empty()).then(|| Self {
            plan: plan.name.clone(),
            version,
            owner: owner.clone(),
            paused,
            triggers,
        })
    }

    /// The times that pass during a pause are not made up for.
    pub fn set_paused(&mut self, paused: bool, now: Time) {
        self.paused = paused;
        for state in &mut self.triggers {
            if paused { state.next = None } else { state.advance(now) }
        }
    }

    pub fn next(&self) -> Option<Time> {
        self.triggers.iter().filter_map(|state| state.next).min()
    }

    pub fn topics(&self) -> impl Iterator<Item = &Name> {
        self.triggers.iter().filter_map(|state| match &state.source {
            TriggerSource::Topic(topic) => Some(topic),
            TriggerSource::Schedule(_) => None,
        })
    }

    /// Of the times that a schedule has missed, only the last is due.
    pub fn due(&self, now: Time) -> impl Iterator<Item = Due> {
        self.triggers.iter().enumerate().filter_map(move |(index, state)| {
            let next = state.next.filter(|next| *next <= now)?;
            let time = state.schedule()?.latest(now).map_or(next, |latest| latest.max(next));
            let suffix = if state.number > 1 { format!(":{}", state.number) } else { String::new() };
            let task = TaskId::trusted(format!("{}:{}{suffix}", self.plan, time.rfc3339()));
            Some(Due { plan: self.plan.clone(), version: self.version, owner: self.owner.clone(), index, time, task })
        })
    }

    /// Whether it is still due, as another node or a person may have acted since it was read.
    pub fn awaits(&self, due: &Due, now: Time) -> bool {
        let next = self.triggers.get(due.index).and_then(|state| state.next);
        (self.version, &self.owner) == (due.version, &due.owner)
            && next.is_some_and(|next| (next..=now).contains(&due.time))
    }
}

#[cfg(test)]
mod tests {
    use ripieno_core::Limits;

    use super::*;

    fn stored(triggers: &str, earlier: Option<&TriggerRow>, now: i64) -> TriggerRow {
        let text = format!("{{name: p, triggers: {triggers}, steps: {{a: {{value: 1}}}}}}");
        let plan = ripieno_plan::compile(&text, &Limits::default()).map_err(|it| it.into_error(&text)).unwrap();
        TriggerRow::of(&plan, 1, &"admin".into(), earlier, Time(now)).unwrap()
    }

    fn due(row: &TriggerRow, now: i64) -> Vec<String> {
        row.due(Time(now)).map(|due| due.task.to_string()).collect()
    }

    #[test]
    fn only_the_last_missed_time_is_due() {
        let row = stored("[{topic: t}, {every: 10s}, {every: 1m}]", None, 5_000);
        assert_eq!(due(&row, 9_999), [""; 0]);
        assert_eq!(due(&row, 10_000), ["p:1970-01-01T00:00:10Z"]);
        assert_eq!(due(&row, 125_000), ["p:1970-01-01T00:02:00Z", "p:1970-01-01T00:02:00Z:2"]);
    }

    #[test]
    fn a_new_version_keeps_the_number_and_the_due_time_of_a_schedule() {
        let first = stored("[{every: 10s}, {every: 1m}]", None, 0);
        let second = stored("[{every: 1m}, {every: 20s}]", Some(&first), 61_000);
        assert_eq!(due(&second, 61_000), ["p:1970-01-01T00:01:00Z:2"]);
        assert_eq!(due(&second, 80_000)[1], "p:1970-01-01T00:01:20Z");
    }

    #[test]
    fn a_schedule_that_is_edited_after_the_clock_was_set_back_repeats_no_time() {
        let mut row = stored("[{every: 10s}]", None, 0);
        row.triggers[0].last_run = Some(TriggerRun { time: Time(50_000), task: TaskId::trusted("p") });
        assert_eq!(stored("[{every: 5s}]", Some(&row), 20_000).next(), Some(Time(55_000)));
    }

    #[test]
    fn resuming_after_the_clock_was_set_back_repeats_no_time() {
        let mut row = stored("[{every: 10s}]", None, 0);
        row.triggers[0].last_run = Some(TriggerRun { time: Time(50_000), task: TaskId::trusted("p") });
        row.set_paused(true, Time(51_000));
        assert_eq!(stored("[{every: 10s}, {every: 1s}]", Some(&row), 52_000).next(), None);
        row.set_paused(false, Time(20_000));
        assert_eq!(row.next(), Some(Time(60_000)));
    }
}
