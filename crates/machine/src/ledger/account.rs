//! The running totals of an agent, a key or a provider, which outlive tasks.

use std::{collections::VecDeque, fmt, num::NonZeroU32, str::FromStr, time::Duration};

use ripieno_core::{Amount, Code, Error, Limit, Moment, Name, Time, check_name, shorten};
use serde::{Deserialize, Serialize};

use super::{Balance, Hold, Obstacle};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Agent(Name),
    Key(Name),
    Provider(Name),
    /// It holds only a budget, for each key's user of this name. What each of them spends is under its handle.
    User(Name),
    UserHandle(Name),
}

impl Scope {
    pub const EVERY_USER: Scope = Scope::User(Name::new_static("*"));
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scope::Agent(name) => write!(f, "agent:{name}"),
            Scope::Key(name) => write!(f, "key:{name}"),
            Scope::Provider(name) => write!(f, "provider:{name}"),
            Scope::User(name) => write!(f, "user:{name}"),
            Scope::UserHandle(handle) => write!(f, "user-handle:{handle}"),
        }
    }
}

/// Reads the scopes that can have a budget.
impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once(':') {
            Some(("agent", name)) => check_name("agent name", name, &['-']).map(Scope::Agent),
            Some(("key", name)) => check_name("key name", name, &['-']).map(Scope::Key),
            Some(("user", "*")) => Ok(Scope::EVERY_USER),
            Some(("user", name)) if !name.is_empty() => {
                crate::task::Names::parse("", name).map(|_| Scope::User(name.into()))
            }
            _ => Err(Code::InvalidArgument
                .error(format!("{:?} is not agent:NAME or key:NAME, nor user:NAME", shorten(text, 128)))),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(ascii_case_insensitive)]
pub enum Period {
    Hour,
    Day,
    Month,
    #[default]
    #[strum(disabled)]
    Ever,
}

impl Period {
    const ALL: [Period; 4] = [Period::Hour, Period::Day, Period::Month, Period::Ever];

