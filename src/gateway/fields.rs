//! How each field, tool and content part of a request bears on its cost.
//!
//! `tests/gateway/test_fields.py` fails when the official SDKs have one that these tables lack.

use std::{collections::HashMap, sync::LazyLock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    /// The server sets or checks it, and it adds no input.
    Setting,
    /// It costs at most its own text. A field that is in no table is taken for this.
    Text,
    /// Messages, whose parts may be media.
    Content,
    Tools,
    /// It names input that the provider keeps.
    StoredInput,
    /// Like `StoredInput`, if it continues an earlier call.
    Continuation,
    /// It has the provider run tools or further model calls.
    ProviderWork,
    /// It may have the provider summarize the input in a model call of its own.
    Compaction,
    /// It chooses the prices that apply.
    Tier,
    Speed,
    Region,
    /// It may ask for audio or images as output.
    Modalities,
    /// It may choose a mode in which the output cap does not bound the reasoning.
    Reasoning,
    /// It names other models that may answer.
    OtherModels,
    /// It lets the provider choose other models.
    Routing,
    /// OpenRouter's plugins.
    Plugins,
    /// Gemini's own settings.
    Google,
}

const FIELDS: &[(Field, &str)] = &[
    (
        Field::Setting,
        "model stream stream_options max_tokens max_completion_tokens max_output_tokens n temperature top_p",
    ),
    (Field::Content, "messages input system instructions"),
    (Field::Tools, "tools functions"),
    (Field::StoredInput, "previous_response_id conversation prompt cached_content"),
    (Field::Continuation, "thread resumption"),
    (Field::ProviderWork, "web_search_options mcp_servers container multi_agent image_config"),
    (Field::ProviderWork, "enable_search enable_code_interpreter search_parameters search_settings deferred_tools"),
    (Field::Compaction, "context_management compaction"),
    (Field::Tier, "service_tier"),
    (Field::Speed, "speed"),
    (Field::Region, "inference_geo"),
    (Field::Modalities, "modalities audio"),
    (Field::Reasoning, "reasoning"),
    (Field::OtherModels, "models fallbacks context_window_fallbacks content_policy_fallbacks"),
    (Field::Routing, "preset compound_custom"),
    (Field::Plugins, "plugins"),
    (Field::Google, "extra_body"),
    // `background` is refused outright, a `prediction` is held as output too, and a `ttl` is seen wherever it is.
    (Field::Text, "background background_options prediction cache_control prompt_cache_options"),
    (Field::Text, "access_programs billing_policy diagnostics dimensions encoding_format fallback_credit_token"),
    (Field::Text, "frequency_penalty function_call image include logit_bias logprobs max_tool_calls metadata"),
    (Field::Text, "moderation output_config parallel_tool_calls presence_penalty prompt_cache_key"),
    (Field::Text, "prompt_cache_retention reasoning_effort response_format safety_identifier seed"),
    (Field::Text, "server_timeout_minutes stop stop_sequences storage_routing store text thinking tool_choice"),
    (Field::Text, "top_k top_logprobs truncation user verbosity"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    /// The request describes it, and the caller runs it.
    Described,
    /// A group of other tools.
    Group,
    /// The provider describes it, and the caller runs it.
    Stock,
    /// A family of such tools.
    StockSet,
    /// The provider runs it, unless the tool says that the caller does.
    Either,
    /// The provider runs it. A tool that is in no table is taken for this.
    Hosted,
    /// The provider runs it by calling another model.
    Delegating,
}

/// By type, without the date that ends a version's name.
const TOOLS: &[(Tool, &str)] = &[
    (Tool::Described, "function custom"),
    (Tool::Group, "namespace"),
    (Tool::Stock, "apply_patch bash computer computer_use_preview local_shell memory text_editor wait"),
    (Tool::StockSet, "browser_toolset computer_toolset"),
    (Tool::Either, "shell tool_search video_read"),
    (Tool::Hosted, "clock code_execution code_interpreter file_search image_generation mcp mcp_toolset"),
    (Tool::Hosted, "programmatic_tool_calling tool_search_tool_bm25 tool_search_tool_regex"),
    (Tool::Hosted, "web_fetch web_search web_search_preview"),
    (Tool::Delegating, "advisor openrouter:advisor openrouter:subagent openrouter:fusion"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// It costs at most its own text. A part that is in no table is taken for this.
    Text,
    Image,
    Audio,
    /// A file or a video, unless it holds its own text.
    File,
    /// It names input that the provider keeps.
    Reference,
    /// Like `Reference`, unless it comes with its `encrypted_content`.
    Sealed,
    /// It declares more tools.
    Tools,
    /// It has the provider summarize the input.
    Compaction,
}

const PARTS: &[(Part, &str)] = &[
    (Part::Image, "image image_url input_image computer_screenshot image_generation_call"),
    (Part::Audio, "input_audio audio_url"),
    (Part::File, "file input_file document document_url container_upload video video_url input_video"),
    (Part::File, "input_video_reference"),
    (Part::Reference, "item_reference file_search_call web_search_call"),
    (Part::Sealed, "reasoning compaction"),
    (Part::Tools, "additional_tools configuration_update tool_search_output tool_addition"),
    (Part::Compaction, "compaction_trigger"),
    (Part::Text, "text input_text output_text reasoning_text refusal message thinking redacted_thinking"),
    (Part::Text, "search_result browser_state fallback current_time_reminder reasoning_deadline"),
    (Part::Text, "tool_use tool_result tool_reference tool_removal server_tool_use"),
    (Part::Text, "function_call function_call_output custom_tool_call custom_tool_call_output tool_search_call"),
    (Part::Text, "apply_patch_call apply_patch_call_output computer_call computer_call_output"),
    (Part::Text, "local_shell_call local_shell_call_output shell_call shell_call_output clock_call clock_call_output"),
    (Part::Text, "video_metadata_call video_metadata_call_output video_read_call video_read_call_output"),
    (Part::Text, "agent_message encrypted_content multi_agent_call multi_agent_call_output"),
    (Part::Text, "code_interpreter_call program program_output"),
    (Part::Text, "mcp_approval_request mcp_approval_response mcp_call mcp_list_tools"),
    (Part::Text, "mcp_tool_listing mcp_tool_result mcp_tool_use"),
    (Part::Text, "advisor_tool_result bash_code_execution_tool_result code_execution_tool_result"),
    (Part::Text, "text_editor_code_execution_tool_result tool_search_tool_result"),
    (Part::Text, "web_fetch_tool_result web_search_tool_result"),
];

/// The tables are searched for each part of each request, so they are indexed once.
fn index<T: Copy>(table: &'static [(T, &'static str)]) -> HashMap<&'static str, T> {
    table.iter().flat_map(|&(class, names)| names.split(' ').map(move |name| (name, class))).collect()
}

type Index<T> = LazyLock<HashMap<&'static str, T>>;

impl Field {
    /// Servers written in Go match names in any letter case, and take `ſ` for `s`.
    pub fn of(name: &str) -> Self {
        static INDEX: Index<Field> = Index::new(|| index(FIELDS));
        INDEX.get(name.to_uppercase().to_lowercase().as_str()).copied().unwrap_or(Field::Text)
    }
}

impl Tool {
    pub fn of(kind: &str) -> Self {
        static INDEX: Index<Tool> = Index::new(|| index(TOOLS));
        let family = kind.find("_20").map_or(kind, |date| &kind[..date]);
        INDEX.get(family).copied().unwrap_or(Tool::Hosted)
    }
}

impl Part {
    pub fn of(kind: &str) -> Self {
        static INDEX: Index<Part> = Index::new(|| index(PARTS));
        INDEX.get(kind).copied().unwrap_or(Part::Text)
    }
}
