//! Costly work that the node has sent away from the writer: decisions, storing their content, and snapshots.

use std::{sync::Arc, thread::available_parallelism, time::Duration};

use ripieno_core::{Error, Json, TaskId};
use ripieno_machine::node::{Evaluated, Evaluation, Input, Loaded, LoadedTask};
use tokio::sync::Semaphore;

use super::{chores::Chore, offload, run::Run};
use crate::store::{Encoded, Snapshot, Upload};

/// The writer encodes less than this itself.
const MIN_UPLOAD_BYTES: usize = 128 << 10;
/// Nothing else is committed during an upload.
const MAX_UPLOAD_BYTES: usize = 1 << 20;
const MIN_COLLECT_BYTES: usize = 4 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(200);

/// Each turn may hold a large value or two, so their number bounds memory as well.
pub struct Pool {
    evaluations: Semaphore,
    pub long_loads: Semaphore,
    pub short_loads: Semaphore,
}

impl Default for Pool {
    fn default() -> Self {
        let cores = available_parallelism().map_or(2, usize::from);
        let (long_loads, short_loads) = (Semaphore::new(2), Semaphore::new(4));
        Self { evaluations: Semaphore::new(cores.clamp(2, 4)), long_loads, short_loads }
    }
}

impl Run {
    pub(super) async fn evaluate(self: Arc<Self>, evaluation: Box<Evaluation>) {
        let turns = &self.engine.pool.evaluations;
        let _turn = match turns.try_acquire() {
            Ok(turn) => Ok(turn),
            Err(_) => {
                evaluation.release_content();
                turns.acquire().await
            }
        };
        let run = move || {
            let evaluated = evaluation.run();
            // The allocator would keep the large values of the last turns for a while, which doubles the peak.
            if evaluated.content().iter().map(|(_, json)| json.size()).sum::<usize>() >= MIN_COLLECT_BYTES {
                mimalloc::collect(true);
            }
            Ok(evaluated)
        };
        let Ok(evaluated) = offload(usize::MAX, run).await else { return };
        if evaluated.has_failed() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
        // If it fails, the batch writes what is left, or this run is over.
        _ = self.upload(&evaluated).await;
        self.hand_back(Input::Evaluated(evaluated));
    }

    /// Stores the chunks of a decision's content in small commits, and leaves only their lists for its batch.
    async fn upload(self: &Arc<Self>, evaluated: &Evaluated) -> Result<(), Error> {
        let (chain, is_new) = (evaluated.id(), evaluated.is_new());
        let content: Vec<Json> = evaluated.content().into_iter().map(|(_, json)| json).collect();
        if content.iter().map(Json::size).sum::<usize>() < MIN_UPLOAD_BYTES {
            return Ok(());
        }
        for json in content {
            let mut encoded = self.encode(chain, &json).await?;
            while json.size() >= MIN_UPLOAD_BYTES && !encoded.chunks.is_empty() {
                let (mut chunks, mut bytes) = (Vec::new(), 0);
                while let Some(chunk) = encoded.chunks.pop_if(|_| bytes < MAX_UPLOAD_BYTES) {
                    bytes += chunk.body.len();
                    chunks.push(chunk);
                }
                let upload = Upload { chain: chain.clone(), is_new, chunks };
                self.engine.chore(|done| Chore::Upload { run: self.id, upload, done }).await?;
            }
            self.encoder.remember(chain, &json, encoded);
        }
        Ok(())
    }

    async fn encode(&self, chain: &TaskId, json: &Json) -> Result<Encoded, Error> {
        let (encoder, chain, json) = (self.encoder.clone(), chain.clone(), json.clone());
        offload(json.size(), move || Ok(encoder.encode(&chain, &json))).await
    }

    pub(super) async fn save_snapshot(self: Arc<Self>, mut loaded: Box<LoadedTask>) {
        let turn = self.engine.pool.long_loads.acquire().await;
        loaded.snapshot = loaded.task.sequence;
        let make = move || Ok((Snapshot::of(&loaded.task, loaded.head.position), loaded));
        let Ok((snapshot, loaded)) = offload(usize::MAX, make).await else { return };
        self.hand_back(Input::Loaded(Loaded { id: loaded.task.id.clone(), result: Ok(loaded) }));
        match snapshot {
            Ok(snapshot) => _ = self.engine.chore(|done| Chore::Snapshot { run: self.id, snapshot, done }).await,
            Err(error) => tracing::error!("{error}"),
        }
        drop(turn);
    }
}
