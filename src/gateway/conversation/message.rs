//! A message, and its form in OpenAI's chat API, which is the one that callers use.

use ripieno_core::{Code, Error, Json, Name, object};

use super::fields::{Fields, list, text};
use crate::gateway::Dialect;

/// The field that carries `Reasoning` to a caller and back.
const REASONING: &str = "reasoning_state";

#[derive(Clone)]
pub struct Message {
    pub(super) role: Role,
    pub content: Content,
    pub tool_calls: Vec<ToolCall>,
    /// In a tool's result, the call that it answers.
    pub(super) tool_call_id: Option<String>,
    pub(super) reasoning: Option<Reasoning>,
    /// Fields that only some providers of chat completions know.
    pub(super) extra: Fields,
}

#[derive(Clone, PartialEq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    #[strum(default)]
    Other(String),
}

#[derive(Clone)]
pub enum Content {
    Text(String),
    Parts(Vec<Part>),
    /// Null, or a value that is passed on unread.
    Other(Json),
}

/// `extra` has a part's other fields, such as `cache_control`.
#[derive(Clone)]
pub enum Part {
    Text {
        text: String,
        extra: Fields,
    },
    /// `settings` are the fields beside the URL, such as `detail`.
    Image {
        url: String,
        settings: Fields,
        extra: Fields,
    },
    Other(Json),
}

#[derive(Clone)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, so perhaps not JSON.
    pub arguments: String,
    /// It calls one of OpenAI's custom tools, whose input is free text.
    pub(super) is_custom: bool,
    pub(super) extra: Fields,
}

/// A model and its provider, by their names in the config.
#[derive(Clone, PartialEq)]
pub struct Origin {
    pub provider: Name,
    pub model: Name,
}

/// A model's turn as its provider sent it. It is kept when it holds reasoning, which only that model can read.
#[derive(Clone)]
pub struct Reasoning {
    pub origin: Origin,
    pub dialect: Dialect,
    /// Anthropic's content blocks, a response's output items, or a chat's one message.
    pub items: Vec<Json>,
}

impl Message {
    pub(super) fn new(role: Role, content: Content) -> Self {
        Self { role, content, tool_calls: Vec::new(), tool_call_id: None, reasoning: None, extra: Fields::default() }
    }

    pub fn tool_result(call: &ToolCall, content: Content) -> Self {
        Self { tool_call_id: Some(call.id.clone()), ..Self::new(Role::Tool, content) }
    }

    pub(super) fn read(message: &Json) -> Result<Self, Error> {
        let mut extra = Fields::of(message);
        let role = extra.take_text("role").and_then(|role| role.parse().ok());
        let role = role.ok_or_else(|| Code::InvalidArgument.error("a message must be an object with a role"))?;
        if extra.take("tool_calls").is_some_and(|calls| calls.as_list().is_none()) {
            return Err(Code::InvalidArgument.error("tool_calls must be a list"));
        }
        let mut tool_calls: Vec<_> = list(message, "tool_calls").iter().map(ToolCall::read).collect();
        let mut reasoning = extra.take(REASONING);
        for call in &mut tool_calls {
            reasoning = reasoning.or(call.extra.take(REASONING));
        }
        Ok(Self {
            role,
            content: Content::read(&extra.take("content").unwrap_or_else(Json::null)),
            tool_calls,
            tool_call_id: extra.take_text("tool_call_id"),
            reasoning: reasoning.as_ref().map(Reasoning::read).transpose()?,
            extra,
        })
    }

    /// For a caller to keep and send back. Reasoning travels in the first tool call if there is one, so that it also
    /// comes back in a message that the caller makes from the text and the tool calls.
    pub fn to_json(&self) -> Json {
        let mut message = self.clone();
        if let Some(reasoning) = &self.reasoning {
            let carrier = message.tool_calls.first_mut().map_or(&mut message.extra, |call| &mut call.extra);
            carrier.set(REASONING, reasoning.to_json());
        }
        message.without_reasoning()
    }

    pub(super) fn without_reasoning(self) -> Json {
        let mut fields = Fields::default().with("role", self.role.to_string());
        if let Some(id) = &self.tool_call_id {
            fields.set("tool_call_id", id);
        }
        fields.set("content", self.content.to_json());
        if !self.tool_calls.is_empty() {
            fields.set("tool_calls", self.tool_calls.iter().map(ToolCall::to_json).collect::<Vec<_>>());
        }
        fields.or(self.extra).json()
    }
}

