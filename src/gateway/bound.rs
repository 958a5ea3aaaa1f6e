//! The most that a request can use, and what decides its price. Every field counts, known or not, as any may reach
//! the prompt.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use imagesize::ImageSize;
use indexmap::IndexMap;
use ripieno_core::{Json, shorten};

use super::{
    catalog::Model,
    fields::{Field, Part, Tool},
    pricing::Tier,
};

/// For the punctuation and role markers round each key and value. A message has five, and templates use fewer.
const TOKENS_PER_NODE: i64 = 3;
/// Providers explain tools to the model in a prompt of their own.
const TOOL_PROMPT_TOKENS: i64 = 600;
/// A tool that the caller runs, but whose description the provider supplies.
const STOCK_TOOL_TOKENS: i64 = 1500;
const STOCK_TOOLSET_TOKENS: i64 = 10_000;
/// OpenRouter's plugins that cost nothing.
const FREE_PLUGINS: [&str; 3] = ["context-compression", "moderation", "response-healing"];
/// Those that have a fee or add input. Any other may call other models.
const PAID_PLUGINS: [&str; 3] = ["file-parser", "web", "web-fetch"];

/// What one request may use.
#[derive(Clone, Default)]
pub struct Needs {
    pub input_tokens: i64,
    pub output_tokens: i64,
    /// Why there is no bound. The counts are then of what can be seen.
    pub unbounded: Option<String>,
    pub tier: Tier,
    /// Anthropic's `inference_geo`, unless it is `global`.
    pub region: Option<String>,
    /// It asks for a cache entry that lasts longer than usual, and costs more.
    pub long_cache: bool,
    pub files: bool,
    pub audio_input: bool,
    pub audio_output: bool,
    /// The provider may first summarize the input, in a model call of its own.
    pub compacts: bool,
    pub other_models: OtherModels,
}

/// The models that a request lets the provider call beside the one that it is for.
#[derive(Clone, Default)]
pub struct OtherModels {
    /// By the provider's names for them.
    pub named: Vec<String>,
    /// What lets the provider call models that the request does not name.
    pub unnamed: Option<String>,
}

impl OtherModels {
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.unnamed.is_none()
    }
}

impl Needs {
    /// Everything but the output, which follows from the cap.
    pub fn of(fields: &IndexMap<String, Json>, model: &Model) -> Self {
        let mut counter = Counter { model, needs: Needs::default(), hidden_input: false };
        if model.family.runs_tools() {
            counter.refuse(format!("model {:?} has the provider run tools", model.name));
        }
        let given = fields.iter().filter(|(_, value)| !value.is_null());
        let visible = model.overhead_tokens + given.map(|(key, value)| counter.field(key, value)).sum::<i64>();
        let hidden = model.context_tokens.filter(|_| counter.hidden_input).unwrap_or(0);
        Needs { input_tokens: visible.max(hidden), ..counter.needs }
    }
}

struct Counter<'a> {
    model: &'a Model,
    needs: Needs,
    /// The provider adds input that the request does not show.
    hidden_input: bool,
}

fn text_at<'a>(value: &'a Json, key: &str) -> Option<&'a str> {
    value.get(key)?.as_str()
}

fn has(value: &Json, key: &str) -> bool {
    value.get(key).is_some_and(|value| !value.is_null())
}

/// The items of a list, or else the value itself.
fn items(value: &Json) -> impl Iterator<Item = Json> {
    value.elements().chain((!value.is_list()).then(|| value.clone()))
}

/// Whether a field is there only to say that its feature is not wanted.
fn is_off(value: &Json) -> bool {
    value.text() == "false"
        || (value.is_list() && value.count() == Some(0))
        || value.get("enabled").is_some_and(|enabled| enabled.text() == "false")
        || text_at(value, "mode") == Some("off")
}

/// An object with half a surrogate pair in a key. The provider may read what the server cannot.
fn is_unreadable(value: &Json) -> bool {
    value.is_object() && value.count().is_none()
}

/// The size of an image that is given as a data URL.
fn image_size(part: &Json) -> Option<ImageSize> {
    /// Room for a photograph's metadata, which comes before its size. A multiple of four.
    const HEAD_CHARS: usize = 256 << 10;
    let image = part.get("image_url")?;
    let url = image.as_str().or_else(|| text_at(image, "url"))?;
    let data = url.strip_prefix("data:")?.split_once(";base64,")?.1.as_bytes();
    imagesize::blob_size(&BASE64_STANDARD.decode(&data[..data.len().min(HEAD_CHARS)]).ok()?).ok()
}

