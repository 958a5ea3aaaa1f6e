//! Gives a new project's model, `default`, to the provider whose key the user has.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::Path,
};

use crate::cli::{env_file::Variables, exit::Stop};

pub const DEFAULT_MODEL: &str = "default";
pub const CONFIG_FILE: &str = "ripieno.toml";

pub const HOW_TO_GET_A_MODEL: &str = r#"There is no model yet, so only plans without one can run. Do one of these:
  - Put a provider's key in .env, such as OPENAI_API_KEY=… or ANTHROPIC_API_KEY=…
  - Run llama.cpp's server, and put OPENAI_BASE_URL=http://127.0.0.1:8080/v1 in .env
  - Install Ollama, run `ollama pull qwen3`, and put this in ripieno.toml:
      [providers.ollama]
      preset = "ollama"
      [models.default]
      provider = "ollama"
      name = "qwen3""#;

/// Presets in order of preference, each with a general model of its provider's.
const CHOICES: [(&str, &str); 8] = [
    ("openai", "gpt-6-luna"),
    ("anthropic", "claude-sonnet-5-6"),
    ("gemini", "gemini-3.8-flash"),
    ("deepseek", "deepseek-flash"),
    ("dashscope", "qwen3.8-max"),
    ("mistral", "mistral-medium-latest"),
    ("groq", "openai/gpt-oss-120b"),
    ("openrouter", "anthropic/claude-sonnet-5.6"),
];

pub struct Choice {
    key_name: String,
    preset: &'static str,
    model: &'static str,
}

impl Choice {
    pub fn from_keys(variables: &Variables) -> Option<Self> {
        let choice = |(preset, model): (&'static str, &'static str)| Self {
            key_name: format!("{}_API_KEY", preset.to_uppercase()),
            preset,
            model,
        };
        CHOICES.into_iter().map(choice).find(|choice| variables.get(&choice.key_name).is_some())
    }

    pub fn config(&self) -> String {
        let Self { key_name, preset, model } = self;
        // The server makes these two from its environment. A table would hide their BASE_URL variables.
        let provider = match *preset {
            "openai" | "anthropic" => String::new(),
            _ => format!("[providers.{preset}]\npreset = \"{preset}\"\n\n"),
        };
        format!(
            "# The key comes from {key_name}. `name` can be any of the provider's models.\n\
             {provider}[models.{DEFAULT_MODEL}]\nprovider = \"{preset}\"\nname = \"{model}\"\n"
        )
    }

    /// Writes the config unless there is one, and returns whether it did.
    pub fn write_config(&self, path: &Path) -> Result<bool, Stop> {
        match File::create_new(path).and_then(|mut file| file.write_all(self.config().as_bytes())) {
            Ok(()) => {
                eprintln!("wrote {}, which uses {} with {}", path.display(), self.model, self.key_name);
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(Stop::Usage(format!("cannot write {}: {error}", path.display()))),
        }
    }
}
