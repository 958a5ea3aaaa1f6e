//! A recorded reply as a stream again, for an attempt that repeats the call of one that was lost.

use ripieno_core::Json;
use serde_json::{Value, json};

use super::StreamEvent;

pub fn restream(reply: &Json, with_usage: bool) -> Vec<StreamEvent> {
    let reply: Value = serde_json::from_str(reply.text()).unwrap_or_default();
    match () {
        () if reply["choices"].is_array() => chat(&reply, with_usage),
        () if reply["content"].is_array() => message(&reply),
        () => response(&reply),
    }
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

/// `base` with some fields replaced.
fn with(base: &Value, changes: Value) -> Value {
    let fields = [base, &changes].into_iter().filter_map(Value::as_object).flatten();
    Value::Object(fields.map(|(key, value)| (key.clone(), value.clone())).collect())
}

fn frame(event: Value, text: &Value) -> StreamEvent {
    StreamEvent {
        name: event["type"].as_str().unwrap_or_default().into(),
        data: event.to_string(),
        text: text.as_str().unwrap_or_default().into(),
    }
}

fn silent(event: Value) -> StreamEvent {
    frame(event, &Value::Null)
}

fn chat(reply: &Value, with_usage: bool) -> Vec<StreamEvent> {
    let chunk = |choices: Value, usage: &Value| {
        with(reply, json!({"object": "chat.completion.chunk", "choices": choices, "usage": usage}))
    };
    let mut frames = Vec::new();
    for (index, choice) in items(&reply["choices"]) {
        let mut delta = with(&choice["message"], json!({}));
        if delta["tool_calls"].is_array() {
            delta["tool_calls"] =
                items(&delta["tool_calls"]).map(|(index, call)| with(call, json!({"index": index}))).collect();
        }
        let text = if index == 0 { &delta["content"] } else { &Value::Null };
        frames.push(frame(chunk(json!([{"index": index, "delta": delta, "finish_reason": null}]), &Value::Null), text));
        frames.push(silent(chunk(
            json!([{"index": index, "delta": {}, "finish_reason": choice["finish_reason"]}]),
            &Value::Null,
        )));
    }
    frames.extend(with_usage.then(|| silent(chunk(json!([]), &reply["usage"]))));
    frames.push(StreamEvent { data: "[DONE]".into(), ..StreamEvent::default() });
    frames
}

fn message(reply: &Value) -> Vec<StreamEvent> {
    let mut frames = vec![silent(
        json!({"type": "message_start", "message": with(reply, json!({"content": [], "stop_reason": null}))}),
    )];
    for (index, block) in items(&reply["content"]) {
        let (empty, delta) = match block["type"].as_str() {
            Some("text") => (json!({"text": ""}), Some(json!({"type": "text_delta", "text": block["text"]}))),
            Some("tool_use") => (
                json!({"input": {}}),
                Some(json!({"type": "input_json_delta", "partial_json": block["input"].to_string()})),
            ),
            _ => (json!({}), None),
        };
        frames
            .push(silent(json!({"type": "content_block_start", "index": index, "content_block": with(block, empty)})));
        frames.extend(delta.map(|delta| {
            frame(json!({"type": "content_block_delta", "index": index, "delta": delta}), &block["text"])
        }));
        frames.push(silent(json!({"type": "content_block_stop", "index": index})));
    }
    let delta = json!({"stop_reason": reply["stop_reason"], "stop_sequence": reply["stop_sequence"]});
    frames.extend(
        [json!({"type": "message_delta", "delta": delta, "usage": reply["usage"]}), json!({"type": "message_stop"})]
            .map(silent),
    );
    frames
}

fn response(reply: &Value) -> Vec<StreamEvent> {
    let mut events = vec![
        json!({"type": "response.created", "response": with(reply, json!({"status": "in_progress", "output": [], "usage": null}))}),
    ];
    for (output_index, item) in items(&reply["output"]) {
        let empty = if item["type"] == "message" { json!({"content": []}) } else { json!({}) };
        events.push(
            json!({"type": "response.output_item.added", "output_index": output_index, "item": with(item, empty)}),
        );
        for (content_index, part) in items(&item["content"]).filter(|(_, part)| part["type"] == "output_text") {
            let place = json!({"item_id": item["id"], "output_index": output_index, "content_index": content_index, "logprobs": []});
            let steps = [
                json!({"type": "response.content_part.added", "part": with(part, json!({"text": ""}))}),
                json!({"type": "response.output_text.delta", "delta": part["text"]}),
                json!({"type": "response.output_text.done", "text": part["text"]}),
                json!({"type": "response.content_part.done", "part": part}),
            ];
            events.extend(steps.map(|step| with(&place, step)));
        }
        events.push(json!({"type": "response.output_item.done", "output_index": output_index, "item": item}));
    }
    events.push(
        json!({"type": format!("response.{}", reply["status"].as_str().unwrap_or("completed")), "response": reply}),
    );
    events
        .iter()
        .enumerate()
        .map(|(number, event)| frame(with(event, json!({"sequence_number": number})), &event["delta"]))
        .collect()
}
