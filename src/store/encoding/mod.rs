//! How a payload's text is stored. Its first byte tells the three forms apart, and no JSON text starts with a tag.
//!
//! - A short text is stored as it is, and so was every text of format 1.
//! - [`COMPRESSED`], then the text in zstd.
//! - [`CHUNKED`], a depth, then the ids of chunks. Chunks are cut where their content says, so texts that share a long
//!   stretch share its chunks. At depth 0 the chunks are the text; above it they are lists of ids one level down.

pub mod event;

use std::{cell::RefCell, collections::HashSet};

use bytes::Bytes;
use fastcdc::v2020::FastCDC;
use ripieno_core::{Digest, TaskId};

const COMPRESSED: u8 = 1;
const CHUNKED: u8 = 2;

/// Compressing less saves little.
pub const MAX_PLAIN_BYTES: usize = 1024;
/// A JSON string of this size, such as a message or a passage, is cut out, so that all texts which have it share it.
const LONG_STRING_BYTES: usize = 1024;
/// A larger text would become very many small chunks. So strings are cut out of only its first and last chunk, where a
/// text that grows changes.
const MAX_STRINGS_CUT_BYTES: usize = 256 << 10;
/// A chunk is smaller only where the text ends, or a long string begins or ends.
pub const MIN_CHUNK_BYTES: usize = 4 << 10;
const AVERAGE_CHUNK_BYTES: usize = 8 << 10;
pub const MAX_CHUNK_BYTES: usize = 32 << 10;
/// A list of ids is cut after about this many, and never holds more than the other.
const AVERAGE_IDS: usize = 32;
const MAX_IDS: usize = 256;
const ZSTD_LEVEL: i32 = 1;

/// It depends on the chain too, so no chunk is shared between tasks, and erasing one removes all that it had.
pub type ChunkId = [u8; 16];

#[derive(Clone)]
pub struct Chunk {
    pub id: ChunkId,
    pub body: Bytes,
}

#[derive(Clone)]
pub struct Encoded {
    pub body: Bytes,
    /// Those that the store is not known to have.
    pub chunks: Vec<Chunk>,
}

pub enum Stored {
    Text(Bytes),
    Chunked { depth: u8, ids: Vec<ChunkId> },
}

thread_local! {
    static ZSTD: RefCell<(zstd::bulk::Compressor<'static>, zstd::bulk::Decompressor<'static>)> = RefCell::default();
}

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    let compressed = ZSTD.with_borrow_mut(|(compressor, _)| {
        compressor.set_compression_level(ZSTD_LEVEL).and_then(|()| compressor.compress(bytes))
    });
    let mut compressed = compressed.expect("zstd takes any bytes");
    compressed.shrink_to_fit();
    compressed
}

/// `None` if it is damaged.
pub fn decompress(bytes: &[u8]) -> Option<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(bytes).ok()??.min(MAX_CHUNK_BYTES as u64) as usize;
    ZSTD.with_borrow_mut(|(_, decompressor)| decompressor.decompress(bytes, size)).ok()
}

pub fn ids(list: &[u8]) -> impl Iterator<Item = ChunkId> {
    list.as_chunks().0.iter().copied()
}

/// The most chunks that the first `bytes` of a text can lie in.
pub fn most_chunks(bytes: usize) -> usize {
    // Of any three in a row, one is at least as large as a long string.
    3 * bytes.div_ceil(LONG_STRING_BYTES)
}

/// Where each long string of a JSON text begins and ends, with its quotes.
fn long_strings(text: &[u8]) -> Vec<[usize; 2]> {
    let is_escaped = |at: usize| text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    let mut quotes = memchr::memchr_iter(b'"', text).filter(|&at| !is_escaped(at));
    let strings = std::iter::from_fn(|| Some([quotes.next()?, quotes.next()? + 1]));
    strings.filter(|[start, end]| end - start > LONG_STRING_BYTES).collect()
}

/// Where the chunks of a stretch of the text begin, as its content says.
fn starts_by_content(text: &[u8], [start, end]: [usize; 2]) -> impl Iterator<Item = usize> {
    let chunks = FastCDC::new(&text[start..end], MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, MAX_CHUNK_BYTES);
    chunks.map(move |chunk| start + chunk.offset)
}

