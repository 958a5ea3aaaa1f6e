//! Keeps the nodes of one store on the same limits, prices and grants. A node with laxer ones would be a way round them.
//!
//! The store holds the shared part of the config. A node that differs from it does not start while others run. One
//! that is started with `--new-config` replaces it, and the nodes that then differ stop.

use std::{collections::BTreeMap, time::Duration};

use ripieno_core::{Code, Digest, Error, NodeId};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::{
    runtime::Engine,
    store::{Driver, Setting, Store},
};

const SERVER_KEYS: &[&str] = &["task_budget", "retention", "record_calls"];
const AGENT_KEYS: &[&str] = &["allow_models", "allow_tools", "tools", "budget", "rpm", "tpm", "concurrency"];
/// A node that lacks one of these tables cannot use the thing at all, so only nodes that have it must agree on it.
const OPTIONAL_TABLES: &[(&str, &[&str])] =
    &[("providers", &["rpm", "tpm", "concurrency"]), ("models", &["usd_per_mtok"]), ("tools", &["confirm"])];

/// Nodes beat at least once a second.
const WATCH_FOR_BEATS: Duration = Duration::from_millis(2500);
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Digests of the settings, by their place in the config.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedConfig {
    required: BTreeMap<String, Digest>,
    optional: BTreeMap<String, Digest>,
}

/// The same for the same values, however they are spelt or ordered.
fn canonical(value: &Value) -> String {
    let sorted = |mut parts: Vec<String>| {
        parts.sort();
        parts.join(",")
    };
    match value {
        Value::Integer(number) => (*number as f64).to_string(),
        Value::Float(number) => number.to_string(),
        Value::Array(items) => format!("[{}]", sorted(items.iter().map(canonical).collect())),
        Value::Table(table) => {
            format!(
                "{{{}}}",
                sorted(table.iter().map(|(key, value)| format!("{key:?}={}", canonical(value))).collect())
            )
        }
        other => other.to_string(),
    }
}

impl SharedConfig {
    pub fn of(file: &Table) -> Self {
        let digest = |value: Option<&Value>| Digest::of(&[value.map(canonical).unwrap_or_default().as_bytes()]);
        let tables = |name: &str| file.get(name).and_then(Value::as_table).into_iter().flatten();
        let mut this = Self::default();
        let server = file.get("server").map(|table| ("[server]".to_owned(), table, SERVER_KEYS));
        let agents = tables("agents").map(|(name, table)| (format!("[agents.{name}]"), table, AGENT_KEYS));
        for (place, table, keys) in server.into_iter().chain(agents) {
            for (key, value) in keys.iter().filter_map(|key| Some((key, table.get(key)?))) {
                this.required.insert(format!("{key} under {place}"), digest(Some(value)));
            }
        }
        // Whichever node ends a task has to note that for the webhook.
        let events = file.get("webhook").and_then(|webhook| webhook.get("events")?.as_array());
        if events.is_some_and(|events| events.iter().any(|event| event.as_str() == Some("task"))) {
            this.required.insert("events under [webhook]".into(), digest(None));
        }
        for (kind, keys) in OPTIONAL_TABLES {
            for (name, table) in tables(kind) {
                for key in *keys {
                    this.optional.insert(format!("{key} under [{kind}.{name}]"), digest(table.get(key)));
                }
            }
        }
        this
    }

    /// The first setting on which they disagree.
    fn difference<'a>(&'a self, other: &'a Self) -> Option<&'a String> {
        let mut required = self.required.keys().chain(other.required.keys());
        let differs = |place: &&String| other.optional.get(*place).is_some_and(|it| *it != self.optional[*place]);
        required
            .find(|place| self.required.get(*place) != other.required.get(*place))
            .or_else(|| self.optional.keys().find(differs))
    }

    /// For a node's start, before it takes any work.
    pub async fn join(&self, store: &mut Store, replace: bool) -> Result<(), Error> {
        if store.signals.is_none() {
            return Ok(());
        }
        let mut shared = store.reader.setting::<Self>(Setting::Config).await?.unwrap_or_else(|| self.clone());
        match self.difference(&shared) {
            None => shared.optional.extend(self.optional.clone()),
            Some(place) if !replace && has_live_nodes(&*store.reader).await? => {
                return Err(Code::FailedPrecondition.error(format!(
                    "{place} differs from the config of the nodes that are running; give this node the same, or start it \
                     with --new-config, which stops the nodes that have the old one"
                )));
            }
            Some(_) => shared = self.clone(),
        }
        // If two nodes that differ get here together, the later write stands and `until_replaced` stops the other node.
        store.writer.lock(NodeId(0)).await?;
        store.writer.commit(vec![Setting::Config.put(&shared)]).await
    }

    /// Completes, with the reason, once this node has to stop.
    pub async fn until_replaced(&self, engine: &Engine) -> Error {
        if !engine.feed.is_shared() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            if let Ok(Some(shared)) = engine.store.setting::<Self>(Setting::Config).await
                && let Some(place) = self.difference(&shared)
            {
                return Code::FailedPrecondition.error(format!(
                    "another node was started with a new config, in which {place} differs; start this node with that config"
                ));
            }
        }
    }
}

/// A node that crashed keeps its row for a while, so a row counts only if its beat moves.
async fn has_live_nodes(db: &dyn Driver) -> Result<bool, Error> {
    let (before, began) = (db.nodes().await?, tokio::time::Instant::now());
    while !before.is_empty() && began.elapsed() < WATCH_FOR_BEATS {
        tokio::time::sleep(Duration::from_millis(100)).await;
        if db.nodes().await?.iter().any(|(node, beat)| before.get(node).is_none_or(|earlier| beat > earlier)) {
            return Ok(true);
        }
    }
    Ok(false)
}
