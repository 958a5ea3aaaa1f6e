//! `ripieno memory`.

use ripieno_core::shorten;

use super::{
    args::{Memory, Place},
    client::{Client, pages, rpc},
    exit::Stop,
    run::read_json,
    show::{self, Printer},
};
use crate::proto::{memory_service_client::MemoryServiceClient, *};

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
        Memory::Put { key, value, if_version, place, .. } => {
            let value_json = value.map(|value| read_json("the value", &value)).transpose()?.unwrap_or_default();
            let request = PutMemoryRequest {
                place: named(place),
                key,
                value_json,
                if_version,
                request_id: String::new(),
                ..Default::default()
            };
            let written = rpc!(client, MemoryServiceClient.put_memory(request)).await?;
            out.either(&written, || written.version.to_string())
        }
        Memory::List { key, place } => {
            let request = ListMemoryRequest { place: named(place), key: key.unwrap_or_default(), ..Default::default() };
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
