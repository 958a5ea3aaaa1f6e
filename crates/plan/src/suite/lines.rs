//! JSON Lines as the trees that YAML gives, so that cases are checked in one place.

use ripieno_core::{Json, Shape};
use serde_json::value::RawValue;

use crate::{
    JsonMistake, Problems,
    document::{Entry, Node, Value},
    problem::Span,
};

/// Users' JSON, which is not taken apart and so stays as it was written.
const DATA_KEYS: [&str; 4] = ["input", "expect", "data", "tools"];

/// Any white space may stand between values, or none.
pub fn read(text: &str, problems: &mut Problems) -> Vec<Node> {
    let (mut values, mut nodes) = (serde_json::Deserializer::from_str(text).into_iter::<&RawValue>(), Vec::new());
    loop {
        let end = values.byte_offset();
        let start = text.len() - text[end..].trim_start().len();
        match values.next() {
            None => return nodes,
            Some(Ok(raw)) => nodes.push(tree(&Json::trusted(raw.get().into()), &(start..start + raw.get().len()), 2)),
            Some(Err(error)) => {
                let JsonMistake { at, cause } = JsonMistake::of(text, &error);
                let advice = "write one object a line, with nothing between them";
                problems.advise(&(at..text.ceil_char_boundary(at + 1)), format!("this is not JSON: {cause}"), advice);
                return nodes;
            }
        }
    }
}

/// Down to `depth`, which is as far as a case has structure of its own.
fn tree(json: &Json, span: &Span, depth: u8) -> Node {
    let whole = |json: &Json| Node::new(span, Value::Atom(json.clone(), json.text().into()));
    let entry = |(key, value): (&String, &Json)| {
        let is_data = DATA_KEYS.iter().any(|data| data.eq_ignore_ascii_case(key));
        (
            key.clone(),
            Entry { key: span.clone(), value: if is_data { whole(value) } else { tree(value, span, depth - 1) } },
        )
    };
    match json.shape() {
        Shape::Text(text) => Node::new(span, Value::Text(text.to_string())),
        Shape::List(items) if depth > 0 => {
            Node::new(span, Value::List(items.iter().map(|item| tree(item, span, depth - 1)).collect()))
        }
        Shape::Map(entries) if depth > 0 => Node::new(span, Value::Map(entries.iter().map(entry).collect())),
        _ => whole(json),
    }
}
