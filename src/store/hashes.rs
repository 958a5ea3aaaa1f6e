//! The hash that the log has at a position, against which cursors are checked.

use ripieno_core::{Digest, Error};
use ripieno_machine::{log::Pruning, task::EventData};

use super::{
    Driver,
    driver::{Query, Row},
};

impl dyn Driver + '_ {
    /// `None` if there is no such event, or it was pruned and its tombstone does not tell.
    pub async fn hash_at(&self, position: i64) -> Result<Option<Digest>, Error> {
        let query = Query::one("SELECT hash FROM events WHERE position = $1", [position.into()]);
        let mut kept: Vec<Digest> = self.rows(query, Row::digest).await?;
        if position == 0 || !kept.is_empty() {
            return Ok(kept.pop());
        }
        // A watcher that had read all of a pruned task has missed nothing, and holds the cursor of its last event.
        let query = Query::one("SELECT position FROM removals WHERE pruned_to = $1", [position.into()]);
        let Some(act) = self.rows::<_, Vec<i64>>(query, Row::int).await?.pop() else { return Ok(None) };
        let Some(record) = self.events(None, act - 1, 1).await?.pop() else { return Ok(None) };
        let EventData::Noted(detail) = record.event()?.data else { return Ok(None) };
        let detail = self.payload(&record.chain, detail.digest).await?;
        let pruning = detail.and_then(|detail| serde_json::from_str::<Pruning>(detail.text()).ok());
        let mut points = pruning.into_iter().flat_map(|pruning| pruning.tasks).flat_map(|tombstone| tombstone.points);
        Ok(points.find(|point| point.position == position).map(|point| point.hash))
    }
}
