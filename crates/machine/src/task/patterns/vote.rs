//! Several agents answer one input, and the commonest ballot wins.
//!
//! A poll has a slot for each voter and then one for the judge. Resuming a vote that was undecided holds another poll.

use std::{ops::Range, sync::Arc};

use indexmap::IndexMap;
use ripieno_core::{Code, Error, Json, Limits, object};
use ripieno_plan::{Fuel, Kind, Op, Vote, tie_break};

use crate::task::{
    Outcome,
    flows::{At, Child, Flow, Next},
    scope::WithOutput,
};

#[derive(Default)]
struct Count {
    /// By each ballot's canonical text, with the most votes first.
    votes: IndexMap<String, (Json, u32)>,
    ballots: Vec<Json>,
    pending: u32,
    /// Why the first voter that gave no ballot gave none.
    spoilt: Option<String>,
}

impl Count {
    fn place(&self, rank: usize) -> u32 {
        self.votes.get_index(rank).map_or(0, |(_, (_, votes))| *votes)
    }

    fn leaders(&self) -> Vec<Json> {
        self.votes.values().filter(|(_, votes)| *votes == self.place(0)).map(|(ballot, _)| ballot.clone()).collect()
    }

    fn tally(&self) -> Json {
        let mut tally: IndexMap<&str, u32> = IndexMap::new();
        for (text, (ballot, votes)) in &self.votes {
            *tally.entry(ballot.as_str().unwrap_or(text)).or_default() += votes;
        }
        Json::of(&tally)
    }

    fn result(&self, winner: Option<&Json>) -> Json {
        object! {"winner": winner, "tally": self.tally(), "ballots": self.ballots}
    }
}

/// The first slot of the poll that `slot` is in, and the judge's.
fn poll_of(step: &Vote, slot: u32) -> (u32, u32) {
    let first = slot - slot % (step.voters.len() as u32 + 1);
    (first, first + step.voters.len() as u32)
}

fn current(step: &Vote, at: At) -> (u32, u32) {
    poll_of(step, at.frame().extensions() * (step.voters.len() as u32 + 1))
}

fn count_votes(step: &Vote, at: At, (first, judge): (u32, u32), fuel: &mut Fuel) -> Count {
    let mut count = Count::default();
    for voter in (first..judge).map(|slot| at.child(slot)) {
        let Some((voter, outcome)) = voter.and_then(|voter| Some((voter, voter.outcome()?))) else {
            count.pending += 1;
            continue;
        };
        let output = voter.output();
        let ballot = match (outcome, &step.by) {
            (Outcome::Failed(failure) | Outcome::Cancelled(failure), _) => Err(failure.to_json()),
            (_, None) => Ok(output.clone()),
            (_, Some(by)) => by
                .render(&WithOutput(at, &output), fuel)
                .map_err(|error| object! {"code": error.code, "message": error.message}),
        };
        let (ballot, error) = (ballot.as_ref().ok(), ballot.as_ref().err());
        count.ballots.push(object! {"agent": voter.agent(), "ballot": ballot, "output": output, "error": error});
        if let Some(ballot) = ballot {
            count.votes.entry(ballot.canonical().text().into()).or_insert((ballot.clone(), 0)).1 += 1;
        }
        let why = error.and_then(|error| error.get("message")?.as_str());
        count.spoilt = count.spoilt.or(why.map(|why| format!("; {:?} gave no ballot: {why}", voter.step)));
    }
    count.votes.sort_by(|_, (_, a), _, (_, b)| b.cmp(a));
    count
}

impl Flow for Vote {
    fn next(&self, at: At, _: Option<u32>, fuel: &mut Fuel) -> Result<Next, Error> {
        let poll @ (first, judge) = current(self, at);
        let slots: Vec<u32> = (first..judge).filter(|&slot| at.child(slot).is_none()).collect();
        if !slots.is_empty() {
            return Ok(Next::Open { slots, again: false });
        }
        let count = count_votes(self, at, poll, fuel);
        let (most, leaders) = (count.place(0), count.leaders());
        let undecided = |why: String| {
            let why = format!("the vote is undecided: {why}{}", count.spoilt.as_deref().unwrap_or_default());
            Next::Stop(Code::Undecided.error(why), count.result(None))
        };
        // The judge's is a vote like another, so it counts towards the quorum.
        let reach = most + count.pending + u32::from(self.judge.is_some());
        Ok(if most >= self.quorum && most > count.place(1) + count.pending {
            Next::Succeed(count.result(leaders.first()))
        } else if count.pending > 0 && reach >= self.quorum {
            Next::WAIT
        } else if leaders.len() < 2 || reach < self.quorum {
            undecided(format!("no ballot can have the quorum of {}", self.quorum))
        } else if self.judge.is_none() {
            undecided(format!("{} ballots tie, and there is no judge", leaders.len()))
        } else {
            match at.child(judge).map(|judge| (judge, Next::after(judge))) {
                // Without that schema, any answer of the judge's would win.
                None if tie_break(&leaders).is_none() => {
                    undecided("the ballots that tie cannot be put to the judge".into())
                }
                None => Next::open(judge),
                Some((judge, Next::Succeed(answer))) => {
                    let mut count = count;
                    let ballot = object! {"agent": judge.agent(), "ballot": answer.get("verdict"), "output": answer, "error": ()};
                    count.ballots.push(ballot);
                    Next::Succeed(count.result(answer.get("verdict")))
                }
                Some((_, next)) => next,
            }
        })
    }

    fn op(&self, at: At, slot: u32) -> Result<Arc<Op>, Error> {
        let poll = poll_of(self, slot);
        let Some(Op { kind: Kind::Agent(call), timeout, .. }) = self.judge.as_deref().filter(|_| slot == poll.1) else {
            return Ok(self.voters[(slot - poll.0) as usize].clone());
        };
        let leaders = count_votes(self, at, poll, &mut Fuel::new(&Limits::default())).leaders();
        Ok(Arc::new(Op { timeout: *timeout, output_schema: tie_break(&leaders), ..Kind::Agent(call.clone()).into() }))
    }

    fn child(&self, at: At, slot: u32) -> Child {
        let (first, judge) = poll_of(self, slot);
        let again = if first == 0 { String::new() } else { format!("#{}", first / (judge - first + 1) + 1) };
        if slot == judge {
            at.named(format_args!(":judge{again}"))
        } else {
            at.named(format_args!(":voter[{}]{again}", slot - first))
        }
    }

    fn give(&self, at: At, slot: u32, fuel: &mut Fuel) -> Result<Option<Json>, Error> {
        let (poll, topic) = (poll_of(self, slot), at.frame().input());
        if slot < poll.1 {
            return Ok(Some(topic));
        }
        let count = count_votes(self, at, poll, fuel);
        Ok(Some(
            object! {"topic": topic, "ballots": count.ballots, "tally": count.tally(), "tied": count.leaders(), "final": true},
        ))
    }

    fn matters(&self, at: At, slot: u32) -> bool {
        !at.has_succeeded() && poll_of(self, slot) == current(self, at)
    }

    fn readers(&self, at: At, slot: u32) -> Vec<u32> {
        Some(poll_of(self, slot).1).filter(|&judge| judge != slot && at.child(judge).is_some()).into_iter().collect()
    }

    fn shows(&self, slot: u32) -> Range<u32> {
        let (first, judge) = poll_of(self, slot);
        if slot == judge { first..judge } else { 0..0 }
    }
}
