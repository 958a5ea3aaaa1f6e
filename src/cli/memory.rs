//! `ripieno memory`.

use std::path::PathBuf;

use futures_util::{StreamExt, TryStreamExt, stream};
use ripieno_core::{Code, Json, object, shorten};

use super::{
    args::{Memory, Place},
    client::{Client, pages, rpc},
    documents::{self, Document},
    exit::Stop,
    run::read_json,
    show::{self, Printer},
};
use crate::proto::{memory_service_client::MemoryServiceClient, *};

/// Writes that are under way together share a commit.
const IMPORTS_AT_ONCE: usize = 32;

fn named(Place { task, space, layer }: Place) -> Option<MemoryPlace> {
    let layer = layer.and_then(|layer| MemoryLayer::from_str_name(&format!("MEMORY_LAYER_{}", layer.to_uppercase())));
    Some(MemoryPlace {
        layer: layer.unwrap_or_default().into(),
        task_id: task.unwrap_or_default(),
        space: space.unwrap_or_default(),
    })
}

pub async fn memory(client: &Client, command: Memory, out: Printer) -> Result<(), Stop> {
    match command {
        Memory::Get { key, place } => {
            let found = rpc!(
                client,
                MemoryServiceClient.get_memory(GetMemoryRequest {
                    place: named(place),
                    key: key.clone(),
                    ..Default::default()
                })
            )
            .await?;
            if found.version == 0 {
                return Err(Stop::Failed(format!("{key:?} has no value")));
            }
            out.either(&found, || found.value_json.clone())
        }
        Memory::Put { key, value, if_version, expire, place, .. } => {
            let value_json = value.map(|value| read_json("the value", &value)).transpose()?.unwrap_or_default();
            let request = PutMemoryRequest {
                place: named(place),
                key,
                value_json,
                if_version,
                expire: expire.and_then(|after| after.try_into().ok()),
                ..Default::default()
            };
            let written = rpc!(client, MemoryServiceClient.put_memory(request)).await?;
            out.either(&written, || written.version.to_string())
        }
        Memory::Search { query, limit, place } => {
            let request = SearchMemoryRequest { place: named(place), query, limit, journal_place: None };
            let hits = rpc!(client, MemoryServiceClient.search_memory(request)).await?.hits;
            if hits.is_empty() && !out.json {
                eprintln!("no passage matches");
            }
            hits.iter().try_for_each(|hit| {
                out.either(hit, || {
                    let text = show::plain_lines(&hit.text).replace('\n', "\n    ");
                    format!("{}@{}  score {:.2}\n    {text}\n", show::plain(&hit.key), hit.version, hit.score)
                })
            })
        }
        Memory::Import { paths, space, prefix } => {
            import(client, &paths, space, &prefix.unwrap_or_default(), out).await
        }
        Memory::List { key, prefix, place } => {
            let (key, prefix) = (key.unwrap_or_default(), prefix.unwrap_or_default());
            let request = ListMemoryRequest { place: named(place), key, prefix, ..Default::default() };
            let entries = pages!(client, MemoryServiceClient.list_memory(request).entries, usize::MAX);
            out.table(&entries, ["KEY", "VERSION", "WRITER", "STEP", "WRITTEN", "VALUE"], |entry| {
                let value =
                    entry.value.as_ref().map_or("(deleted)".into(), |value| shorten(show::start(value), 100).into());
                [
                    entry.key.clone(),
                    entry.version.to_string(),
                    entry.writer.clone(),
                    entry.step.clone(),
                    show::time(entry.time),
                    value,
                ]
            })
        }
    }
}

async fn import(client: &Client, paths: &[PathBuf], space: String, prefix: &str, out: Printer) -> Result<(), Stop> {
    let place = MemoryPlace { space, ..Default::default() };
    let store = async |Document { key, text, place: file }| {
        let (key, value_json) = (format!("{prefix}{key}"), Json::of(&text).text().into());
        let request = PutMemoryRequest {
            place: Some(place.clone()),
            key: key.clone(),
            value_json,
            if_changed: true,
            ..Default::default()
        };
        let written = match rpc!(client, MemoryServiceClient.put_memory(request)).await.map_err(Stop::from) {
            Err(Stop::Usage(why)) => return Err(Code::InvalidArgument.error(why).within(file).into()),
            written => written?,
        };
        Ok::<_, Stop>((key, written))
    };
    let mut writes = stream::iter(documents::read(paths)?).map(store).buffered(IMPORTS_AT_ONCE);
    let (mut stored, mut same) = (0, 0);
    while let Some((key, PutMemoryResponse { version, unchanged })) = writes.try_next().await? {
        *if unchanged { &mut same } else { &mut stored } += 1;
        if out.json {
            out.line(object! {"key": key, "version": version, "unchanged": unchanged}.text())?;
        }
    }
    if out.json { Ok(()) } else { out.line(&format!("{stored} stored, {same} unchanged")) }
}
