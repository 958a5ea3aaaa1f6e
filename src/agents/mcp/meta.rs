//! What an MCP server is told of a call besides its arguments.

use ripieno_core::{Name, TaskId};
use ripieno_machine::task::ToolInvocation;
use serde_json::{Map, Value};

/// The call's `_meta`. Of the task's metadata it has only the keys in `passed`.
pub fn request_meta(task: &TaskId, call: &ToolInvocation, passed: &[Name]) -> Map<String, Value> {
    let mut meta = Map::new();
    meta.insert("ripieno/task".into(), task.as_str().into());
    meta.insert("ripieno/step".into(), call.step.as_str().into());
    meta.insert("ripieno/idempotency_key".into(), call.idempotency_key.as_str().into());
    if !passed.is_empty() {
        let entry = |key: &Name| Some((key.to_string(), call.metadata.as_ref()?.get(key)?.as_str()?.into()));
        meta.insert("ripieno/metadata".into(), Value::Object(passed.iter().filter_map(entry).collect()));
    }
    meta
}
