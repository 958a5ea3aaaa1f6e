//! Asking a model for JSON of a schema. Providers take only an object at the root, so anything else is wrapped in one.

use ripieno_core::{Json, object};

use super::readable::readable;
use crate::gateway::StructuredOutput;

const WRAPPER: &str = "value";

pub struct Shape {
    /// Of an object.
    pub schema: Json,
    is_wrapped: bool,
}

impl Shape {
    pub fn new(schema: &Json) -> Self {
        if schema.get("type").and_then(Json::as_str) == Some("object") {
            return Self { schema: schema.clone(), is_wrapped: false };
        }
        let wrapper = object! {"type": "object", "properties": Json::map([(WRAPPER, schema)]), "required": [WRAPPER], "additionalProperties": false};
        // References are from the root.
        let definitions = ["$defs", "definitions"].into_iter().filter_map(|key| Some((key, schema.get(key)?)));
        let fields = wrapper.as_map().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
        Self { schema: Json::map(fields.chain(definitions)), is_wrapped: true }
    }

    /// An answer is held to its agent's schema as well as its step's, so the model is told of `other` too.
    pub fn instruction(&self, other: Option<&Json>) -> String {
        let subject = if self.is_wrapped { format!("Its {WRAPPER:?}") } else { "It".into() };
        let other = other.map(|other| format!("\n{subject} must also fit this one:\n{}", readable(other)));
        format!(
            "Answer with JSON alone, which fits this JSON Schema:\n{}{}",
            readable(&self.schema),
            other.unwrap_or_default()
        )
    }

    pub fn response_format(&self, mode: StructuredOutput) -> Option<Json> {
        match mode {
            StructuredOutput::JsonSchema => {
                Some(object! {"type": "json_schema", "json_schema": object! {"name": "answer", "schema": self.schema}})
            }
            StructuredOutput::JsonObject => Some(object! {"type": "json_object"}),
            StructuredOutput::None => None,
        }
    }

    /// As the model is asked to give it.
    pub fn wrap(&self, answer: &Json) -> Json {
        if self.is_wrapped { Json::map([(WRAPPER, answer)]) } else { answer.clone() }
    }

    /// A model may leave the wrapper out.
    pub fn unwrap(&self, answer: Json) -> Json {
        let is_wrapper = self.is_wrapped && answer.is_object() && answer.count() == Some(1);
        answer.get(WRAPPER).filter(|_| is_wrapper).cloned().unwrap_or(answer)
    }
}
