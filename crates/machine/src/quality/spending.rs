//! Running sums of what model calls cost, by when each call ended.

use std::collections::BTreeMap;

use ripieno_core::{Amount, Name, Time, shorten};

use crate::task::{Event, EventData, Submission};

const MINUTE_MS: i64 = 60_000;
/// A caller may name a model, and a database's index takes only so long a key.
const MAX_MODEL_BYTES: usize = 256;

/// What some events add to the stored sums.
#[derive(Debug, Default)]
pub struct Spending(BTreeMap<SpendingKey, Amount>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpendingKey {
    /// The length of the period: [`Spending::MINUTE`] or [`Spending::HOUR`].
    pub minutes: i64,
    /// In minutes since 1970.
    pub start: i64,
    /// Empty for a call outside any task, which is also how those of an isolated task count.
    pub agent: Name,
    pub model: Name,
    pub plan: Name,
    /// The plan's, or [`Spending::OUTSIDE_TASKS`].
    pub version: i64,
    /// The key whose task or call it is.
    pub owner: Name,
}

impl Spending {
    pub const MINUTE: i64 = 1;
    pub const HOUR: i64 = 60;
    /// Only a timeline of a day or so has intervals under an hour, so minutes need not be kept for longer than this.
    pub const MINUTES_KEPT: i64 = 48 * Self::HOUR;
    pub const OUTSIDE_TASKS: i64 = -1;

    pub fn minute(time: Time) -> i64 {
        time.0.div_euclid(MINUTE_MS)
    }

    /// Takes any event. `task` is `None` for a chain that is no task.
    pub fn add(&mut self, event: &Event, owner: &Name, task: Option<&Submission>) {
        let EventData::CallEnded(call, settlement) = &event.data else { return };
        if settlement.charge.is_zero() {
            return;
        }
        // The money was spent, but it says nothing of how a plan or an agent does on live work.
        let task = task.filter(|task| task.isolation.is_none());
        let model = Name::from(shorten(&call.model, MAX_MODEL_BYTES).replace('\0', "\u{fffd}"));
        for minutes in [Self::MINUTE, Self::HOUR] {
            let key = SpendingKey {
                minutes,
                start: Self::minute(event.time) / minutes * minutes,
                agent: task.map(|_| event.agent.clone()).unwrap_or_default(),
                model: model.clone(),
                plan: task.map(|task| task.plan_name.clone()).unwrap_or_default(),
                version: task.map_or(Self::OUTSIDE_TASKS, |task| task.plan_version),
                owner: owner.clone(),
            };
            let sum = self.0.entry(key).or_default();
            *sum = *sum + settlement.charge;
        }
    }

    pub fn sums(&self) -> impl Iterator<Item = (&SpendingKey, &Amount)> {
        self.0.iter()
    }
}

/// One of the sums that statistics read back.
#[derive(Debug, PartialEq)]
pub struct Spent {
    pub on: SpentOn,
    pub amount: Amount,
}

#[derive(Debug, PartialEq)]
pub enum SpentOn {
    /// All the calls that ended in an interval, or those of one agent, key or model.
    Interval {
        start: Time,
        by: Option<(Spender, Name)>,
    },
    /// The rest are over all the intervals, and leave out calls outside tasks.
    Tasks,
    Agent(Name),
    Plan(Name),
    Version(Name, i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spender {
    Agent,
    Key,
    Model,
}

impl Spender {
    pub const ALL: [Self; 3] = [Self::Agent, Self::Key, Self::Model];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Key => "key",
            Self::Model => "model",
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ripieno_core::{CallId, Digest, NanoUsd};

    use super::*;
    use crate::task::{Call, Settlement};

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn each_period_sums_the_calls_that_ended_in_it(calls in prop::collection::vec((0..10_000_000i64, "[ab]", 1..99i64), 1..60)) {
            let mut spending = Spending::default();
            for (time, model, tokens) in &calls {
                let (id, caller, provider) = (CallId("c".into()), Name::default(), Name::default());
                let (hold, request) = (Amount::default(), Digest::default());
                let call = Call { id, attempt: None, caller, model: model.into(), provider, embeds: false, hold, request, place: Default::default() };
                let charge = Amount { tokens: *tokens, nano_usd: NanoUsd(0), calls: 1 };
                let data = EventData::CallEnded(Box::new(call), Box::new(Settlement { charge, ..Settlement::default() }));
                spending.add(&Event { time: Time(*time), ..Event::draft("call.ended", data) }, &"ada".into(), None);
            }
            for (key, sum) in spending.sums() {
                let period = key.start * MINUTE_MS..(key.start + key.minutes) * MINUTE_MS;
                let within = calls.iter().filter(|(time, model, _)| period.contains(time) && key.model == *model);
                prop_assert_eq!(sum.tokens, within.map(|(.., tokens)| tokens).sum::<i64>());
            }
            prop_assert_eq!(spending.sums().map(|(_, sum)| sum.calls).sum::<i64>(), 2 * calls.len() as i64);
        }
    }
}
