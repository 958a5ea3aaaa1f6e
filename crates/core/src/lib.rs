//! Ids, amounts, users' JSON, limits and errors, which every other crate uses.

mod amount;
mod contents;
mod doubles;
mod error;
mod file;
mod ids;
mod json;
mod limits;
mod payload;
mod text;
mod time;
mod trace;

pub use amount::{Amount, Limit, NanoUsd, Unit};
pub use contents::{ContentSource, ContentUsage, Contents, catch};
pub use doubles::whole_numbers;
pub use error::{Code, Error};
pub use file::{File, FileId, FileLabel};
pub use ids::{
    AttemptId, CallId, FrameId, Layer, LeaseOwner, Name, NodeId, Priority, TaskId, check_key, check_name,
    check_signal_name,
};
pub use json::{Json, JsonBuilder, Shape};
pub use limits::Limits;
pub use payload::{Digest, Payload, Salt};
pub use text::{fits, nearest, shorten};
pub use time::{Moment, Time, parse_duration, parse_expiry};
pub use trace::TraceParent;

/// The configuration of property tests, which try the same cases on every run.
#[macro_export]
macro_rules! seeded {
    () => {
        proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(7717),
            failure_persistence: None,
            ..Default::default()
        }
    };
}