fn cut(text: &[u8]) -> Vec<&[u8]> {
    let (edges, mut cuts) = (long_strings(text).into_flattened(), Vec::new());
    if text.len() <= MAX_STRINGS_CUT_BYTES {
        let edges = [&[0], &edges[..], &[text.len()]].concat();
        cuts.extend(edges.array_windows().flat_map(|&stretch| starts_by_content(text, stretch)));
    } else {
        cuts.extend(starts_by_content(text, [0, text.len()]));
        let middle = cuts[1]..=cuts[cuts.len() - 1];
        cuts.extend(edges.into_iter().filter(|edge| !middle.contains(edge)));
        cuts.sort_unstable();
    }
    cuts.push(text.len());
    cuts.dedup();
    cuts.array_windows().map(|&[start, end]| &text[start..end]).collect()
}

pub fn encode(chain: &TaskId, text: &[u8], is_stored: impl Fn(&ChunkId) -> bool) -> Encoded {
    let mut chunks = Vec::new();
    if text.len() <= MAX_PLAIN_BYTES {
        return Encoded { body: Bytes::copy_from_slice(text), chunks };
    }
    let id_of = |content: &[u8]| -> ChunkId {
        let digest = Digest::of(&[chain.as_str().as_bytes(), &[0], content]);
        std::array::from_fn(|place| digest.0[place])
    };
    let pieces = cut(text);
    // A short text is worth its rows only if it is a string, which later ones may have too, or has one that is stored.
    let is_shared = |piece: &&[u8]| piece.len() >= LONG_STRING_BYTES && is_stored(&id_of(piece));
    if text.len() <= AVERAGE_CHUNK_BYTES && !text.starts_with(b"\"") && !pieces.iter().any(is_shared) {
        return Encoded { body: [&[COMPRESSED], &compress(text)[..]].concat().into(), chunks };
    }
    let mut seen = HashSet::new();
    let mut keep = |content: &[u8]| -> ChunkId {
        let id = id_of(content);
        if !is_stored(&id) && seen.insert(id) {
            chunks.push(Chunk { id, body: compress(content).into() });
        }
        id
    };
    let mut level: Vec<ChunkId> = pieces.into_iter().map(&mut keep).collect();
    let mut depth = 0;
    while level.len() > 2 * AVERAGE_IDS {
        let (mut above, mut rest) = (Vec::new(), &level[..]);
        while !rest.is_empty() {
            // At least two, so that each level is shorter than the last.
            let last = rest.iter().skip(1).position(|id| usize::from(id[0]) % AVERAGE_IDS == 0);
            let (list, later) = rest.split_at(last.map_or(rest.len(), |place| place + 2).min(MAX_IDS));
            above.push(keep(list.as_flattened()));
            rest = later;
        }
        (level, depth) = (above, depth + 1);
    }
    Encoded { body: [&[CHUNKED, depth], level.as_flattened()].concat().into(), chunks }
}