impl Content {
    pub(super) fn read(content: &Json) -> Self {
        match (content.as_str(), content.as_list()) {
            (Some(text), _) => Self::Text(text.into()),
            (_, Some(parts)) => Self::Parts(parts.iter().map(Part::read).collect()),
            _ => Self::Other(content.clone()),
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Parts(parts) => parts.iter().filter_map(Part::as_text).collect(),
            Self::Other(_) => String::new(),
        }
    }

    pub(super) fn into_parts(self) -> Vec<Part> {
        match self {
            Self::Text(text) => vec![Part::text(text)],
            Self::Parts(parts) => parts,
            Self::Other(value) if value.is_null() => Vec::new(),
            Self::Other(value) => vec![Part::Other(value)],
        }
    }

    pub(super) fn to_json(&self) -> Json {
        match self {
            Self::Text(text) => Json::of(text),
            Self::Parts(parts) => Json::list(&parts.iter().map(Part::to_json).collect::<Vec<_>>()),
            Self::Other(value) => value.clone(),
        }
    }
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), extra: Fields::default() }
    }

    pub fn image(media_type: &str, base64: &str) -> Self {
        let url = format!("data:{media_type};base64,{base64}");
        Self::Image { url, settings: Fields::default(), extra: Fields::default() }
    }

    fn as_text(&self) -> Option<&str> {
        if let Self::Text { text, .. } = self { Some(text) } else { None }
    }

    fn read(part: &Json) -> Self {
        let mut extra = Fields::of(part);
        let known = match extra.take_text("type").as_deref() {
            Some("text") => extra.take_text("text").map(|text| Self::Text { text, extra }),
            Some("image_url") => extra.take("image_url").and_then(|image| {
                let mut settings = Fields::of(&image);
                let url = settings.take_text("url").or_else(|| image.as_str().map(str::to_owned))?;
                Some(Self::Image { url, settings, extra })
            }),
            _ => None,
        };
        known.unwrap_or_else(|| Self::Other(part.clone()))
    }

    pub(super) fn to_json(&self) -> Json {
        match self {
            Self::Text { text, extra } => Fields::of(&object! {"type": "text", "text": text}).or(extra.clone()).json(),
            Self::Image { url, settings, extra } => {
                let image = Fields::default().with("url", url).or(settings.clone()).json();
                Fields::of(&object! {"type": "image_url", "image_url": image}).or(extra.clone()).json()
            }
            Self::Other(part) => part.clone(),
        }
    }
}

impl ToolCall {
    pub(super) fn new(id: &str, name: &str, arguments: &str) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
            is_custom: false,
            extra: Fields::default(),
        }
    }

    pub(super) fn read(call: &Json) -> Self {
        let is_custom = text(call, "type") == "custom";
        let (kind, key) = if is_custom { ("custom", "input") } else { ("function", "arguments") };
        let target = call.get(kind).cloned().unwrap_or_else(Json::null);
        // Some providers give the arguments as an object, and not as its text.
        let arguments = target.get(key).filter(|value| !value.is_null());
        let arguments = arguments.map_or("", |value| value.as_str().unwrap_or(value.text()));
        // Some give no text for a function without parameters, and others refuse to be sent that.
        let arguments = if !is_custom && arguments.trim().is_empty() { "{}" } else { arguments };
        let extra = Fields::of(call).without(&["id", "type", "index", "function", "custom"]).without_blanks();
        Self { is_custom, extra, ..Self::new(text(call, "id"), text(&target, "name"), arguments) }
    }

    fn to_json(&self) -> Json {
        let Self { id, name, arguments, .. } = self;
        let call = if self.is_custom {
            object! {"id": id, "type": "custom", "custom": object! {"name": name, "input": arguments}}
        } else {
            object! {"id": id, "type": "function", "function": object! {"name": name, "arguments": arguments}}
        };
        Fields::of(&call).or(self.extra.clone()).json()
    }
}

impl Reasoning {
    fn read(state: &Json) -> Result<Self, Error> {
        let dialect = Dialect::ALL.into_iter().find(|dialect| dialect.path() == text(state, "api"));
        let altered = || Code::InvalidArgument.error(format!("{REASONING} must be sent back as the reply gave it"));
        Ok(Self {
            origin: Origin { provider: text(state, "provider").into(), model: text(state, "model").into() },
            dialect: dialect.ok_or_else(altered)?,
            items: list(state, "items").to_vec(),
        })
    }

    fn to_json(&self) -> Json {
        let Origin { provider, model } = &self.origin;
        object! {"provider": provider, "model": model, "api": self.dialect.path(), "items": self.items}
    }
}
