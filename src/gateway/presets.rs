//! What differs between providers: address, key, output cap, final errors and whose prices apply.

use reqwest::Url;

use super::provider::{Api, StructuredOutput};

/// What a provider's output cap does about reasoning, which is billed as output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReasoningCap {
    /// The cap covers it.
    Included,
    /// It has a cap of its own, `thinking_budget`.
    ThinkingBudget,
    /// Nothing caps it.
    None,
}

/// Where a provider's models are found in the built-in price list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    /// Under this id.
    Under(&'static str),
    /// The provider is unknown: a service that the list knows by its address, or else a proxy.
    Unknown,
    /// Nowhere.
    None,
}

#[derive(Clone, Copy)]
pub struct Preset {
    /// Empty for a provider that has no preset.
    pub name: &'static str,
    pub api: Api,
    pub base_url: &'static str,
    /// Domains that are the provider's, each with its subdomains.
    pub domains: &'static [&'static str],
    pub key_env: Option<&'static str>,
    /// The one that it honours. A cap that is silently ignored would break the budget.
    pub cap_field: &'static str,
    pub reasoning_cap: ReasoningCap,
    pub structured_output: StructuredOutput,
    pub responses_api: bool,
    /// False if it refuses `stream_options`, and sends a stream's usage unasked.
    pub takes_stream_options: bool,
    pub listing: Listing,
    /// It serves models on the operator's own machines, under any name.
    pub is_local: bool,
    /// Final errors of its own, beside `ACCOUNT_ERRORS`.
    pub final_errors: &'static [&'static str],
}

/// Words with which providers say that the account or key cannot be used, under a status that means something else.
/// They hold for every preset, as a proxy passes its provider's errors on.
const ACCOUNT_ERRORS: [&str; 20] = [
    // OpenAI
    "billing_hard_limit_reached",
    "billing_not_active",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
    // Anthropic
    "billing_error",
    "credit balance is too low",
    "API usage limits",
    "spend_limit_reached",
    "organization has been disabled",
    // Gemini
    "API_KEY_INVALID",
    "API key not valid",
    "Please pass a valid API key",
    "location is not supported",
    // xAI
    "Incorrect API key",
    "used all available credits",
    // Groq
    "blocked_api_access",
    "model_decommissioned",
    // DashScope and Moonshot
    "Arrearage",
    "exceeded_current_quota_error",
];

const PLAIN: Preset = Preset {
    name: "",
    api: Api::OpenAi,
    base_url: "",
    domains: &[],
    key_env: None,
    cap_field: "max_tokens",
    reasoning_cap: ReasoningCap::Included,
    structured_output: StructuredOutput::JsonSchema,
    responses_api: false,
    takes_stream_options: true,
    listing: Listing::Unknown,
    is_local: false,
    final_errors: &["insufficient_quota"],
};

const LOCAL: Preset = Preset { listing: Listing::None, is_local: true, ..PLAIN };

const OPENAI: Preset = Preset {
    name: "openai",
    base_url: "https://api.openai.com/v1",
    domains: &["api.openai.com"],
    key_env: Some("OPENAI_API_KEY"),
    cap_field: "max_completion_tokens",
    responses_api: true,
    listing: Listing::Under("openai"),
    ..PLAIN
};

const ANTHROPIC: Preset = Preset {
    name: "anthropic",
    api: Api::Anthropic,
    base_url: "https://api.anthropic.com/v1",
    domains: &["api.anthropic.com"],
    key_env: Some("ANTHROPIC_API_KEY"),
    listing: Listing::Under("anthropic"),
    ..PLAIN
};

