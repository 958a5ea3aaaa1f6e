//! The log as evidence: exports, verification and checkpoints.

use futures_util::Stream;
use ripieno_core::{Code, Error, Name, TaskId};
use ripieno_machine::log::{Checkpoint, Findings, Line, Selection, Verifier};
use ripieno_machine::node::{Admin, Checkpointed};

use super::scan::{Piece, Scan};
use crate::runtime::Engine;

const CHAINS_PER_QUERY: usize = 1024;

impl Engine {
    pub async fn export(&self, selection: Selection) -> Result<impl Stream<Item = Result<Line, Error>> + use<>, Error> {
        let mut scan = Scan::begin(self.store.clone(), selection).await?;
        Ok(async_stream::try_stream! {
            while let Some(pieces) = scan.next().await? {
                for piece in pieces {
                    if let Piece::Line(line) = piece {
                        yield *line;
                    }
                }
            }
        })
    }

    pub async fn verify(&self, chain: Option<TaskId>, checkpoint: Option<&Checkpoint>) -> Result<Findings, Error> {
        if chain.is_some() && checkpoint.is_some() {
            return Err(
                Code::InvalidArgument.error("a checkpoint covers the whole log, so it cannot be given with a task")
            );
        }
        self.examine(chain, checkpoint, None).await
    }

    /// There is no checkpoint of a log that does not verify.
    pub async fn checkpoint(
        &self,
        previous: Option<&Checkpoint>,
        actor: Name,
    ) -> Result<(Findings, Option<Checkpoint>), Error> {
        let Checkpointed { position, time } = self.perform(&actor, Admin::Checkpoint).await?;
        let findings = self.examine(None, previous, Some(position)).await?;
        let digest = findings.digest.filter(|_| findings.flaws.is_empty());
        Ok((findings, digest.map(|digest| Checkpoint { store: self.identity.name.clone(), position, time, digest })))
    }

    async fn examine(
        &self,
        task_id: Option<TaskId>,
        old: Option<&Checkpoint>,
        new_at: Option<i64>,
    ) -> Result<Findings, Error> {
        let selection = Selection { task_id, ..Selection::default() };
        let mut scan = Scan::begin(self.store.clone(), selection.clone()).await?;
        let mut verifier = Verifier::new(selection.clone(), old).live(scan.end, new_at);
        if let Some(old) = old.filter(|old| old.store != self.identity.name) {
            verifier.report(
                None,
                0,
                format!("the checkpoint is of the store {}, and this is {}", old.store, self.identity.name),
            );
        }
        let mut erased = Vec::new();
        while let Some(pieces) = scan.next().await? {
            for piece in pieces {
                match piece {
                    Piece::Line(line) => verifier.check(&line),
                    Piece::End(id, stored) => {
                        verifier.close(&id, &stored.head, stored.summary.as_ref());
                        erased.extend(stored.head.is_erased().then_some(id));
                    }
                }
            }
        }
        // Readers would be shown these rows, and no hash vouches for them.
        for ids in erased.chunks(CHAINS_PER_QUERY) {
            for id in self.store.unswept(ids).await? {
                verifier.report(Some(&id), 0, "it was erased, yet the store has payloads for it".into());
            }
        }
        if selection.is_whole() {
            for id in self.store.stray_tasks().await? {
                verifier.report(Some(&id), 1, "the store has a record of the task, and the log does not".into());
            }
        }
        Ok(verifier.finish(Some(scan.end)))
    }
}
