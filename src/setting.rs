//! The kinds of value that several tables of the operator's config have.

use std::{ops::Range, time::Duration};

use ripieno_core::parse_duration;
use serde::{Deserialize, Deserializer, de::Error};
use toml::Spanned;

/// A mistake, with the bytes of the file where it stands.
pub struct ConfigError(pub Range<usize>, pub String);

pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map(Some).map_err(D::Error::custom)
}

/// An address that the server is to send requests to. No message shows it, as it may hold a secret.
pub fn http_url(url: &Spanned<String>) -> Result<reqwest::Url, ConfigError> {
    let parsed = reqwest::Url::parse(url.get_ref().trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    parsed.ok_or_else(|| ConfigError(url.span(), "this must be an http:// or https:// URL".into()))
}

/// The value of a variable that the config names.
pub fn variable(name: &Spanned<String>) -> Result<String, ConfigError> {
    std::env::var(name.get_ref())
        .map_err(|_| ConfigError(name.span(), "the variable that this names is not set for the server".into()))
}

/// A variable of the environment, unless it is blank.
pub fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
