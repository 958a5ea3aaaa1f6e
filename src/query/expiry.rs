//! Tells a watcher that events which it has yet to read were pruned, so that it never misses any in silence.

use ripieno_core::{Code, Error, TaskId};
use ripieno_machine::log::Record;

use crate::store::Driver;

pub struct Expiry {
    chain: Option<TaskId>,
    /// What was pruned before the watch began is no loss to one that asked for all that is kept.
    horizon: i64,
    /// In one chain: that of the last event read.
    sequence: Option<u64>,
}

pub fn expired() -> Error {
    Code::CursorExpired.error("the cursor has expired, as events after it were pruned; watch again without one")
}

impl Expiry {
    /// `position` is 0 for the start of the log.
    pub async fn begin(store: &dyn Driver, chain: Option<TaskId>, position: i64) -> Result<Self, Error> {
        let horizon = if chain.is_none() { store.horizon().await? } else { 0 };
        if (1..horizon).contains(&position) {
            return Err(expired());
        }
        let expiry = Self { chain, horizon, sequence: None };
        // A task has been looked up already.
        if expiry.chain.as_ref().is_some_and(|chain| !chain.is_task()) {
            expiry.require_kept(store, position).await?;
        }
        Ok(expiry)
    }

    /// For the records that came after `position`. It asks the store only if they have a gap, or if `is_in_doubt`.
    pub async fn check(
        &mut self,
        store: &dyn Driver,
        position: i64,
        records: &[Record],
        is_in_doubt: bool,
    ) -> Result<(), Error> {
        let count = records.len() as u64;
        let has_gap = records.first().zip(records.last()).is_some_and(|(first, last)| match self.chain {
            None => last.position != position + count as i64,
            Some(_) => {
                let before = self.sequence.replace(last.sequence);
                last.sequence
                    != before.unwrap_or(if position == 0 { 0 } else { first.sequence.saturating_sub(1) }) + count
            }
        });
        if has_gap || is_in_doubt { self.require_kept(store, position).await } else { Ok(()) }
    }

    async fn require_kept(&self, store: &dyn Driver, position: i64) -> Result<(), Error> {
        match &self.chain {
            Some(chain) if !store.pruned(self.chain.as_slice()).await?.is_empty() => Err(Error::pruned(chain)),
            None if store.horizon().await? > self.horizon.max(position) => Err(expired()),
            _ => Ok(()),
        }
    }
}
