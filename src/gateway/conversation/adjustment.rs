//! Changes to a request that a provider's refusal calls for.
//!
//! These habits differ by model, and proxies hide which model it is. So they are learnt from the refusal, which costs
//! nothing and stays in the log, and not from a list of names that each new model would outdate.

#[derive(Clone, Copy, PartialEq)]
pub enum Adjustment {
    /// The model, or its use of tools, is served only by the Responses API.
    UseResponses,
    /// A sampling option that a reasoning model does not take.
    Without(&'static str),
    /// An older Claude takes a budget for thinking, and no effort.
    ThinkingBudget,
    /// Gemini wants a signature on tool calls that another model made.
    PlaceholderSignatures,
    /// DeepSeek and Kimi want reasoning on turns that another model wrote.
    EmptyReasoning,
    /// The provider does not take another's ids for tool calls.
    ShortCallIds,
    /// Mistral takes no user's message straight after a tool's result.
    AssistantAfterTools,
    /// The provider has no `developer` role.
    SystemRole,
    /// OpenAI refuses a schema with an array that does not say what its items are.
    ArrayItems,
    /// The model has no encrypted reasoning, or refuses what it wrote, as when earlier turns were dropped.
    WithoutReasoning,
}

const UNSUPPORTED: &[&str] = &[
    "unsupported",
    "not support",
    "deprecated",
    "not permitted",
    "not allowed",
    "unknown parameter",
    "unrecognized",
    "only be set to 1",
    "only be 1",
    "only 1 is allowed",
];

/// An adjustment applies if the refusal has a phrase from each of its lists.
const RULES: [(Adjustment, &[&[&str]]); 14] = [
    (Adjustment::UseResponses, &[&["v1/responses", "responses api"]]),
    (Adjustment::Without("temperature"), &[&["temperature"], UNSUPPORTED]),
    (Adjustment::Without("top_p"), &[&["top_p"], UNSUPPORTED]),
    (Adjustment::Without("top_k"), &[&["top_k"], UNSUPPORTED]),
    (Adjustment::ThinkingBudget, &[&["adaptive", "effort"], UNSUPPORTED]),
    (Adjustment::PlaceholderSignatures, &[&["thought_signature", "thought signature"]]),
    (Adjustment::EmptyReasoning, &[&["reasoning_content"], &["missing", "passed back"]]),
    (Adjustment::ShortCallIds, &[&["tool call id was"]]),
    (Adjustment::ShortCallIds, &[&["tool_calls"], &["string too long"]]),
    (Adjustment::AssistantAfterTools, &[&["role 'user' after role 'tool'"]]),
    (Adjustment::SystemRole, &[&["developer"], &["role"]]),
    (Adjustment::ArrayItems, &[&["array schema missing items"]]),
    (Adjustment::WithoutReasoning, &[&["encrypted content", "invalid_encrypted_content"]]),
    (Adjustment::WithoutReasoning, &[&["invalid `signature` in `thinking`"]]),
];

impl Adjustment {
    /// Those that a provider's HTTP error calls for.
    pub fn called_for(status: u16, body: &str) -> Vec<Self> {
        if !matches!(status, 400 | 404 | 422) {
            return Vec::new();
        }
        let body = body.to_lowercase();
        let has_any = |phrases: &&[&str]| phrases.iter().any(|phrase| body.contains(phrase));
        RULES.into_iter().filter(|(_, lists)| lists.iter().all(has_any)).map(|(adjustment, _)| adjustment).collect()
    }
}
