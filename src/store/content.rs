//! Writing and reading the content of payloads, in the forms of `encoding`.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use ripieno_core::{Code, Digest, Error, Json, NodeId, Payload, TaskId};

use super::{
    Driver,
    driver::{Query, Row},
    encoding::{self, Chunk, ChunkId, Encoded, MAX_CHUNK_BYTES, MAX_PLAIN_BYTES, MIN_CHUNK_BYTES, Stored},
};

/// They stand for up to about 2 GB of text. One that is forgotten is only compressed and offered to the store again.
const KNOWN_CHUNKS: usize = 1 << 18;
const PREPARED_BYTES: u64 = 32 << 20;
const CHUNKS_PER_QUERY: usize = 256;
const CHUNKS_PER_DELETE: usize = 1024;

type Key = (TaskId, Digest);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Encoded> for BySize {
    fn weight(&self, _: &Key, encoded: &Encoded) -> u64 {
        (200 + encoded.body.len() + encoded.chunks.iter().map(|chunk| 100 + chunk.body.len()).sum::<usize>()) as u64
    }
}

/// Encodes content for one run of a node, which is as long as it can be sure of what the store has.
pub struct Encoder {
    known: Cache<ChunkId, ()>,
    /// By the hash of the text.
    prepared: Cache<Key, Encoded, BySize>,
}

impl Default for Encoder {
    fn default() -> Self {
        let options = quick_cache::OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1024)
            .weight_capacity(PREPARED_BYTES)
            .build();
        let options = options.expect("the options are constant");
        Self {
            known: Cache::new(KNOWN_CHUNKS),
            prepared: Cache::with_options(options, BySize, Default::default(), Default::default()),
        }
    }
}

impl Encoder {
    pub fn encode(&self, chain: &TaskId, json: &Json) -> Encoded {
        if json.size() <= MAX_PLAIN_BYTES {
            return Encoded { body: Bytes::from_owner(json.clone()), chunks: Vec::new() };
        }
        match self.prepared.remove(&(chain.clone(), Digest(*json.hash()))) {
            Some((_, encoded)) => encoded,
            None => encoding::encode(chain, json.text().as_bytes(), |id| self.known.get(id).is_some()),
        }
    }

    /// Spares the batch that will write this content the work of encoding it.
    pub fn remember(&self, chain: &TaskId, json: &Json, encoded: Encoded) {
        if json.size() > MAX_PLAIN_BYTES {
            self.prepared.insert((chain.clone(), Digest(*json.hash())), encoded);
        }
    }

    /// For chunks whose commit has succeeded.
    pub fn stored(&self, ids: impl IntoIterator<Item = ChunkId>) {
        ids.into_iter().for_each(|id| self.known.insert(id, ()));
    }

    /// For when chunks of a chain that may yet be written have been deleted.
    pub fn forget(&self) {
        self.known.clear();
        self.prepared.clear();
    }

    /// The queries that store these payloads, and the chunks that are new with them.
    pub(super) fn queries(&self, payloads: &HashMap<Key, Json>) -> ([Query; 2], HashSet<ChunkId>) {
        let (mut rows, mut chunks, mut new) = (Vec::new(), Vec::new(), HashSet::new());
        for ((chain, digest), json) in payloads {
            let encoded = self.encode(chain, json);
            chunks.extend(encoded.chunks.into_iter().filter(|chunk| new.insert(chunk.id)).map(|chunk| (chain, chunk)));
            rows.push([chain.into(), (*digest).into(), encoded.body.into()]);
        }
        ([Query::many("INSERT INTO payloads {rows} ON CONFLICT DO NOTHING", rows), put_chunks(chunks)], new)
    }
}

fn put_chunks<'a>(chunks: impl IntoIterator<Item = (&'a TaskId, Chunk)>) -> Query {
    let rows = chunks.into_iter().map(|(chain, Chunk { id, body })| [chain.into(), id.to_vec().into(), body.into()]);
    Query::many("INSERT INTO chunks {rows} ON CONFLICT DO NOTHING", rows)
}

/// Chunks that are stored ahead of the batch that names them.
pub struct Upload {
    pub chain: TaskId,
    /// The task has no row yet, and may never get one.
    pub is_new: bool,
    pub chunks: Vec<Chunk>,
}

