//! The most that one task of a plan can use, from the plan alone.

use super::{AgentCall, Kind, Op, Plan};
use crate::types::{Limit, Limits, NanoUsd, Unit};

#[derive(Debug)]
pub struct WorstCase {
    pub attempts: i64,
    /// `None` in a unit that nothing bounds.
    pub spend: Limit,
    pub notes: Vec<String>,
}

const NOTHING: Limit = Limit { tokens: Some(0), nano_usd: Some(NanoUsd(0)), calls: Some(0) };

pub fn worst_case(plan: &Plan, limits: &Limits) -> WorstCase {
    let mut walk = Walk { limits, notes: Vec::new() };
    let Cost { attempts, spend } = walk.op(&plan.root, "", Limit::default());
    WorstCase { attempts: attempts.min(limits.task_attempts as i64), spend, notes: walk.notes }
}

#[derive(Clone, Copy)]
struct Cost {
    attempts: i64,
    spend: Limit,
}

impl Cost {
    const FREE: Cost = Cost { attempts: 0, spend: NOTHING };

    fn plus(self, other: Cost) -> Cost {
        let spend = Limit::each(|unit| Some(self.spend.of(unit)?.saturating_add(other.spend.of(unit)?)));
        Cost { attempts: self.attempts.saturating_add(other.attempts), spend }
    }

    fn times(self, count: impl Into<i64>) -> Cost {
        let count = count.into();
        Cost {
            attempts: self.attempts.saturating_mul(count),
            spend: Limit::each(|unit| Some(self.spend.of(unit)?.saturating_mul(count))),
        }
    }
}

fn tighter(a: Limit, b: Limit) -> Limit {
    Limit::each(|unit| a.of(unit).into_iter().chain(b.of(unit)).min())
}

struct Walk<'a> {
    limits: &'a Limits,
    notes: Vec<String>,
}

impl Walk<'_> {
    /// `above` is what the budgets further out allow.
    fn op(&mut self, op: &Op, step: &str, above: Limit) -> Cost {
        let budget = op.budget.unwrap_or_default();
        let above = tighter(above, budget);
        let cost = match &op.kind {
            Kind::Value(_) | Kind::Pause => Cost::FREE,
            Kind::Agent(call) => {
                let open: Vec<&str> = Unit::ALL
                    .iter()
                    .zip(["tokens", "dollars", "calls"])
                    .filter(|(unit, _)| above.of(**unit).is_none())
                    .map(|(_, word)| word)
                    .collect();
                if !open.is_empty() {
                    self.notes.push(format!("no budget in the plan bounds the {} of step {step:?}", open.join(", ")));
                }
                Cost { attempts: 1 + i64::from(call.retries.unwrap_or(AgentCall::RETRIES)), spend: Limit::default() }
            }
            Kind::Group(group) => group.steps.iter().fold(Cost::FREE, |sum, (name, inner)| {
                sum.plus(self.op(&inner.op, format!("{step}.{name}").trim_start_matches('.'), above))
            }),
            Kind::ForEach(each) => {
                let known = each.list.constant().and_then(|list| list.as_list()).map(<[_]>::len);
                let most = self.limits.for_each_elements;
                if known.is_none() {
                    self.notes.push(format!(
                        "step {step:?} runs once for each element of a list that only the limit of {most} bounds"
                    ));
                }
                self.op(&each.body, step, above).times(known.unwrap_or(most) as i64)
            }
            Kind::Retry(retry) => self.op(&retry.body, step, above).times(i64::from(retry.retries) + 1),
        };
        Cost { spend: tighter(cost.spend, budget), ..cost }
    }
}
