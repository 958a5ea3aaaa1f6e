//! Rounds in which all speak, each followed by the judge. A round has a slot for each speaker and then the judge's.

use std::{ops::Range, sync::Arc};

use ripieno_core::{Error, Json, JsonBuilder, object};
use ripieno_plan::{Debate, Fuel, Op};

use crate::task::{
    Frame,
    flows::{At, Child, Flow, Next, output_bytes, with_outputs},
};

/// The round that a slot is in, from 1, and its speaker unless it is the judge's.
fn seat(debate: &Debate, slot: u32) -> (u32, Option<usize>) {
    let width = debate.speakers.len() as u32 + 1;
    (slot / width + 1, Some((slot % width) as usize).filter(|&speaker| speaker < debate.speakers.len()))
}

fn transcript(debate: &Debate, at: At, rounds: u32, fuel: &Fuel) -> Result<Json, Error> {
    let is_speech = |frame: &&Frame| matches!(seat(debate, frame.slot), (round, Some(_)) if round <= rounds);
    let speeches: Vec<&Frame> = at.children().filter(is_speech).collect();
    let speech = |frame: &Frame, output: &Json| {
        object! {"round": seat(debate, frame.slot).0, "agent": frame.agent(), "output": output}
    };
    let size = output_bytes(&speeches);
    fuel.check_size("the debate's transcript", size)?;
    let labels: usize = speeches.iter().map(|frame| speech(frame, &Json::null()).size()).sum();
    let mut transcript = JsonBuilder::list(size + labels + 2);
    with_outputs(&speeches).for_each(|(frame, output)| _ = transcript.push(&speech(frame, &output)));
    Ok(transcript.finish())
}

impl Flow for Debate {
    fn next(&self, at: At, _: Option<u32>, fuel: &mut Fuel) -> Result<Next, Error> {
        if let Some(failure) = at.failure() {
            return Ok(Next::Fail(failure));
        }
        let round = at.last().map_or(1, |last| seat(self, last.slot).0);
        let width = self.speakers.len() as u32 + 1;
        let (first, judge) = ((round - 1) * width, round * width - 1);
        let slots: Vec<u32> = (first..judge).filter(|&slot| at.child(slot).is_none()).collect();
        if !slots.is_empty() || at.frame().open_children > 0 {
            return Ok(Next::Open { slots, again: false });
        }
        let Some(judgement) = at.child(judge).map(Frame::output) else { return Ok(Next::open(judge)) };
        let converged = judgement.get("converged").is_some_and(Json::is_true);
        if !converged && round < self.max_rounds {
            return Ok(Next::Open { slots: (judge + 1..judge + width).collect(), again: false });
        }
        let (verdict, transcript) = (judgement.get("verdict"), transcript(self, at, round, fuel)?);
        Ok(Next::Succeed(
            object! {"verdict": verdict, "converged": converged, "rounds": round, "transcript": transcript},
        ))
    }

    fn op(&self, _: At, slot: u32) -> Result<Arc<Op>, Error> {
        Ok(Arc::clone(match seat(self, slot) {
            (_, Some(speaker)) => &self.speakers[speaker],
            (round, None) if round < self.max_rounds => &self.judge,
            _ => &self.final_judge,
        }))
    }

    fn child(&self, at: At, slot: u32) -> Child {
        match seat(self, slot) {
            (round, Some(speaker)) => at.named(format_args!(":speaker[{speaker}]#{round}")),
            (round, None) => at.named(format_args!(":judge#{round}")),
        }
    }

    fn give(&self, at: At, slot: u32, fuel: &mut Fuel) -> Result<Option<Json>, Error> {
        let topic = at.frame().input();
        Ok(Some(match seat(self, slot) {
            (round, Some(_)) => {
                object! {"topic": topic, "round": round, "transcript": transcript(self, at, round - 1, fuel)?}
            }
            (round, None) => {
                object! {"topic": topic, "round": round, "transcript": transcript(self, at, round, fuel)?, "final": round >= self.max_rounds}
            }
        }))
    }

    /// A failure ends the debate, so nothing has read one.
    fn readers(&self, _: At, _: u32) -> Vec<u32> {
        Vec::new()
    }

    fn shows(&self, slot: u32) -> Range<u32> {
        0..slot - seat(self, slot).1.unwrap_or(0) as u32
    }
}
