//! Reading the log with its payloads, a page at a time, for export and for verification.

use std::collections::{HashMap, HashSet};

use futures_util::{Stream, TryStreamExt};

use crate::{
    engine::Engine,
    journal::{Findings, Head, Line, Verifier},
    types::{Code, Digest, Fault, TaskId},
};

const PAGE: usize = 512;
const PAGE_BYTES: usize = 16 << 20;

/// A chain that has begun and not yet reached its head.
struct Open {
    head: Option<Head>,
    seen: HashSet<Digest>,
}

pub enum Piece {
    Line(Line),
    /// A chain should have got this far by now.
    Head(TaskId, Head),
}

impl Engine {
    async fn scan(
        &self,
        chain: Option<TaskId>,
    ) -> Result<(i64, impl Stream<Item = Result<Piece, Fault>> + use<>), Fault> {
        let mut open: HashMap<TaskId, Open> = HashMap::new();
        // A chain's head is read after this, so one that ends at or before it is complete in the scan.
        let end = self.store.position().await?;
        if let Some(id) = &chain {
            let head = self.store.heads(std::slice::from_ref(id)).await?.remove(id);
            let head = head.ok_or_else(|| Code::NotFound.because(format!("there is no task {id}")))?;
            open.insert(id.clone(), Open { head: Some(head), seen: HashSet::new() });
        }
        let store = self.store.clone();
        let pieces = async_stream::try_stream! {
            let mut position = 0;
            loop {
                let mut records = store.events(chain.as_ref(), position, PAGE).await?;
                records.retain(|record| record.position <= end);
                if records.is_empty() {
                    break;
                }
                let new: HashSet<TaskId> = records.iter().map(|record| &record.chain).filter(|id| !open.contains_key(id)).cloned().collect();
                let mut heads = store.heads(&new.iter().cloned().collect::<Vec<_>>()).await?;
                open.extend(new.into_iter().map(|id| (id.clone(), Open { head: heads.remove(&id), seen: HashSet::new() })));

                let (mut page, mut keys, mut bytes) = (Vec::new(), HashSet::new(), 0);
                for record in records {
                    let Some(chain) = open.get_mut(&record.chain).filter(|_| bytes < PAGE_BYTES) else { break };
                    let is_first = chain.seen.insert(Digest::default());
                    // An event that cannot be read still goes out, for the verifier to name.
                    let payloads = record.event().map(|mut event| event.payloads().into_iter().map(|payload| payload.clone()).collect()).unwrap_or(Vec::new());
                    let fresh: Vec<_> = payloads.into_iter().filter(|payload| !payload.withheld && chain.seen.insert(payload.digest)).collect();
                    bytes += fresh.iter().map(|payload| payload.size).sum::<usize>();
                    keys.extend(fresh.iter().map(|payload| (record.chain.clone(), payload.digest)));
                    let salt = chain.head.as_ref().filter(|_| is_first).map(|head| head.salt);
                    page.push((record, salt, fresh));
                }
                let mut bodies = store.payload_starts(&keys, usize::MAX).await?;
                for (record, salt, fresh) in page {
                    let id = record.chain.clone();
                    position = record.position;
                    let body = |digest| Some((digest, String::from_utf8_lossy(&bodies.remove(&(id.clone(), digest))?).into_owned()));
                    let payloads = fresh.into_iter().map(|payload| payload.digest).filter_map(body).collect();
                    yield Piece::Line(Line { record, salt, payloads });
                    if open.get(&id).and_then(|chain| chain.head.as_ref()).is_some_and(|head| head.position == position)
                        && let Some(head) = open.remove(&id).and_then(|chain| chain.head)
                    {
                        yield Piece::Head(id, head);
                    }
                }
            }
            for (id, head) in open.into_iter().filter_map(|(id, chain)| Some((id, chain.head?))).filter(|(_, head)| head.position <= end) {
                yield Piece::Head(id, head);
            }
        };
        Ok((end, pieces))
    }

    pub async fn export(
        &self,
        chain: Option<TaskId>,
    ) -> Result<impl Stream<Item = Result<Line, Fault>> + use<>, Fault> {
        let (_, pieces) = self.scan(chain).await?;
        Ok(pieces.try_filter_map(async |piece| Ok(if let Piece::Line(line) = piece { Some(line) } else { None })))
    }

    pub async fn verify(&self, chain: Option<TaskId>) -> Result<Findings, Fault> {
        let mut verifier = Verifier::new(chain.is_none());
        let (end, pieces) = self.scan(chain).await?;
        let mut pieces = std::pin::pin!(pieces);
        while let Some(piece) = pieces.try_next().await? {
            match piece {
                Piece::Line(line) => verifier.check(&line),
                Piece::Head(id, head) => verifier.close(&id, &head),
            }
        }
        Ok(verifier.finish(end))
    }
}
