//! Several agents answer one input, and the commonest ballot wins.
//!
//! A poll has a slot for each voter and then one for the judge. Resuming a vote that was undecided holds another poll.

use std::{ops::Range, sync::Arc};

use indexmap::IndexMap;
use ripieno_core::{Code, Error, Json, JsonBuilder, Limits, object};
use ripieno_plan::{Fuel, Kind, Op, Vote, tie_break};

use crate::task::{
    Frame, Outcome,
    flows::{At, Child, Flow, Next, output_bytes, with_outputs},
    scope::WithOutput,
};

/// A voter that has ended.
struct Voter<'a> {
    frame: &'a Frame,
    /// The ballot, which is `None` if it is the output itself, or why there is none.
    ballot: Result<Option<Json>, Json>,
}

#[derive(Default)]
struct Count<'a> {
    /// By the hash of each ballot's canonical text, with the most votes first.
    votes: IndexMap<[u8; 32], (Json, u32)>,
    voters: Vec<Voter<'a>>,
    pending: u32,
    /// Why the first voter that gave no ballot gave none.
    spoilt: Option<String>,
}

impl Count<'_> {
    fn place(&self, rank: usize) -> u32 {
        self.votes.get_index(rank).map_or(0, |(_, (_, votes))| *votes)
    }

    fn leaders(&self) -> Vec<Json> {
        self.votes.values().filter(|(_, votes)| *votes == self.place(0)).map(|(ballot, _)| ballot.clone()).collect()
    }

    fn tally(&self) -> Json {
        let mut tally: IndexMap<String, u32> = IndexMap::new();
        for (ballot, votes) in self.votes.values() {
            let key = ballot.as_str().map_or_else(|| ballot.canonical().text().into(), String::from);
            *tally.entry(key).or_default() += votes;
        }
        Json::of(&tally)
    }

    /// `judge` is the judge's entry, which comes last.
    fn ballots(&self, judge: Option<Json>, fuel: &Fuel) -> Result<Json, Error> {
        let frames: Vec<&Frame> = self.voters.iter().map(|voter| voter.frame).collect();
        let ballot_bytes = |voter: &Voter| match &voter.ballot {
            Ok(None) => output_bytes(&[voter.frame]),
            Ok(Some(json)) | Err(json) => json.size(),
        };
        let size = output_bytes(&frames)
            + self.voters.iter().map(ballot_bytes).chain(judge.iter().map(Json::size)).sum::<usize>();
        fuel.check_size(BALLOTS, size)?;
        let mut ballots = JsonBuilder::list(size + 128 * frames.len());
        for (voter, (frame, output)) in self.voters.iter().zip(with_outputs(&frames)) {
            let ballot = voter.ballot.as_ref().ok().map(|ballot| ballot.as_ref().unwrap_or(&output));
            let error = voter.ballot.as_ref().err();
            ballots.push(&object! {"agent": frame.agent(), "ballot": ballot, "output": output, "error": error});
        }
        judge.iter().for_each(|judge| _ = ballots.push(judge));
        Ok(ballots.finish())
    }

    fn result(&self, winner: Option<&Json>, judge: Option<Json>, fuel: &Fuel) -> Result<Json, Error> {
        let ballots = self.ballots(judge, fuel)?;
        Ok(object! {"winner": winner, "tally": self.tally(), "ballots": ballots})
    }
}

const BALLOTS: &str = "the vote's ballots";

/// The first slot of the poll that `slot` is in, and the judge's.
fn poll_of(step: &Vote, slot: u32) -> (u32, u32) {
    let first = slot - slot % (step.voters.len() as u32 + 1);
    (first, first + step.voters.len() as u32)
}

fn current(step: &Vote, at: At) -> (u32, u32) {
    poll_of(step, at.frame().extensions() * (step.voters.len() as u32 + 1))
}

fn ended_voters(at: At<'_>, (first, judge): (u32, u32)) -> Vec<&Frame> {
    (first..judge).filter_map(|slot| at.child(slot)).filter(|voter| !voter.is_open()).collect()
}

fn count_votes<'a>(step: &Vote, at: At<'a>, poll: (u32, u32), fuel: &mut Fuel) -> Count<'a> {
    let ended = ended_voters(at, poll);
    let mut count = Count { pending: poll.1 - poll.0 - ended.len() as u32, ..Count::default() };
    for (frame, output) in with_outputs(&ended) {
        let ballot = match (frame.outcome(), &step.by) {
            (Some(Outcome::Failed(failure) | Outcome::Cancelled(failure)), _) => Err(failure.to_json()),
            (_, None) => Ok(None),
            (_, Some(by)) => by
                .render(&WithOutput(at, &output), fuel)
                .map(|ballot| Some(ballot.detached()))
                .map_err(|error| object! {"code": error.code, "message": error.message}),
        };
        if let Ok(ballot) = &ballot {
            let ballot = ballot.as_ref().unwrap_or(&output);
            count.votes.entry(*ballot.canonical().hash()).or_insert((ballot.clone(), 0)).1 += 1;
        }
        let why = ballot.as_ref().err().and_then(|error| error.get("message")?.as_str());
        count.spoilt = count.spoilt.or(why.map(|why| format!("; {:?} gave no ballot: {why}", frame.step)));
        count.voters.push(Voter { frame, ballot });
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
        fuel.check_size(BALLOTS, output_bytes(&ended_voters(at, poll)))?;
        let count = count_votes(self, at, poll, fuel);
        let (most, leaders) = (count.place(0), count.leaders());
        let undecided = |why: String| {
            let why = format!("the vote is undecided: {why}{}", count.spoilt.as_deref().unwrap_or_default());
            count.result(None, None, fuel).map(|result| Next::Stop(Code::Undecided.error(why), result))
        };
        // The judge's is a vote like another, so it counts towards the quorum.
        let reach = most + count.pending + u32::from(self.judge.is_some());
        Ok(if most >= self.quorum && most > count.place(1) + count.pending {
            Next::Succeed(count.result(leaders.first(), None, fuel)?)
        } else if count.pending > 0 && reach >= self.quorum {
            Next::WAIT
        } else if leaders.len() < 2 || reach < self.quorum {
            undecided(format!("no ballot can have the quorum of {}", self.quorum))?
        } else if self.judge.is_none() {
            undecided(format!("{} ballots tie, and there is no judge", leaders.len()))?
        } else {
            match at.child(judge).map(|judge| (judge, Next::after(judge))) {
                // Without that schema, any answer of the judge's would win.
                None if tie_break(&leaders).is_none() => {
                    undecided("the ballots that tie cannot be put to the judge".into())?
                }
                None => Next::open(judge),
                Some((judge, Next::Succeed(answer))) => {
                    let ballot = object! {"agent": judge.agent(), "ballot": answer.get("verdict"), "output": answer, "error": ()};
                    Next::Succeed(count.result(answer.get("verdict"), Some(ballot), fuel)?)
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
            object! {"topic": topic, "ballots": count.ballots(None, fuel)?, "tally": count.tally(), "tied": count.leaders(), "final": true},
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