    /// Which hour, day or month `time` falls in.
    pub fn number(self, time: Time) -> i64 {
        match self {
            Period::Hour => time.0 / 3_600_000,
            Period::Day => time.0 / 86_400_000,
            Period::Month => i64::from(time.date().year()) * 12 + i64::from(time.date().month()),
            Period::Ever => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub limit: Limit,
    pub period: Period,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rates {
    pub rpm: Option<NonZeroU32>,
    pub tpm: Option<NonZeroU32>,
    pub concurrency: Option<NonZeroU32>,
}

/// What the operator's config says of one scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub budget: Option<Budget>,
    pub rates: Rates,
}

/// It counts every period at once, so a budget that changes its period starts from what was really spent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    /// Set at run time, in place of the config's.
    pub budget: Option<Budget>,
    /// The latest of each kind of period, with its number.
    periods: [(i64, Balance); 4],
    /// When each of those periods was first used, and when the account last was. Like `recent`, in steady time.
    #[serde(default)]
    opened: [Time; 4],
    #[serde(default)]
    used: Time,
    open_calls: u32,
    /// The last minute, a second an entry. Kept only under a rate.
    recent: VecDeque<Second>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Second {
    last_call: Time,
    calls: i64,
    tokens: i64,
}

impl Account {
    pub fn budget(&self, policy: &Policy) -> Budget {
        self.budget.or(policy.budget).unwrap_or_default()
    }

    /// The number of the period that is being counted. If the clock has stepped back since its last use, that is the
    /// period in which the use now lies: what was spent still counts, and it does not count for ever.
    fn number(&self, period: Period, now: Moment) -> i64 {
        let number = self.periods[period as usize].0;
        if self.used == Time(0) { number } else { number.min(period.number(self.used.shifted(now.skew))) }
    }

    /// Records what `number` has worked out, so that the next step forward begins a new period.
    pub fn follow_clock(&mut self, now: Moment) {
        for period in Period::ALL {
            self.periods[period as usize].0 = self.number(period, now);
        }
    }

    pub fn balance(&self, period: Period, now: impl Into<Moment>) -> Balance {
        let now = now.into();
        let is_current = period.number(now.wall) <= self.number(period, now);
        if is_current { self.periods[period as usize].1 } else { Balance::default() }
    }

    /// A time to wait for is in steady time.
    pub fn obstacle(&self, scope: &Scope, policy: &Policy, hold: &Hold, now: impl Into<Moment>) -> Option<Obstacle> {
        let moment = now.into();
        let now = moment.steady();
        let Budget { limit, period } = self.budget(policy);
        let Rates { rpm, tpm, concurrency } = policy.rates;
        let wait = |until| Obstacle::Wait { line: scope.to_string(), until };
        let tokens = hold.amount.tokens;
        let by_tokens = tpm.and_then(|tpm| {
            if tokens > i64::from(tpm.get()) {
                let message = format!(
                    "this call may use {tokens} tokens, more than the tpm of {scope}, {tpm} a minute; lower max_tokens"
                );
                return Some(Obstacle::Refused(Code::LimitExceeded.error(message)));
            }
            self.room_at(tpm, tokens, |second| second.tokens, now).map(|time| wait(Some(time)))
        });
        let obstacles = [
            self.balance(period, moment).obstacle(scope, limit, hold),
            by_tokens,
            rpm.and_then(|rpm| self.room_at(rpm, 1, |second| second.calls, now)).map(|time| wait(Some(time))),
            concurrency.filter(|most| self.open_calls >= most.get()).map(|_| wait(None)),
        ];
        Obstacle::worst(obstacles.into_iter().flatten())
    }

    /// When the last minute will have room for `needed`, if it has none now.
    fn room_at(&self, rate: NonZeroU32, needed: i64, used: impl Fn(&Second) -> i64, now: Time) -> Option<Time> {
        let mut room = i64::from(rate.get()) - needed;
        let in_the_way = self.recent.iter().rev().find(|second| {
            room = room.saturating_sub(used(second));
            room < 0
        })?;
        Some(in_the_way.last_call + MINUTE).filter(|&time| time > now)
    }

    pub fn reserve(&mut self, policy: &Policy, hold: Amount, now: impl Into<Moment>) {
        let moment = now.into();
        let now = moment.steady();
        for period in Period::ALL {
            let (counted, current) = (self.number(period, moment), period.number(moment.wall));
            let mut balance = self.balance(period, moment);
            balance.reserve(hold);
            if current > counted {
                self.opened[period as usize] = now;
            }
            self.periods[period as usize] = (counted.max(current), balance);
        }
        self.used = now;
        self.open_calls += 1;
        self.recent.retain(|second| second.last_call + MINUTE > now);
        if policy.rates.rpm.is_some() || policy.rates.tpm.is_some() {
            let same = self.recent.pop_back_if(|second| second.last_call.0 / 1000 == now.0 / 1000);
            let (calls, tokens) = same.map_or((0, 0), |second| (second.calls, second.tokens));
            self.recent.push_back(Second {
                last_call: now,
                calls: calls + 1,
                tokens: tokens.saturating_add(hold.tokens),
            });
        }
    }

    /// Whether a hold that was `taken` at this steady time lies in the period that is being counted.
    pub fn counts(&self, period: Period, taken: Time) -> bool {
        match self.opened[period as usize] {
            Time(0) if self.used == Time(0) => self.periods[period as usize].0 == period.number(taken),
            opened => taken >= opened,
        }
    }

    /// Settles into the periods in which the hold was `taken`.
    pub fn settle(&mut self, hold: Amount, charge: Amount, taken: Time) {
        for period in Period::ALL {
            if self.counts(period, taken) {
                self.periods[period as usize].1.settle(hold, charge);
            }
        }
        self.open_calls = self.open_calls.saturating_sub(1);
        if let Some(second) = self.recent.iter_mut().find(|second| second.last_call.0 / 1000 == taken.0 / 1000) {
            second.tokens = (second.tokens - hold.tokens).max(0).saturating_add(charge.tokens);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SCOPE: Scope = Scope::Agent(Name::new_static("a"));

    fn tokens(tokens: i64) -> Amount {
        Amount { tokens, calls: 1, ..Amount::default() }
    }

    fn hold(count: i64) -> Hold {
        Hold { amount: tokens(count), ..Hold::default() }
    }

    fn budget(most: i64, period: Period) -> Policy {
        Policy {
            budget: Some(Budget { limit: Limit { tokens: Some(most), ..Limit::default() }, period }),
            ..Policy::default()
        }
    }

    #[test]
    fn held_funds_cause_a_wait_and_spent_funds_a_refusal() {
        let (policy, mut account) = (budget(100, Period::Ever), Account::default());
        account.reserve(&policy, tokens(60), Time(0));
        assert!(matches!(account.obstacle(&SCOPE, &policy, &hold(60), Time(0)), Some(Obstacle::Wait { .. })));
        account.settle(tokens(60), tokens(50), Time(0));
        let Some(Obstacle::Refused(error)) = account.obstacle(&SCOPE, &policy, &hold(60), Time(0)) else { panic!() };
        assert_eq!(
            error.message,
            "the budget of agent:a is exhausted: this call needs 60 tokens, with 50 tokens left of 100 tokens"
        );
        assert_eq!(account.obstacle(&SCOPE, &policy, &hold(50), Time(0)), None);
    }

    #[test]
    fn a_hold_settles_into_the_period_in_which_it_was_taken() {
        let at = |text: &str| Time(text.parse::<jiff::Timestamp>().unwrap().as_millisecond());
        let (before, after) = (at("2026-01-31T23:59:59Z"), at("2026-02-01T00:00:00Z"));
        for period in [Period::Hour, Period::Day, Period::Month] {
            let (policy, mut account) = (budget(100, period), Account::default());
            account.reserve(&policy, tokens(100), before);
            assert_eq!(account.obstacle(&SCOPE, &policy, &hold(100), after), None);
            account.reserve(&policy, tokens(30), after);
            account.settle(tokens(100), tokens(90), before);
            assert_eq!(account.balance(period, after), Balance { spent: Amount::default(), held: tokens(30) });
            assert_eq!(account.balance(Period::Ever, after), Balance { spent: tokens(90), held: tokens(30) });
        }
    }

    #[test]
    fn a_clock_that_steps_back_opens_no_fresh_period_and_leaves_nothing_stuck() {
        const DAY: i64 = 86_400_000;
        let at = |steady: i64, skew: i64| Moment { wall: Time(100 * DAY + steady + skew), skew };
        let rates = Rates { rpm: NonZeroU32::new(1), ..Rates::default() };
        let (policy, mut account) = (Policy { rates, ..budget(100, Period::Day) }, Account::default());
        account.reserve(&policy, tokens(70), at(1, 365 * DAY));
        account.settle(tokens(70), tokens(60), at(1, 0).steady());

        assert_eq!(account.balance(Period::Day, at(2, 0)), Balance { spent: tokens(60), held: Amount::default() });
        assert_eq!(account.obstacle(&SCOPE, &policy, &hold(40), at(61_000, 0)), None);
        account.reserve(&policy, tokens(40), at(61_000, -DAY));
        account.settle(tokens(40), tokens(40), at(61_000, 0).steady());
        assert_eq!(account.balance(Period::Day, at(62_000, -DAY)).held, Amount::default());
        assert_eq!(account.balance(Period::Day, at(DAY + 1, -DAY)), Balance::default());
    }

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn no_order_of_calls_passes_the_budget_or_a_rate(moves in prop::collection::vec((0..9000i64, 1..400i64, 0..=100i64, any::<bool>()), 0..200)) {
            let rates = Rates { rpm: NonZeroU32::new(7), tpm: NonZeroU32::new(900), concurrency: NonZeroU32::new(3) };
            let policy = Policy { rates, ..budget(5000, Period::Ever) };
            let (mut account, mut now) = (Account::default(), Time(1_700_000_000_000));
            let (mut open, mut made) = (VecDeque::<usize>::new(), Vec::<(Time, i64)>::new());
            for (pause, size, percent, settles) in moves {
                now = Time(now.0 + pause);
                if settles && let Some(index) = open.pop_front() {
                    let (taken, held) = made[index];
                    made[index].1 = held * percent / 100;
                    account.settle(tokens(held), tokens(made[index].1), taken);
                } else if account.obstacle(&SCOPE, &policy, &hold(size), now).is_none() {
                    account.reserve(&policy, tokens(size), now);
                    open.push_back(made.len());
                    made.push((now, size));
                }
                let minute: Vec<i64> = made.iter().filter(|call| call.0 + MINUTE > now).map(|call| call.1).collect();
                prop_assert!(minute.len() <= 7 && minute.iter().sum::<i64>() <= 900 && open.len() <= 3);
                let Balance { spent, held } = account.balance(Period::Ever, now);
                prop_assert_eq!(spent.tokens + held.tokens, made.iter().map(|call| call.1).sum::<i64>());
                prop_assert!(spent.tokens + held.tokens <= 5000);
            }
        }
    }
}
