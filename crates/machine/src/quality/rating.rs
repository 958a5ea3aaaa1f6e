//! What people think of a task's result.

use ripieno_core::{Code, Error, Json, object};

/// With its score it still fits an event's `detail_json`.
const MAX_COMMENT_BYTES: usize = 4000;

/// From 1 to 5.
#[derive(Clone, Copy)]
pub struct Rating(u8);

impl Rating {
    pub const EVENT: &str = "task.rated";

    fn new(score: i64) -> Option<Self> {
        (1..=5).contains(&score).then_some(Self(score as u8))
    }

    /// The detail of its event.
    pub fn detail(score: u32, comment: &str) -> Result<Json, Error> {
        Self::new(score.into())
            .ok_or_else(|| Code::InvalidArgument.error(format!("a score is from 1 to 5, not {score}")))?;
        let comment = Json::of(comment);
        if comment.size() > MAX_COMMENT_BYTES {
            let message =
                format!("the comment is {} bytes as JSON, over the limit of {MAX_COMMENT_BYTES}", comment.size());
            return Err(Code::LimitExceeded.error(message));
        }
        Ok(object! {"score": score, "comment": comment})
    }

    pub(super) fn read(detail: &Json) -> Option<Self> {
        Self::new(detail.get("score")?.as_i64()?)
    }
}

/// How many gave each score.
#[derive(Clone, Copy, Default)]
pub struct Ratings(pub [i64; 5]);

impl Ratings {
    pub(super) fn add(&mut self, ratings: &[Rating]) {
        ratings.iter().for_each(|rating| self.0[usize::from(rating.0) - 1] += 1);
    }

    pub fn count(self) -> i64 {
        self.0.iter().sum()
    }

    pub fn mean(self) -> Option<f64> {
        super::tally::ratio(self.0.iter().zip(1..).map(|(count, score)| count * score).sum(), self.count())
    }
}
