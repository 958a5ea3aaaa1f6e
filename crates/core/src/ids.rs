//! Names and ids, and the rules for those that users choose.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Code, Error, shorten};

/// The name of an agent, a step, a plan, a key or a model. Cheap to clone.
pub type Name = SmolStr;

const MAX_NAME_BYTES: usize = 128;

/// Names have letters of any script, digits, `_` and `extra`. That keeps them safe in paths, headers and terminals.
pub fn check_name(what: &str, name: &str, extra: &[char]) -> Result<Name, Error> {
    let allowed = |c: char| unicode_ident::is_xid_continue(c) || extra.contains(&c);
    let problem = if name.is_empty() {
        "is empty".to_owned()
    } else if name.len() > MAX_NAME_BYTES {
        format!("is longer than {MAX_NAME_BYTES} bytes")
    } else if let Some(c) = name.chars().find(|&c| !allowed(c)) {
        format!("contains {c:?}; use letters, digits and \"_{}\"", String::from_iter(extra))
    } else {
        return Ok(name.into());
    };
    Err(Code::InvalidArgument.error(format!("the {what} {:?} {problem}", shorten(name, MAX_NAME_BYTES))))
}

/// Names a task, or one of the server's own chains, which start with `@` so that no user can choose them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId(SmolStr);

impl TaskId {
    pub const ADMIN: TaskId = TaskId(SmolStr::new_static("@admin"));

    /// These name no chain. They are the addresses of the commands that belong to none.
    pub const NODE: TaskId = TaskId(SmolStr::new_static("@node"));
    pub const CALLS: TaskId = TaskId(SmolStr::new_static("@calls"));

    /// The id of a new task.
    pub fn chosen(text: &str) -> Result<Self, Error> {
        check_name("task id", text, &['-', '.', ':']).map(Self)
    }

    /// The id of anything in the log.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::chosen(text.strip_prefix('@').unwrap_or(text)).map(|_| Self(text.into()))
    }

    /// That of a day's model calls outside tasks. They sort by day.
    pub fn calls(time: super::Time) -> Self {
        Self(smol_str::format_smolstr!("@calls-{}", time.date()))
    }

    /// An id that was checked before it was stored or signed.
    pub fn trusted(text: impl Into<SmolStr>) -> Self {
        Self(text.into())
    }

    pub fn is_task(&self) -> bool {
        !self.0.starts_with('@')
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A node of one task's tree, numbered in the order of opening.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FrameId(pub u32);

impl FrameId {
    pub const ROOT: FrameId = FrameId(0);
}

/// The fencing token.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId {
    pub task: TaskId,
    pub frame: FrameId,
    pub number: u32,
    /// The run of the node that assigned it. Numbers recur after a backup is restored, and runs never do.
    pub epoch: NodeId,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.task, self.frame.0, self.number)?;
        if self.epoch.is_none() { Ok(()) } else { write!(f, ".{:x}", self.epoch.0) }
    }
}

impl FromStr for AttemptId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (task, rest) = text.split_once('/')?;
            let (frame, rest) = rest.split_once('/')?;
            let (number, epoch) = rest.split_once('.').unwrap_or((rest, "0"));
            Some(Self {
                task: TaskId::chosen(task).ok()?,
                frame: FrameId(frame.parse().ok()?),
                number: number.parse().ok()?,
                epoch: NodeId(i64::from_str_radix(epoch, 16).ok()?),
            })
        };
        parse().ok_or_else(|| Code::InvalidArgument.error(format!("{:?} is not an attempt's id", shorten(text, 200))))
    }
}

/// One run of a node. A node that restarts, or loses its database for a moment, takes a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub i64);

impl NodeId {
    /// No run has the id zero. It is the epoch of the attempts that format 1 stored.
    pub fn is_none(&self) -> bool {
        self.0 == 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId(pub SmolStr);

/// Who has an attempt. The key is part of it, so that knowing a worker's id is not enough to pass for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeaseOwner {
    pub node: NodeId,
    pub key: Name,
    pub worker: Name,
}

impl LeaseOwner {
    pub fn same_worker(&self, other: &LeaseOwner) -> bool {
        self.key == other.key && self.worker == other.worker
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(ascii_case_insensitive)]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

impl Priority {
    pub const ALL: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

    /// Work is served in the order of its arrival plus this, so waiting raises it a level every ten seconds.
    pub fn handicap(self) -> std::time::Duration {
        std::time::Duration::from_secs(10 * self as u64)
    }

    pub fn is_normal(&self) -> bool {
        *self == Priority::Normal
    }
}

/// A layer of memory.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Layer {
    Working,
    Project,
    Knowledge,
    Conversation,
    Private,
}

impl Layer {
    pub const ALL: [Layer; 5] = [Layer::Working, Layer::Project, Layer::Knowledge, Layer::Conversation, Layer::Private];
    pub const NAMES: [&str; 5] = ["working", "project", "knowledge", "conversation", "private"];

    /// Whether any agent may write it, unless the plan lists who may.
    pub fn is_open_to_all(self) -> bool {
        matches!(self, Layer::Working | Layer::Conversation | Layer::Private)
    }
}

/// A key of memory may be any short line of text.
pub fn check_key(key: &str) -> Result<Name, Error> {
    check_line("memory key", key)
}

pub fn check_signal_name(name: &str) -> Result<Name, Error> {
    check_line("signal name", name)
}

fn check_line(what: &str, key: &str) -> Result<Name, Error> {
    const MAX_BYTES: usize = 256;
    if key.is_empty() || key.len() > MAX_BYTES || key.contains(char::is_control) {
        let message =
            format!("the {what} {:?} is not 1 to {MAX_BYTES} bytes without control characters", shorten(key, 60));
        return Err(Code::InvalidArgument.error(message));
    }
    Ok(key.into())
}
