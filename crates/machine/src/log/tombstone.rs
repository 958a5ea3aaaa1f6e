//! What stays in the log of that which was removed from it.

use ripieno_core::{Digest, Error, TaskId, Time};
use serde::{Deserialize, Serialize};

use super::Record;

/// The type of a chain's last event, once its payloads and its salt are gone.
pub const ERASED: &str = "task.erased";
/// The type of the administrative act whose detail is a [`Pruning`].
pub const PRUNED: &str = "audit.pruned";

/// How far a chain had got at one of its events.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub position: i64,
    pub sequence: u64,
    pub time: Time,
    pub hash: Digest,
}

impl Point {
    pub fn of(record: &Record) -> Result<Self, Error> {
        Ok(Self { position: record.position, sequence: record.sequence, time: record.event()?.time, hash: record.hash })
    }
}

/// Stands for a pruned chain, so that every checkpoint which covers it can still be recomputed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tombstone {
    pub task_id: TaskId,
    /// Its last event before each checkpoint that was taken during its life, and then its last of all.
    pub points: Vec<Point>,
}

impl Tombstone {
    pub(super) fn at(&self, position: i64) -> Option<Point> {
        self.points.iter().rfind(|point| point.position <= position).copied()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Pruning {
    pub tasks: Vec<Tombstone>,
}
