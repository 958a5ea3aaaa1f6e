//! Writes that decide nothing and add no event. Each has a transaction of its own, between two of the node's.

use std::time::Duration;

use ripieno_core::{Error, Moment, NodeId, TaskId};
use ripieno_machine::rows::ApprovalRow;
use tokio::sync::oneshot::{self, Sender};

use super::{Engine, requests::Message, run::Run, unavailable};
use crate::store::{
    Driver, FileChange, IndexChange, Snapshot, Upload, Writer, announce_at,
    endings::{self, Ending},
};

const MAX_ANNOUNCEMENTS_PER_CLAIM: usize = 16;
const MAX_ENDINGS_PER_CLAIM: usize = 64;

/// Dropping a sender tells the caller that the node is unavailable.
pub enum Chore {
    /// These two are dropped if their run is over, as the store may have been restored since.
    Upload {
        run: NodeId,
        upload: Upload,
        done: Sender<()>,
    },
    Snapshot {
        run: NodeId,
        snapshot: Snapshot,
        done: Sender<()>,
    },
    Files {
        change: FileChange,
        /// Shares of the queue and of memory, which last until the commit even if the caller gives up.
        held: Box<dyn Send>,
        done: Sender<Result<(), Error>>,
    },
    /// A piece of the search index.
    Index(IndexChange, Sender<()>),
    /// Deletes some rows of erased and pruned chains, or of expired files. Answered with whether none is left.
    Sweep(Sender<bool>),
    /// Deletes some of the uploads of tasks that were never created. Answered likewise.
    SweepUploads(Sender<bool>),
    /// Answered with whether the store's files are rid of what was deleted.
    Scrub(Sender<bool>),
    /// Takes the approvals that are due to be announced, and keeps other nodes off them for this long.
    ClaimAnnouncements(Duration, Sender<Vec<ApprovalRow>>),
    /// When the approval at a position is to be announced again. `None` is never.
    Announced {
        position: i64,
        again: Option<Duration>,
        done: Sender<()>,
    },
    /// These two are the same for the ends of tasks.
    ClaimEndings(Duration, Sender<Vec<Ending>>),
    EndingsAnnounced(Vec<(i64, Option<Duration>)>, Sender<()>),
}

impl Engine {
    pub async fn claim_endings(&self, lease: Duration) -> Result<Vec<Ending>, Error> {
        self.chore(|done| Chore::ClaimEndings(lease, done)).await
    }

    /// By position, how long until each is to be announced again. `None` is never.
    pub async fn endings_announced(&self, again: Vec<(i64, Option<Duration>)>) -> Result<(), Error> {
        self.chore(|done| Chore::EndingsAnnounced(again, done)).await
    }

    pub(super) async fn chore<T>(&self, chore: impl FnOnce(Sender<T>) -> Chore) -> Result<T, Error> {
        let (done, answer) = oneshot::channel();
        _ = self.messages.send(Message::Chore(chore(done)));
        answer.await.map_err(|_| unavailable())
    }
}

impl Chore {
    /// The writer holds the lock, and this ends its transaction. `is_submitting` tells the tasks that this node may
    /// yet create.
    pub async fn run(
        self,
        writer: &mut dyn Writer,
        (run, now): (&Run, Moment),
        is_submitting: impl Fn(&TaskId) -> bool,
    ) -> Result<(), Error> {
        let db: &dyn Driver = writer;
        match self {
            Chore::Upload { run: from, .. } | Chore::Snapshot { run: from, .. } if from != run.id => {
                writer.commit(Vec::new()).await?
            }
            Chore::Upload { upload, done, .. } => {
                let ids: Vec<_> = upload.chunks.iter().map(|chunk| chunk.id).collect();
                let queries = db.upload(run.id, upload).await?;
                writer.commit(queries).await?;
                run.encoder.stored(ids);
                _ = done.send(());
            }
            Chore::Snapshot { snapshot, done, .. } => _ = done.send(writer.commit(vec![snapshot.put()]).await?),
            Chore::Files { change, held: _held, done } => {
                let (queries, answer) = match db.change_files(change, &run.engine.limits, now.steady()).await? {
                    Ok(queries) => (queries, Ok(())),
                    Err(refusal) => (Vec::new(), Err(refusal)),
                };
                writer.commit(queries).await?;
                _ = done.send(answer);
            }
            Chore::Index(change, done) => {
                let queries = db.change_index(change).await?;
                _ = done.send(writer.commit(queries).await?);
            }
            Chore::Sweep(done) => {
                // Files go first, as the last sweep of the other rows marks their chains as done.
                let files = db.sweep_files(now.steady()).await?;
                if !files.is_empty() {
                    writer.commit(files).await?;
                    _ = done.send(false);
                    return Ok(());
                }
                let leftovers = db.leftovers().await?;
                let is_all = leftovers.is_all;
                writer.commit(leftovers.delete()).await?;
                _ = done.send(is_all);
            }
            Chore::SweepUploads(done) => {
                let nodes = db.nodes().await?;
                let is_over = |task: &TaskId, node: NodeId| {
                    if node == run.id { !is_submitting(task) } else { nodes.get(&node).is_none_or(|beat| *beat < 0) }
                };
                let queries = db.abandoned_upload(is_over).await?;
                let is_all = queries.is_empty();
                if !is_all {
                    run.encoder.forget();
                }
                writer.commit(queries).await?;
                _ = done.send(is_all);
            }
            Chore::Scrub(done) => {
                writer.commit(Vec::new()).await?;
                _ = done.send(writer.scrub().await?);
            }
            Chore::ClaimAnnouncements(lease, done) => {
                let due = db.unannounced(now.steady(), MAX_ANNOUNCEMENTS_PER_CLAIM).await?;
                let times = due.iter().map(|row| (row.position, Some(now.steady() + lease)));
                let queries = Vec::from_iter((!due.is_empty()).then(|| announce_at(times)));
                writer.commit(queries).await?;
                _ = done.send(due);
            }
            Chore::ClaimEndings(lease, done) => {
                let due = db.due_endings(now.steady(), MAX_ENDINGS_PER_CLAIM).await?;
                let times = Vec::from_iter(due.iter().map(|ending| (ending.position, Some(now.steady() + lease))));
                writer.commit(endings::reschedule(&times)).await?;
                _ = done.send(due);
            }
            Chore::EndingsAnnounced(again, done) => {
                let times = again.into_iter().map(|(position, delay)| (position, delay.map(|it| now.steady() + it)));
                writer.commit(endings::reschedule(&Vec::from_iter(times))).await?;
                _ = done.send(());
            }
            Chore::Announced { position, again, done } => {
                writer.commit(vec![announce_at([(position, again.map(|delay| now.steady() + delay))])]).await?;
                _ = done.send(());
            }
        }
        Ok(())
    }
}
