//! Whether a hold fits one limit.

use std::fmt::Display;

use ripieno_core::{Amount, Code, Error, Limit, Time, Unit};
use serde::{Deserialize, Serialize};

/// The worst case of one call.
#[derive(Clone, Debug, Default)]
pub struct Hold {
    pub amount: Amount,
    /// Why the tokens, and so the dollars, have no upper bound.
    pub unbounded: Option<String>,
    /// Why the dollars are not known.
    pub unpriced: Option<String>,
    /// The call is refused unless each budget has room for another like it, which is not held.
    pub leaves_room: bool,
}

impl Hold {
    fn doubt(&self, unit: Unit) -> Option<&String> {
        match unit {
            Unit::Tokens => self.unbounded.as_ref(),
            Unit::Usd => self.unbounded.as_ref().or(self.unpriced.as_ref()),
            Unit::Calls => None,
        }
    }
}

/// What keeps a call from starting now.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// Waiting cannot help.
    Refused(Error),
    /// It may fit once another call settles, or at the given time.
    Wait { line: String, until: Option<Time> },
}

impl Obstacle {
    /// A refusal by any budget comes before a wait for another.
    pub fn worst(obstacles: impl IntoIterator<Item = Obstacle>) -> Option<Obstacle> {
        obstacles.into_iter().min_by_key(|obstacle| matches!(obstacle, Obstacle::Wait { .. }))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Balance {
    #[serde(default, skip_serializing_if = "Amount::is_zero")]
    pub spent: Amount,
    #[serde(default, skip_serializing_if = "Amount::is_zero")]
    pub held: Amount,
}

impl Balance {
    /// `owner` names the budget in a refusal, and the line of calls that wait for it.
    pub fn obstacle(&self, owner: impl Display, limit: Limit, hold: &Hold) -> Option<Obstacle> {
        Obstacle::worst(Unit::ALL.into_iter().filter_map(|unit| {
            let most = limit.of(unit)?;
            if let Some(why) = hold.doubt(unit) {
                let message = format!("{why}, so the budget of {owner} cannot bound this call");
                return Some(Obstacle::Refused(Code::UnboundedCall.error(message)));
            }
            let needed = hold.amount.of(unit);
            let left = most.saturating_sub(self.spent.of(unit)).max(0);
            let wanted = if hold.leaves_room { needed.saturating_mul(2) } else { needed };
            if wanted > left {
                let [needed, left, most] = [wanted, left, most].map(|quantity| unit.show(quantity));
                let mut message =
                    format!("the budget of {owner} is exhausted: this call needs {needed}, with {left} left of {most}");
                if self.spent.of(unit) == 0 && !matches!(unit, Unit::Calls) {
                    message +=
                        "; a call reserves its prompt and its max_tokens, so raise the budget or lower max_tokens";
                }
                return Some(Obstacle::Refused(Code::BudgetExhausted.error(message)));
            }
            let crowded = needed > 0 && needed > left.saturating_sub(self.held.of(unit));
            crowded.then(|| Obstacle::Wait { line: owner.to_string(), until: None })
        }))
    }

    pub fn reserve(&mut self, hold: Amount) {
        self.held = self.held + hold;
    }

    pub fn settle(&mut self, hold: Amount, charge: Amount) {
        self.held = self.held - hold;
        self.spent = self.spent + charge;
    }

    /// Whether `charge`, which is already counted, took spending to 80% of the limit.
    pub fn just_neared(&self, limit: Limit, charge: Amount) -> bool {
        Unit::ALL.into_iter().any(|unit| {
            let near = |spent: Amount| {
                limit.of(unit).is_some_and(|most| i128::from(spent.of(unit)) * 5 >= i128::from(most) * 4)
            };
            near(self.spent) && !near(self.spent - charge)
        })
    }
}
