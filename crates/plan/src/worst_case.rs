//! The most that one task of a plan can use, from the plan alone. Agents' messages add attempts, within the same budgets.

use std::sync::Arc;

use ripieno_core::{Limit, Limits, NanoUsd, Unit};

use super::{AgentCall, Cache, Finish, Kind, Op, Plan, Stored};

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
    walk.notes.dedup();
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
            Kind::Value(_) | Kind::Pause | Kind::Wait(_) | Kind::Signal(_) | Kind::Sleep(_) | Kind::Lookup(_) => {
                Cost::FREE
            }
            // An MCP server calls none of this server's models.
            Kind::Agent(call) if !super::is_code_tool(&call.tool) => {
                Cost { attempts: 1 + i64::from(call.retries.unwrap_or(AgentCall::RETRIES)), spend: NOTHING }
            }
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
                let known = op.input.as_ref().and_then(|list| list.constant()?.as_list()).map(<[_]>::len);
                let most = self.limits.for_each_elements;
                if known.is_none() {
                    self.notes.push(format!(
                        "step {step:?} runs once for each element of a list that only the limit of {most} bounds"
                    ));
                }
                self.op(&each.body, step, above).times(known.unwrap_or(most) as i64)
            }
            Kind::Retry(retry) => self.op(&retry.body, step, above).times(i64::from(retry.retries) + 1),
            Kind::Finish(Finish { body, .. }) | Kind::Cache(Cache { body, .. }) => self.op(body, step, above),
            Kind::Fallback(fallback) => self.all([&fallback.body].into_iter().chain(&fallback.remedies), step, above),
            Kind::Repeat(repeat) => self.op(&repeat.body, step, above).times(repeat.max),
            Kind::Review(review) => self.all([&review.body, &review.critic], step, above).times(review.max_rounds),
            Kind::Vote(vote) => self.all(vote.voters.iter().chain(&vote.judge), step, above),
            Kind::Debate(debate) => {
                self.all(debate.speakers.iter().chain([&debate.judge]), step, above).times(debate.max_rounds)
            }
            Kind::Blackboard(board) => {
                let turns = board.agents.iter().map(|(op, _)| self.op(op, step, above));
                turns.max_by_key(|turn| turn.attempts).unwrap_or(Cost::FREE).times(board.max_turns)
            }
            Kind::Supervise(supervise) => {
                self.op(&supervise.supervisor, step, above);
                self.unseen(format!("step {step:?} runs plans that its supervisor has yet to write"))
            }
            Kind::Stored(Stored(name)) => self.unseen(format!("step {step:?} runs the stored plan {name:?}")),
        };
        let judging =
            op.judge.as_ref().map(|_| self.unseen(format!("step {step:?} asks its judge about each sentence")));
        let cost = cost.plus(judging.unwrap_or(Cost::FREE));
        Cost { spend: tighter(cost.spend, budget), ..cost }
    }

    fn all<'o>(&mut self, ops: impl IntoIterator<Item = &'o Arc<Op>>, step: &str, above: Limit) -> Cost {
        ops.into_iter().fold(Cost::FREE, |sum, op| sum.plus(self.op(op, step, above)))
    }

    fn unseen(&mut self, why: String) -> Cost {
        self.notes.push(format!("{why}, so only the limit of {} bounds its attempts", self.limits.task_attempts));
        Cost { attempts: i64::MAX, spend: Limit::default() }
    }
}