impl Counter<'_> {
    fn refuse(&mut self, why: String) {
        self.needs.unbounded.get_or_insert(why);
    }

    fn hidden(&mut self, what: &str) {
        self.hidden_input = true;
        if self.model.context_tokens.is_none() {
            let name = &self.model.name;
            self.refuse(format!(
                "{what} names input that the provider keeps, and model {name:?} has no context_tokens"
            ));
        }
    }

    /// `name` is `None` where the provider chooses the model.
    fn other_model(&mut self, what: &str, name: Option<&str>) {
        self.refuse(format!("{what} lets the provider call other models"));
        match name {
            Some(name) => self.needs.other_models.named.push(name.into()),
            None => _ = self.needs.other_models.unnamed.get_or_insert_with(|| what.into()),
        }
    }

    fn field(&mut self, key: &str, value: &Json) -> i64 {
        let word = || value.as_str().map_or_else(|| value.text().to_lowercase(), str::to_lowercase);
        match Field::of(key) {
            Field::Setting => return 0,
            Field::Content => return self.value(value, true),
            Field::Tools => return self.tools(value),
            Field::Text => {}
            _ if is_off(value) => {}
            Field::StoredInput => self.hidden(key),
            Field::Continuation => {
                if text_at(value, "type") == Some("continue")
                    || has(value, "previous_message_id")
                    || has(value, "token")
                {
                    self.hidden(key);
                }
            }
            Field::ProviderWork => self.refuse(format!("{key} has the provider run tools")),
            Field::Compaction => {
                let only_clears = |edit: &Json| text_at(edit, "type").is_some_and(|kind| kind.starts_with("clear_"));
                self.needs.compacts |= !items(value.get("edits").unwrap_or(value)).all(|edit| only_clears(&edit));
            }
            Field::Tier => self.needs.tier.add(Tier::of_service(&word(), self.model)),
            Field::Speed => self.needs.tier.add(Tier::of_speed(&word())),
            Field::Region => self.needs.region = Some(word()).filter(|region| region != "global"),
            Field::Modalities if !value.is_list() => self.needs.audio_output = true,
            Field::Modalities => {
                for modality in items(value) {
                    match modality.as_str() {
                        Some("text") => {}
                        Some("audio") => self.needs.audio_output = true,
                        _ => self.refuse(format!("{key} asks for output that is neither text nor audio")),
                    }
                }
            }
            Field::Reasoning => self.reasoning(value),
            Field::OtherModels => {
                for entry in items(value) {
                    // A bare string is a policy, such as "default", and not a model.
                    let name = entry.as_str().or_else(|| text_at(&entry, "model")).filter(|_| value.is_list());
                    self.other_model(key, name);
                }
            }
            Field::Routing => self.other_model(key, None),
            Field::Plugins => items(value).filter(|plugin| !is_off(plugin)).for_each(|plugin| self.plugin(&plugin)),
            Field::Google => {
                for (key, value) in value.get("google").and_then(Json::as_map).into_iter().flatten() {
                    match key.as_str() {
                        "cached_content" => self.hidden(key),
                        "tools" if !is_off(value) => self.refuse("extra_body has the provider run tools".into()),
                        _ => {}
                    }
                }
            }
        }
        self.value(value, false)
    }

    fn reasoning(&mut self, settings: &Json) {
        if let Some(mode) = text_at(settings, "mode").filter(|&mode| mode != "standard") {
            self.refuse(format!(
                "the reasoning mode {:?} has the provider make several model calls",
                shorten(mode, 64)
            ));
        }
        if settings.get("experimental").is_some_and(|experimental| has(experimental, "persistent")) {
            self.refuse("persistent reasoning is bounded only by time".into());
        }
    }

    fn plugin(&mut self, plugin: &Json) {
        let id = text_at(plugin, "id").unwrap_or_default();
        let what = format!("{:?} in plugins", shorten(id, 64));
        if PAID_PLUGINS.contains(&id) {
            self.refuse(format!("{what} is run by the provider"));
        } else if !FREE_PLUGINS.contains(&id) {
            self.other_model(&what, None);
        }
    }

    /// No tokenizer makes more than one token of a byte.
    fn text(&self, text: &str) -> i64 {
        self.model.tokenizer.map_or(text.len(), |tokenizer| tokenizer.count(text)) as i64
    }

    fn tools(&mut self, tools: &Json) -> i64 {
        if tools.is_null() || is_off(tools) {
            return self.value(tools, false);
        }
        // Twice, as templates write tools out as JSON again, with their own indentation and escapes.
        TOOL_PROMPT_TOKENS + 2 * self.value(tools, false) + items(tools).map(|tool| self.tool(&tool)).sum::<i64>()
    }

    /// What a tool adds beyond its own text.
    fn tool(&mut self, tool: &Json) -> i64 {
        let Some(kind) = text_at(tool, "type") else { return 0 };
        let runs_at_caller = text_at(tool, "execution") == Some("client")
            || match tool.get("environment").filter(|environment| !environment.is_null()) {
                Some(environment) => text_at(environment, "type") == Some("local"),
                None => kind == "shell",
            };
        let what = || format!("the tool {:?}", shorten(kind, 64));
        match Tool::of(kind) {
            Tool::Described => return 0,
            Tool::Group => return tool.get("tools").into_iter().flat_map(items).map(|tool| self.tool(&tool)).sum(),
            Tool::Stock => {}
            Tool::StockSet => return STOCK_TOOLSET_TOKENS,
            Tool::Either if runs_at_caller => {}
            Tool::Either | Tool::Hosted => {
                self.refuse(format!("{} is run by the provider", what()));
                if let Some(name) = text_at(tool, "model") {
                    self.other_model(&what(), Some(name));
                }
            }
            Tool::Delegating => self.other_model(&what(), text_at(tool, "model").filter(|_| !has(tool, "parameters"))),
        }
        STOCK_TOOL_TOKENS
    }

    /// `in_content` is false inside schemas and tools' arguments, where `"type": "image"` is only text.
    fn value(&mut self, value: &Json, in_content: bool) -> i64 {
        if is_unreadable(value) {
            self.other_model("an object with a key that is not valid Unicode", None);
        }
        TOKENS_PER_NODE
            + match value.as_str() {
                Some(text) => self.text(text),
                None if value.is_list() => value.elements().map(|item| self.value(&item, in_content)).sum(),
                None if value.count().is_some() => match in_content.then(|| self.part(value)).flatten() {
                    Some(tokens) => tokens,
                    None => self.entries(value, in_content),
                },
                _ => value.size() as i64,
            }
    }

    fn entries(&mut self, object: &Json, in_content: bool) -> i64 {
        let mut total = 0;
        for (key, value) in object.fields() {
            self.needs.long_cache |= key == "ttl" && value.as_str().is_some_and(|ttl| !ttl.ends_with('m'));
            let holds_content = matches!(&*key, "content" | "output" | "source");
            total += self.text(&key) + self.value(&value, in_content && holds_content);
        }
        total
    }

    /// What to hold for a part whose size in tokens does not follow from its text.
    fn part(&mut self, part: &Json) -> Option<i64> {
        if part.get("audio").is_some_and(|audio| audio.get("id").is_some()) {
            self.needs.audio_input = true;
            self.hidden("a message's audio");
        }
        // A reference may leave out its type.
        if has(part, "id") && !has(part, "type") && !has(part, "role") {
            self.hidden("item_reference");
        }
        let kind = text_at(part, "type")?;
        let media_tokens = match Part::of(kind) {
            Part::Text => return None,
            Part::Image => {
                let detail = text_at(part, "detail").or_else(|| text_at(part.get("image_url")?, "detail"));
                let is_scaled = matches!(detail, Some("low" | "high"));
                self.model
                    .image_tokens
                    .unwrap_or_else(|| self.model.family.image_tokens(is_scaled, || image_size(part)))
            }
            Part::File if matches!(part.get("source").and_then(|it| text_at(it, "type")), Some("text" | "content")) => {
                return None;
            }
            class @ (Part::File | Part::Audio) => {
                self.needs.files = true;
                self.needs.audio_input |= class == Part::Audio;
                if self.model.file_tokens.is_none() {
                    let name = &self.model.name;
                    self.refuse(format!(
                        "a part of type {kind:?} has no known size, as model {name:?} has no file_tokens"
                    ));
                }
                self.model.file_tokens.unwrap_or(0)
            }
            Part::Reference => {
                self.hidden(kind);
                return None;
            }
            Part::Sealed => {
                if has(part, "id") && !has(part, "encrypted_content") {
                    self.hidden(&format!("a {kind} item without encrypted_content"));
                }
                // Anthropic's summary carries the changes to the tools that it replaces.
                let changes = part.get("tool_changes")?;
                return Some(self.value(changes, true) + self.entries(part, false));
            }
            Part::Tools => {
                if let Some(settings) = part.get("reasoning") {
                    self.reasoning(settings);
                }
                let declared = part.get("tools").or_else(|| part.get("tool")?.get("definition"))?;
                return Some(self.tools(declared) + self.entries(part, false));
            }
            Part::Compaction => {
                self.needs.compacts = true;
                return None;
            }
        };
        // Only the media is left out of the count: a caption or a cache marker is not.
        let rest = ["title", "context", "cache_control", "prompt_cache_breakpoint"];
        Some(
            media_tokens
                + rest.iter().filter_map(|key| part.get(key)).map(|value| self.value(value, false)).sum::<i64>(),
        )
    }
}
