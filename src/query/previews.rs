//! The starts of the payloads that a page of events, steps or tasks names.

use std::collections::HashMap;

use bytes::Bytes;
use ripieno_core::{Digest, Error, Payload, TaskId};

use crate::store::Driver;

#[derive(Default)]
pub struct Previews(HashMap<(TaskId, Digest), Bytes>);

impl Previews {
    /// Up to this size a payload is shown whole.
    pub const WHOLE_BYTES: usize = 4096;

    /// How much `fetch` would read for them.
    pub fn bytes<'a>(payloads: impl IntoIterator<Item = &'a Payload>) -> usize {
        payloads.into_iter().map(|payload| payload.size.min(Self::WHOLE_BYTES)).sum()
    }

    pub async fn fetch<'a>(
        store: &dyn Driver,
        payloads: impl IntoIterator<Item = (&'a TaskId, &'a Payload)>,
    ) -> Result<Self, Error> {
        let missing = payloads.into_iter().filter(|(_, payload)| payload.body.is_none() && !payload.withheld);
        let keys = missing.map(|(chain, payload)| (chain.clone(), payload.digest)).collect();
        store.payload_starts(&keys, Self::WHOLE_BYTES).await.map(Self)
    }

    pub(super) fn insert(&mut self, chain: &TaskId, payload: &Payload, start: Bytes) {
        self.0.insert((chain.clone(), payload.digest), start);
    }

    /// As much as is at hand, which may be all of it or none.
    pub fn text<'a>(&'a self, chain: &TaskId, payload: &'a Payload) -> &'a str {
        let stored = || self.0.get(&(chain.clone(), payload.digest))?.utf8_chunks().next().map(|chunk| chunk.valid());
        payload.body.as_ref().map(|json| json.text()).or_else(stored).unwrap_or_default()
    }

    /// For a payload that is a list of strings: as many of them as are at hand.
    pub fn strings(&self, chain: &TaskId, payload: Option<&Payload>) -> Vec<String> {
        let text = payload.map_or("[]", |payload| self.text(chain, payload));
        let cut = || serde_json::from_str(&format!("{}\"]", text.rsplit_once("\",\"")?.0)).ok();
        serde_json::from_str(text).ok().or_else(cut).unwrap_or_default()
    }

    /// For a payload that is a JSON string, such as an error's message: its content, or as much as is at hand.
    pub fn string(&self, chain: &TaskId, payload: &Payload) -> String {
        let text = self.text(chain, payload);
        // The cut may fall inside an escape, of which the longest is a surrogate pair.
        let cut =
            |back: usize| serde_json::from_str(&format!("{}…\"", text.get(..text.len().checked_sub(back)?)?)).ok();
        serde_json::from_str(text).ok().or_else(|| (0..12).find_map(cut)).unwrap_or_default()
    }
}
