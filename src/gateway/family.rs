//! What a hosted model's name says about it, whichever provider or proxy serves it.

use imagesize::ImageSize;

/// A model's name in lower case, without a router's prefix such as `openai/`.
#[derive(Default)]
pub struct Family(String);

impl Family {
    pub fn of(name: &str) -> Self {
        Self(name.rsplit('/').next().unwrap_or(name).to_lowercase())
    }

    /// `(5, 4)` for `gpt-5.4-mini`.
    fn gpt_version(&self) -> Option<(u32, u32)> {
        let rest = self.0.strip_prefix("gpt-")?;
        let version = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
        // Azure writes GPT-3.5 as `gpt-35`.
        Some((major.parse().ok().filter(|&major| major != 35)?, minor.parse().ok()?))
    }

    fn is_o_series(&self) -> bool {
        self.0.strip_prefix('o').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// The price list's id for its maker, if only the maker can serve it. Anyone can serve open weights.
    pub fn maker(&self) -> Option<&'static str> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| self.0.starts_with(prefix));
        match () {
            () if self.0.starts_with("gpt-oss") => None,
            () if self.is_o_series()
                || starts(&["gpt-", "chatgpt-", "ft:gpt-", "codex-", "computer-use", "text-embedding-"]) =>
            {
                Some("openai")
            }
            () if starts(&["claude-"]) => Some("anthropic"),
            () if starts(&["gemini-"]) => Some("google"),
            () if starts(&["grok-"]) => Some("x-ai"),
            () => None,
        }
    }

    /// OpenAI's reasoning models take their cap only in `max_completion_tokens`.
    pub fn refuses_max_tokens(&self) -> bool {
        self.is_o_series() || self.gpt_version() >= Some((5, 0))
    }

    /// OpenAI adds a tenth to the prices of these models at its regional hosts.
    pub fn has_regional_surcharge(&self) -> bool {
        self.gpt_version() >= Some((5, 4))
    }

    /// Closed models keep their reasoning out of their text, so a tag in it is part of the answer.
    pub fn may_reason_in_tags(&self) -> bool {
        // Bedrock puts a region and the maker before the name.
        self.maker().is_none() && !self.0.contains("anthropic.claude")
    }

    pub fn never_reasons(&self) -> bool {
        self.0.contains("non-reasoning")
    }

    /// It searches the web or runs tools, whatever the request says.
    pub fn runs_tools(&self) -> bool {
        let marks = [":online", "-search-preview", "-search-api", "deep-research", "multi-agent"];
        marks.iter().any(|mark| self.0.contains(mark)) || self.0.starts_with("compound")
    }

    /// The most that one image can count. `is_scaled` says that the request asks for `low` or `high` detail, and
    /// `size` gives the image's size, if that can be known.
    pub fn image_tokens(&self, is_scaled: bool, size: impl FnOnce() -> Option<ImageSize>) -> i64 {
        // Most models scale images down. Claude then counts the most, up to 4,784.
        const SCALED: i64 = 5000;
        let most = match () {
            // Eight tiles at 5,667, and 2,833 more.
            () if self.0.starts_with("gpt-4o-mini") => return 48_200,
            // At its original size an image is up to 30,000 patches, at 1.2 tokens each.
            () if self.gpt_version() >= Some((5, 4)) && !is_scaled => 36_100,
            () if self.0.starts_with("qwen") || self.0.starts_with("qvq") => 16_400,
            () => return SCALED,
        };
        // Neither counts more than a token for each square of 28 pixels.
        let squares = |size: ImageSize| (size.width.div_ceil(28) + 1).saturating_mul(size.height.div_ceil(28) + 1);
        size().and_then(|size| i64::try_from(squares(size)).ok()).unwrap_or(most).clamp(SCALED, most)
    }
}
