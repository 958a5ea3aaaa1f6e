//! Where content came from. Its serde form is the stored format too.

use ripieno_core::{FrameId, Layer, Name, Payload};
use serde::{Deserialize, Serialize};

use super::{MemoryEntry, is_default};

/// Of an input, an output or a value of memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// What expressions read to make it, and what its agent cites. Whatever the tree of frames or the log already
    /// tells, such as a job's own input and tool results, is left out.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Box<[Source]>,
    /// A list of its claims that no source bears out. `None` if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsupported: Option<Box<Payload>>,
    /// Its [`crate::task::Findings`], apart from the figures above. `None` if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<Box<Payload>>,
    /// Only of an output.
    #[serde(skip_serializing_if = "is_default")]
    pub refusals: Box<[Refusal]>,
}

/// An approval that was rejected or never answered, and that an output rests on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// The approval's step.
    pub approval: FrameId,
    /// The output was made in sight of the verdict, so whatever reads it has seen the verdict too.
    pub informed: bool,
    /// No step has acted on the verdict yet.
    pub pending: bool,
    /// The step was skipped because of the verdict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Input(FrameId),
    /// Or, if it failed, the last that it produced.
    Output(FrameId),
    Memory(Box<Version>),
}

/// One version of one key of memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub layer: Layer,
    #[serde(default, skip_serializing_if = "is_default")]
    pub space: Name,
    pub key: Name,
    pub number: i64,
}

impl Version {
    pub fn uri(&self) -> String {
        format!("memory:{}/{}@{}", self.layer, self.key, self.number)
    }
}

impl From<&MemoryEntry> for Version {
    fn from(memo: &MemoryEntry) -> Self {
        Self { layer: memo.layer, space: memo.space.clone(), key: memo.key.clone(), number: memo.version }
    }
}

impl From<Version> for Source {
    fn from(version: Version) -> Self {
        Self::Memory(Box::new(version))
    }
}

/// Both are JSON strings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cited {
    pub uri: Payload,
    pub text: Payload,
}

/// How an agent says that its output stands to its sources.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    Quoted,
    Inferred,
    Unsupported,
}