const PRESETS: [Preset; 13] = [
    OPENAI,
    ANTHROPIC,
    Preset {
        name: "azure",
        // Each resource has an address of its own.
        base_url: "",
        domains: &[
            "openai.azure.com",
            "openai.azure.us",
            "openai.azure.cn",
            "cognitiveservices.azure.com",
            "api.cognitive.microsoft.com",
            "services.ai.azure.com",
        ],
        key_env: Some("AZURE_OPENAI_API_KEY"),
        listing: Listing::Under("azure"),
        ..OPENAI
    },
    Preset {
        name: "gemini",
        base_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        domains: &["generativelanguage.googleapis.com"],
        key_env: Some("GEMINI_API_KEY"),
        listing: Listing::Under("google"),
        // The id of a quota that lifts only at midnight.
        final_errors: &["PerDay"],
        ..PLAIN
    },
    Preset {
        name: "xai",
        base_url: "https://api.x.ai/v1",
        domains: &["api.x.ai"],
        key_env: Some("XAI_API_KEY"),
        cap_field: "max_completion_tokens",
        reasoning_cap: ReasoningCap::None,
        listing: Listing::Under("x-ai"),
        ..PLAIN
    },
    Preset {
        name: "openrouter",
        base_url: "https://openrouter.ai/api/v1",
        domains: &["openrouter.ai"],
        key_env: Some("OPENROUTER_API_KEY"),
        listing: Listing::Under("openrouter"),
        ..PLAIN
    },
    Preset {
        name: "mistral",
        base_url: "https://api.mistral.ai/v1",
        domains: &["mistral.ai"],
        key_env: Some("MISTRAL_API_KEY"),
        takes_stream_options: false,
        listing: Listing::Under("mistral"),
        ..PLAIN
    },
    Preset {
        name: "groq",
        base_url: "https://api.groq.com/openai/v1",
        domains: &["api.groq.com"],
        key_env: Some("GROQ_API_KEY"),
        cap_field: "max_completion_tokens",
        listing: Listing::Under("groq"),
        ..PLAIN
    },
    Preset {
        name: "deepseek",
        base_url: "https://api.deepseek.com/v1",
        domains: &["api.deepseek.com"],
        key_env: Some("DEEPSEEK_API_KEY"),
        structured_output: StructuredOutput::JsonObject,
        listing: Listing::Under("deepseek"),
        ..PLAIN
    },
    Preset {
        name: "dashscope",
        base_url: "https://dashscope.aliyuncs.com/compatible-mode/v1",
        domains: &[
            "dashscope.aliyuncs.com",
            "dashscope-intl.aliyuncs.com",
            "dashscope-us.aliyuncs.com",
            "dashscope-finance.aliyuncs.com",
            "maas.aliyuncs.com",
        ],
        key_env: Some("DASHSCOPE_API_KEY"),
        reasoning_cap: ReasoningCap::ThinkingBudget,
        structured_output: StructuredOutput::JsonObject,
        listing: Listing::None,
        // Its `insufficient_quota` is a throttle that lifts within a minute.
        final_errors: &[],
        ..PLAIN
    },
    Preset { name: "ollama", base_url: "http://127.0.0.1:11434/v1", ..LOCAL },
    Preset { name: "vllm", base_url: "http://127.0.0.1:8000/v1", ..LOCAL },
    Preset { name: "llama.cpp", base_url: "http://127.0.0.1:8080/v1", ..LOCAL },
];

impl Preset {
    pub fn named(name: &str) -> Result<Self, String> {
        PRESETS.into_iter().find(|preset| preset.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            format!("there is no preset {name:?}; use one of {}", PRESETS.map(|preset| preset.name).join(", "))
        })
    }

    /// The preset of the company whose API this is.
    pub fn of_api(api: Api) -> Self {
        match api {
            Api::OpenAi => OPENAI,
            Api::Anthropic => ANTHROPIC,
        }
    }

    /// The preset of a hosted service by its domain, or of a local server by its usual port.
    pub fn of_url(url: &str) -> Self {
        let Ok(url) = Url::parse(url) else { return PLAIN };
        let host = url.domain().unwrap_or_default().trim_end_matches('.');
        let is_under =
            |domain: &&str| host.strip_suffix(*domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
        // Ollama's port is its own. Elsewhere than on this machine, the others' are as likely to be a proxy's.
        let is_here = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]" | "0.0.0.0"));
        let is_at_port_of = |preset: &Preset| {
            (is_here || preset.name == "ollama")
                && Url::parse(preset.base_url).is_ok_and(|usual| usual.port() == url.port())
        };
        let fits = |preset: &Preset| preset.domains.iter().any(is_under) || (preset.is_local && is_at_port_of(preset));
        PRESETS.into_iter().find(fits).unwrap_or(PLAIN)
    }

    /// Whether this error means that trying the same provider again cannot help, whatever its status.
    pub fn is_final(&self, error: &str) -> bool {
        ACCOUNT_ERRORS.iter().chain(self.final_errors).any(|words| error.contains(words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_is_recognised_at_each_of_its_hosts_and_at_no_other() {
        for (url, name) in [
            ("https://eu.api.openai.com/v1", "openai"),
            ("HTTPS://API.OpenAI.com./v1", "openai"),
            ("https://shop.openai.azure.com/openai/v1", "azure"),
            ("https://shop.services.ai.azure.com/openai/v1", "azure"),
            ("https://shop.cognitiveservices.azure.com", "azure"),
            ("https://dashscope-us.aliyuncs.com/compatible-mode/v1", "dashscope"),
            ("https://cn-hongkong.dashscope.aliyuncs.com/compatible-mode/v1", "dashscope"),
            ("https://ws-1.ap-southeast-1.maas.aliyuncs.com/compatible-mode/v1", "dashscope"),
            ("https://eu-west-1.api.x.ai/v1", "xai"),
            ("https://api.eu.mistral.ai/v1", "mistral"),
            ("https://eu.openrouter.ai/api/v1", "openrouter"),
            ("http://gpu-box:11434/v1", "ollama"),
            ("https://api.openai.com.example.com/v1", ""),
            ("https://notopenrouter.ai/v1", ""),
            ("https://example.com/api.openai.com/v1", ""),
            ("http://127.0.0.1:4000/v1", ""),
            ("https://proxy.example.com:8080/v1", ""),
        ] {
            assert_eq!(Preset::of_url(url).name, name, "{url}");
        }
        for preset in PRESETS.iter().filter(|preset| !preset.base_url.is_empty()) {
            assert_eq!(Preset::of_url(preset.base_url).name, preset.name);
        }
    }
}
