//! Agents that take turns at the working memory. A turn's slot is its number times their count, plus whose it is.

use std::{ops::Range, sync::Arc};

use ripieno_core::{Code, Error, Json, Layer, object};
use ripieno_plan::{Blackboard, Fuel, Op};

use crate::task::{
    flows::{At, Child, Flow, Next},
    scope::WithOutput,
};

fn width(blackboard: &Blackboard) -> u32 {
    blackboard.agents.len() as u32
}

/// Whether the agent has yet to have a turn, or someone else has changed the board since its last began.
fn has_news(blackboard: &Blackboard, at: At, agent: u32) -> bool {
    let mut turns = at.frame().children.iter().rev();
    let Some((_, &turn)) = turns.find(|(slot, _)| *slot % width(blackboard) == agent) else { return true };
    let mut changes = at.task.memory.changes.iter().rev().take_while(|(frames, _)| *frames > turn.0 as usize);
    changes.any(|&(_, writer)| writer.is_none_or(|writer| !at.task.outwards(writer).any(|id| id == turn)))
}

/// The first that can act, going round from the one that acted last.
fn choose(blackboard: &Blackboard, at: At, last: Option<u32>, fuel: &mut Fuel) -> Result<Option<u32>, Error> {
    let start = last.map_or(0, |slot| slot + 1);
    for agent in (start..start + width(blackboard)).map(|place| place % width(blackboard)) {
        let when = &blackboard.agents[agent as usize].1;
        if has_news(blackboard, at, agent) && when.as_ref().map_or(Ok(true), |when| when.holds(&at, fuel))? {
            return Ok(Some(agent));
        }
    }
    Ok(None)
}

impl Flow for Blackboard {
    fn next(&self, at: At, _: Option<u32>, fuel: &mut Fuel) -> Result<Next, Error> {
        let last = at.last();
        if let Some(next) = last.and_then(Next::unless_succeeded) {
            return Ok(next);
        }
        // A turn that is to be resumed was chosen once, on the board as it was then.
        if let Some((slot, _)) = at.frame().vacant().find(|(_, dormant)| dormant.is_some()) {
            return Ok(Next::open(slot));
        }
        let (board, turns) = (at.layer(Layer::Working), at.frame().children.len() as u32);
        if self.until.as_ref().map_or(Ok(false), |until| until.holds(&WithOutput(at, &board), fuel))? {
            return Ok(Next::Succeed(board));
        }
        Ok(match choose(self, at, last.map(|last| last.slot), fuel)? {
            None if self.until.is_none() => Next::Succeed(board),
            None => {
                let why = "nobody can act on the blackboard: until is false, and each agent's `when` is false or it has seen the board as it is";
                Next::Stop(Code::Undecided.error(why), board)
            }
            Some(_) if turns >= at.bound(self.max_turns) => {
                Next::bound("blackboard.max_turns", self.max_turns, "the work is not finished", board)
            }
            Some(agent) => Next::open(turns * width(self) + agent),
        })
    }

    fn op(&self, _: At, slot: u32) -> Result<Arc<Op>, Error> {
        Ok(self.agents[(slot % width(self)) as usize].0.clone())
    }

    fn child(&self, at: At, slot: u32) -> Child {
        at.named(format_args!(":turn#{}", slot / width(self) + 1))
    }

    fn give(&self, at: At, _: u32, _: &mut Fuel) -> Result<Option<Json>, Error> {
        Ok(Some(object! {"goal": at.frame().input(), "board": at.layer(Layer::Working)}))
    }

    fn absorbs(&self) -> bool {
        true
    }

    fn shows(&self, _: u32) -> Range<u32> {
        0..0
    }

    fn composes(&self) -> bool {
        true
    }
}