/// `None` if it is damaged.
pub fn decode(body: Bytes) -> Option<Stored> {
    Some(match &body[..] {
        [COMPRESSED, rest @ ..] => Stored::Text(decompress(rest)?.into()),
        [CHUNKED, depth, list @ ..] => Stored::Chunked { depth: *depth, ids: ids(list).collect() },
        _ => Stored::Text(body),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[derive(Default)]
    struct Chunks(HashMap<ChunkId, Bytes>);

    impl Chunks {
        /// Returns the body, and how many bytes the store has gained.
        fn write(&mut self, chain: &str, text: &[u8]) -> (Bytes, usize) {
            let Encoded { body, chunks } = encode(&TaskId::trusted(chain), text, |id| self.0.contains_key(id));
            let added = body.len() + chunks.iter().map(|chunk| chunk.body.len()).sum::<usize>();
            self.0.extend(chunks.into_iter().map(|chunk| (chunk.id, chunk.body)));
            (body, added)
        }

        fn read(&self, body: Bytes) -> Vec<u8> {
            match decode(body).unwrap() {
                Stored::Text(text) => text.into(),
                Stored::Chunked { depth, ids: top } => (0..=depth).fold(top.concat(), |list, _| {
                    ids(&list).flat_map(|id| decompress(&self.0[&id]).unwrap()).collect()
                }),
            }
        }
    }

    fn letters(seed: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        StdRng::seed_from_u64(seed).fill(&mut bytes[..]);
        bytes.iter().map(|byte| b'a' + byte % 26).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..ripieno_core::seeded!() })]
        #[test]
        fn any_text_comes_back(seed: u64, size in prop_oneof![1..20_000usize, 1..900_000usize], is_plain: bool) {
            let (text, mut chunks) = (if is_plain { vec![b'0'; 4 * size] } else { letters(seed, size) }, Chunks::default());
            let (body, _) = chunks.write("t", &text);
            prop_assert!(chunks.read(body) == text);
        }

        #[test]
        fn a_list_of_strings_comes_back_and_its_start_is_in_its_first_chunks(
            strings in prop::collection::vec((r#"[a长"\\]{1,4}"#, prop_oneof![0..9usize, 200..1500usize]), 1..400),
            start in 1..20_000usize,
        ) {
            let strings = Vec::from_iter(strings.iter().map(|(word, count)| word.repeat(*count)));
            let (text, mut chunks) = (serde_json::to_vec(&strings).unwrap(), Chunks::default());
            let (body, _) = chunks.write("t", &text);
            prop_assert!(chunks.read(body) == text);
            let is_string = |&[start, end]: &[usize; 2]| serde_json::from_slice::<String>(&text[start..end]).is_ok();
            prop_assert!(long_strings(&text).iter().all(is_string));
            prop_assert!(cut(&text).into_iter().take(most_chunks(start)).map(<[u8]>::len).sum::<usize>() >= start.min(text.len()));
        }

        #[test]
        fn a_small_edit_of_a_stored_text_adds_little(seed in 0..4u64, place in 0..700_000usize, added in 1..2000usize) {
            let (mut text, mut chunks) = (letters(seed, 700_000), Chunks::default());
            chunks.write("t", &text);
            text.splice(place..place, letters(9, added));
            let (body, gained) = chunks.write("t", &text);
            prop_assert!(gained < 2 * MAX_CHUNK_BYTES, "{gained}");
            prop_assert!(chunks.read(body) == text);
        }
    }

    #[test]
    fn a_growing_conversation_stores_each_long_message_once() {
        let (mut chunks, mut messages, mut stored) = (Chunks::default(), Vec::new(), 0);
        for turn in 0..20 {
            let said = String::from_utf8(letters(turn, 2000)).unwrap();
            stored += chunks.write("t", &serde_json::to_vec(&said).unwrap()).1;
            messages.push(serde_json::json!({"role": "user", "content": said}));
            let request = serde_json::json!({"messages": messages, "stream": true}).to_string();
            stored += chunks.write("t", request.as_bytes()).1;
        }
        // Letters compress to 60%, and each request has its list of ids.
        assert!(stored < 20 * 2000 * 85 / 100, "{stored}");
    }

    #[test]
    fn a_large_text_that_changes_at_both_ends_adds_little() {
        let said = |turn| String::from_utf8(letters(turn, 2000)).unwrap();
        let (mut chunks, mut turns, mut added) = (Chunks::default(), Vec::from_iter((0..150).map(said)), Vec::new());
        for turn in 150..191 {
            turns.push(said(turn));
            added.push(chunks.write("t", serde_json::json!({"turn": turn, "turns": turns}).to_string().as_bytes()).1);
        }
        // Each turn is stored as a string, and later within a chunk.
        assert!(added[1..].iter().sum::<usize>() < 40 * 4000, "{added:?}");
    }

    #[test]
    fn two_chains_share_no_chunk() {
        let (text, mut chunks) = (letters(1, 100_000), Chunks::default());
        assert_eq!(chunks.write("a", &text).1, chunks.write("b", &text).1);
    }
}