/// A text that is being put together from its chunks.
struct Assembly {
    key: Key,
    depth: u8,
    /// Those that have yet to be read.
    ids: Vec<ChunkId>,
    /// `None` once a chunk has turned out to be missing or damaged.
    content: Option<Vec<u8>>,
}

impl Assembly {
    fn new(key: Key, depth: u8, ids: Vec<ChunkId>) -> Self {
        Self { key, depth, ids, content: Some(Vec::new()) }
    }

    /// The ones to read next for the text's first `bytes`. If they turn out small, more are needed.
    fn next_ids(&mut self, bytes: usize) -> impl Iterator<Item = ChunkId> {
        let missing = bytes - self.content.as_ref().map_or(0, Vec::len);
        let count = if self.depth > 0 { encoding::most_chunks(bytes) } else { missing.div_ceil(MIN_CHUNK_BYTES) };
        self.ids.drain(..count.min(self.ids.len()))
    }
}

/// Decoding this much would hold up other requests.
pub(super) async fn decode_elsewhere<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    if bytes < 8 * MAX_CHUNK_BYTES {
        return Ok(work());
    }
    tokio::task::spawn_blocking(work).await.map_err(|error| Code::Internal.error(error.to_string()))
}

impl dyn Driver + '_ {
    /// Under the lock. A chain that has been erased or pruned takes nothing more.
    pub async fn upload(&self, node: NodeId, upload: Upload) -> Result<Vec<Query>, Error> {
        let Upload { chain, is_new, chunks } = upload;
        if self.is_removed(&chain).await? {
            return Ok(Vec::new());
        }
        let sql = "INSERT INTO uploads VALUES ($1, $2) ON CONFLICT DO NOTHING";
        let note = is_new.then(|| Query::one(sql, [(&chain).into(), node.0.into()]));
        Ok(note.into_iter().chain([put_chunks(chunks.into_iter().map(|chunk| (&chain, chunk)))]).collect())
    }

    pub async fn has_uploads(&self) -> Result<bool, Error> {
        Ok(!self.query(Query::one("SELECT chain FROM uploads LIMIT 1", [])).await?.is_empty())
    }

    /// Under the lock: the queries that delete some of what was uploaded for a task that nobody is going to create.
    /// `is_over` says whether a node has given up an upload.
    pub async fn abandoned_upload(&self, is_over: impl Fn(&TaskId, NodeId) -> bool) -> Result<Vec<Query>, Error> {
        let sql = "DELETE FROM uploads WHERE EXISTS (SELECT 1 FROM tasks WHERE id = uploads.chain)";
        self.query(Query::one(sql, [])).await?;
        let read = |row: &mut Row| Ok((row.task_id()?, NodeId(row.int()?)));
        let uploads: Vec<_> = self.rows(Query::one("SELECT chain, node FROM uploads", []), read).await?;
        let is_abandoned =
            |chain: &&TaskId| uploads.iter().all(|(other, node)| other != *chain || is_over(other, *node));
        let Some(chain) = uploads.iter().map(|(chain, _)| chain).find(is_abandoned) else { return Ok(Vec::new()) };
        let chunks = "DELETE FROM chunks WHERE chain = $1 AND id IN (SELECT id FROM chunks WHERE chain = $1 LIMIT $2)";
        let note = "DELETE FROM uploads WHERE chain = $1 AND NOT EXISTS (SELECT 1 FROM chunks WHERE chain = $1)";
        Ok(vec![Query::one(chunks, [chain.into(), CHUNKS_PER_DELETE.into()]), Query::one(note, [chain.into()])])
    }

    /// The first `bytes` of each payload that the store has. One that is damaged is left out, as if it were missing.
    pub async fn payload_starts(&self, keys: &HashSet<Key>, bytes: usize) -> Result<HashMap<Key, Bytes>, Error> {
        let sql = "WITH k (chain, digest, bytes) AS ({rows}) SELECT p.chain, p.digest, substr(p.body, 1, CAST(k.bytes AS INTEGER)) \
                   FROM k CROSS JOIN payloads p WHERE p.chain = k.chain AND p.digest = k.digest";
        // Only a plain text can be cut, and only a plain text is longer than this.
        let most = bytes.clamp(MAX_CHUNK_BYTES / 2, i32::MAX as usize - 1);
        let rows = keys.iter().map(|(chain, digest)| [chain.into(), (*digest).into(), most.into()]);
        let read = |row: &mut Row| Ok(((row.task_id()?, row.digest()?), encoding::decode(row.bytes()?)));
        let (mut texts, mut assemblies) = (HashMap::new(), Vec::new());
        for (key, stored) in self.rows::<_, Vec<_>>(Query::many(sql, rows), read).await? {
            match stored {
                Some(Stored::Text(text)) => _ = texts.insert(key, text),
                Some(Stored::Chunked { depth, ids }) => assemblies.push(Assembly::new(key, depth, ids)),
                None => {}
            }
        }
        while !assemblies.is_empty() {
            for Assembly { key, depth, ids, content } in
                self.read_chunks(std::mem::take(&mut assemblies), bytes).await?
            {
                match (content, depth.checked_sub(1)) {
                    (Some(list), Some(depth)) => {
                        assemblies.push(Assembly::new(key, depth, encoding::ids(&list).collect()))
                    }
                    (Some(start), None) if start.len() < bytes && !ids.is_empty() => {
                        assemblies.push(Assembly { key, depth, ids, content: Some(start) })
                    }
                    (Some(text), None) => _ = texts.insert(key, Vec::into_boxed_slice(text).into()),
                    (None, _) => {}
                }
            }
        }
        texts.values_mut().filter(|text| text.len() > bytes).for_each(|text| *text = text[..bytes].to_vec().into());
        Ok(texts)
    }

    /// Adds to each the content of its next ids.
    async fn read_chunks(&self, mut assemblies: Vec<Assembly>, bytes: usize) -> Result<Vec<Assembly>, Error> {
        let sql = "WITH k (chain, id) AS ({rows}) SELECT c.id, c.body FROM k CROSS JOIN chunks c \
                   WHERE c.chain = k.chain AND c.id = k.id";
        let mut wanted: Vec<(usize, ChunkId)> = Vec::new();
        for (place, assembly) in assemblies.iter_mut().enumerate() {
            wanted.extend(assembly.next_ids(bytes).map(|id| (place, id)));
        }
        for page in wanted.chunks(CHUNKS_PER_QUERY).map(<[_]>::to_vec) {
            let distinct: HashMap<ChunkId, usize> = page.iter().map(|&(place, id)| (id, place)).collect();
            let rows = distinct.iter().map(|(id, &place)| [(&assemblies[place].key.0).into(), id.to_vec().into()]);
            let bodies: HashMap<Bytes, Bytes> =
                self.rows(Query::many(sql, rows), |row| Ok((row.bytes()?, row.bytes()?))).await?;
            let append = move || {
                for (place, id) in page {
                    let content = &mut assemblies[place].content;
                    match (content.as_mut(), bodies.get(&id[..]).and_then(|body| encoding::decompress(body))) {
                        (Some(content), Some(chunk)) => content.extend_from_slice(&chunk),
                        _ => *content = None,
                    }
                }
                assemblies
            };
            assemblies = decode_elsewhere(distinct.len() * MIN_CHUNK_BYTES, append).await?;
        }
        Ok(assemblies)
    }

    /// What the store lacks is left out.
    pub async fn contents(&self, keys: &HashSet<Key>) -> Result<HashMap<Key, Json>, Error> {
        let texts = self.payload_starts(keys, usize::MAX).await?;
        let parse = |(key, text): (Key, Bytes)| Some((key, Json::parse(String::from_utf8(text.into()).ok()?).ok()?));
        decode_elsewhere(texts.values().map(Bytes::len).sum(), move || texts.into_iter().filter_map(parse).collect())
            .await
    }

    /// Has each payload carry its content, unless the store does not have it.
    pub async fn fetch(&self, mut payloads: Vec<(&TaskId, &mut Payload)>) -> Result<(), Error> {
        payloads.iter_mut().for_each(|(_, payload)| payload.pin());
        payloads.retain(|(_, payload)| payload.body.is_none() && !payload.withheld);
        let keys = payloads.iter().map(|(chain, payload)| ((*chain).clone(), payload.digest)).collect();
        let bodies = self.contents(&keys).await?;
        for (chain, payload) in payloads {
            payload.body = bodies.get(&(chain.clone(), payload.digest)).cloned();
        }
        Ok(())
    }

    pub async fn payload(&self, chain: &TaskId, digest: Digest) -> Result<Option<Json>, Error> {
        Ok(self.contents(&[(chain.clone(), digest)].into()).await?.into_values().next())
    }
}
