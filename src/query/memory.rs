//! Memory as a key sees it from outside a task.

use ripieno_core::{Code, Error, Json, Layer, Name, TaskId};
use ripieno_machine::{
    rows::{MemoryRow, SpaceOwner},
    task::{Match, MemoryVersion},
};

use super::{Previews, replay::Replay};
use crate::runtime::{Engine, KeyRange, MemoryOwner, Search};

impl Engine {
    async fn with_memory(&self, id: &TaskId) -> Result<Replay, Error> {
        self.replay(self.task(id, None).await?.require_content()?).await
    }

    /// For after the read, so that a space which another key begins meanwhile is not missed. `client` is `None` for
    /// the roles that read everything.
    pub async fn require_reader(&self, place: &MemoryOwner, client: Option<&Name>) -> Result<(), Error> {
        let (MemoryOwner::Space(space), Some(client)) = (place, client) else { return Ok(()) };
        let owners = self.store.space_owners(std::slice::from_ref(space)).await?;
        SpaceOwner::require(owners.get(space), space, client, false)
    }

    /// The value and its version.
    pub async fn value(&self, place: &MemoryOwner, layer: Layer, key: &Name) -> Result<Option<(Json, i64)>, Error> {
        let newest = match place {
            MemoryOwner::Space(space) => self.store.knowledge(&[(space.clone(), key.clone())]).await?.pop(),
            MemoryOwner::Task(id) => self.with_memory(id).await?.history(layer, key).last().map(|entry| entry.row(id)),
        };
        let Some(MemoryRow { mut memo, chain, .. }) = newest else { return Ok(None) };
        self.store.fetch(memo.value.iter_mut().map(|value| (&chain, value)).collect()).await?;
        Ok(memo.value.and_then(|value| value.body).map(|value| (value, memo.version)))
    }

    pub async fn search(&self, place: &MemoryOwner, layer: Layer, search: Search) -> Result<Vec<Match>, Error> {
        match place {
            MemoryOwner::Space(space) => self.search_space(space, search).await,
            MemoryOwner::Task(id) => {
                let rows = self.with_memory(id).await?.remembered(layer).map(|entry| entry.row(id)).collect();
                self.search_values(rows, search).await
            }
        }
    }

    /// With a key, its versions after the one that `range.after` spells. Without, the keys in the range.
    pub async fn list_memory(
        &self,
        (place, layer): (&MemoryOwner, Layer),
        key: Option<&Name>,
        range: KeyRange<'_>,
    ) -> Result<(Vec<MemoryRow>, Previews), Error> {
        let KeyRange { prefix, after, limit } = range;
        let version = if key.is_none() || after.is_empty() { Ok(0) } else { after.parse::<u32>() };
        let version =
            version.map_err(|_| Code::InvalidArgument.error("the page token is not one that this list gave"))?;
        match place {
            MemoryOwner::Space(space) => {
                let size = (limit, Previews::WHOLE_BYTES);
                let found = match key {
                    Some(key) => self.store.knowledge_history((space, key), version.into(), size).await?,
                    None => self.store.list_knowledge((space, None), (prefix, after), size).await?,
                };
                let mut previews = Previews::default();
                for (row, start) in &found {
                    row.memo.value.iter().for_each(|value| previews.insert(&row.chain, value, start.clone()));
                }
                Ok((found.into_iter().map(|(row, _)| row).collect(), previews))
            }
            MemoryOwner::Task(id) => {
                let task = self.with_memory(id).await?;
                let entries: Vec<&MemoryVersion> = match key {
                    Some(key) => task.history(layer, key).iter().skip(version as usize).take(limit).collect(),
                    None => {
                        task.remembered(layer).filter(|entry| range.contains(&entry.memo.key)).take(limit).collect()
                    }
                };
                let mut rows: Vec<MemoryRow> = entries.into_iter().map(|entry| entry.row(id)).collect();
                let versions = key.map(|key| task.history(layer, key)).unwrap_or_default();
                if let Some(deletion) = versions.iter().rfind(|entry| entry.memo.value.is_none()) {
                    for row in rows.iter_mut().filter(|row| row.memo.version < deletion.memo.version) {
                        row.memo.value = None;
                    }
                }
                drop(task);
                let values: Vec<_> = rows.iter().filter_map(|row| Some((id, row.memo.value.as_ref()?))).collect();
                let previews = Previews::fetch(&*self.store, values).await?;
                Ok((rows, previews))
            }
        }
    }
}
