//! Files as users' JSON names them: `{"$file": ID, "name": …, "size": …, "media_type": …}`.

use std::fmt;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::{Code, Digest, Error, Json, Name, shorten};

const PREFIX: &str = "file_";
const ID_DIGITS: usize = 32;
const MAX_LABEL_BYTES: usize = 255;
const UNKNOWN_TYPE: &str = "application/octet-stream";
/// The server has the only such list, so that a name gives one type in every language and on every machine.
const TYPES: [(&str, &str); 24] = [
    ("csv", "text/csv"),
    ("docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    ("gif", "image/gif"),
    ("gz", "application/gzip"),
    ("htm", "text/html"),
    ("html", "text/html"),
    ("jpeg", "image/jpeg"),
    ("jpg", "image/jpeg"),
    ("json", "application/json"),
    ("md", "text/markdown"),
    ("mp3", "audio/mpeg"),
    ("mp4", "video/mp4"),
    ("pdf", "application/pdf"),
    ("png", "image/png"),
    ("pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"),
    ("svg", "image/svg+xml"),
    ("tar", "application/x-tar"),
    ("txt", "text/plain"),
    ("wav", "audio/wav"),
    ("webp", "image/webp"),
    ("xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ("xml", "application/xml"),
    ("yaml", "application/yaml"),
    ("zip", "application/zip"),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId(String);

impl FileId {
    pub fn from_digest(digest: Digest) -> Self {
        Self(format!("{PREFIX}{}", hex::encode(&digest.0[..ID_DIGITS / 2])))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix(PREFIX)?;
        let is_id = digits.len() == ID_DIGITS && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        is_id.then(|| Self(text.into()))
    }

    /// The files that a JSON text refers to, in order. It builds no value, so it suits a text of any size. A `$file`
    /// whose value is not an id is the user's own data.
    pub fn all_in(json: &str) -> IndexSet<Self> {
        const KEY: &str = "\"$file\"";
        // Nearly every text has none, and this search is much the faster.
        if !json.contains(KEY) {
            return IndexSet::new();
        }
        let read = |(start, _): (usize, &str)| {
            let value = json[start + KEY.len()..].trim_start().strip_prefix(':')?.trim_start().strip_prefix('"')?;
            let (id, rest) = value.split_at_checked(PREFIX.len() + ID_DIGITS)?;
            Self::parse(id).filter(|_| rest.starts_with('"') && !json[..start].ends_with('\\'))
        };
        json.match_indices(KEY).filter_map(read).collect()
    }

    /// Every id in a text, even in a reference that is quoted in a string.
    pub fn mentioned_in(text: &str) -> IndexSet<Self> {
        let read = |(start, _): (usize, &str)| Self::parse(text.get(start..start + PREFIX.len() + ID_DIGITS)?);
        text.match_indices(PREFIX).filter_map(read).collect()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A file's name, which is safe to join to a folder's path, and its media type, which is safe in a header.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileLabel {
    pub name: String,
    pub media_type: String,
}

impl FileLabel {
    /// Either may be empty.
    pub fn new(name: &str, media_type: &str) -> Result<Self, Error> {
        let name = if name.is_empty() { "file" } else { name };
        // Characters that turn the direction of text could disguise its extension.
        let is_forbidden =
            |c: char| c.is_control() || matches!(c, '/' | '\\' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if name.len() > MAX_LABEL_BYTES || name.contains(is_forbidden) || matches!(name, "." | "..") {
            return Err(Code::InvalidArgument.error(format!(
                "{:?} cannot name a file: a name has at most {MAX_LABEL_BYTES} bytes, no slash, backslash or \
                 control character, and is not \".\" or \"..\"",
                shorten(name, 100)
            )));
        }
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let guess = TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension));
        let media_type = if media_type.is_empty() { guess.map_or(UNKNOWN_TYPE, |(_, it)| *it) } else { media_type };
        let label = Self { name: name.into(), media_type: media_type.into() };
        let is_token =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "!#$&^_.+-".contains(c));
        let is_valid = media_type.len() <= MAX_LABEL_BYTES
            && media_type.chars().all(|c| c.is_ascii_graphic() || c == ' ')
            && label.essence().split_once('/').is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype));
        if !is_valid {
            let message = format!("{:?} is not a media type, such as \"image/png\"", shorten(media_type, 100));
            return Err(Code::InvalidArgument.error(message));
        }
        Ok(label)
    }

    /// The media type in lower case, without parameters.
    pub fn essence(&self) -> String {
        self.media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }
}

/// Its serde form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub id: FileId,
    pub label: FileLabel,
    pub size: u64,
    pub sha256: Digest,
    /// The agent that wrote it, or `@key:NAME`.
    pub author: Name,
}

impl File {
    pub fn reference(&self) -> Json {
        let FileLabel { name, media_type } = &self.label;
        Json::of(&serde_json::json!({"$file": self.id, "name": name, "size": self.size, "media_type": media_type}))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]
        #[test]
        fn references_are_found_however_they_are_spaced_and_not_in_strings(seeds: [u8; 3], text in r#"["$file:\\ 你]{0,30}"#) {
            let [first, second, quoted] = [0, 1, 2].map(|n| FileId::from_digest(Digest::of(&[&seeds, &[n]])));
            let value = json!({
                "a": [text, {"name": text, "$file": first}, {"$file": text}, {"$file": format!("{quoted}0")}],
                "b": json!({"$file": quoted}).to_string(),
                "c": ["$file", quoted, {"$file": second}, {"$file": first}],
                "d\"$file": quoted,
            });
            for written in [value.to_string(), format!("{value:#}")] {
                prop_assert_eq!(Vec::from_iter(FileId::all_in(&written)), [first.clone(), second.clone()]);
            }
        }

        #[test]
        fn a_label_cannot_leave_its_folder_or_its_header(name in r"[a./\\\n你\u{202e}]{0,4}", media_type in r"[a/; \r\n你]{0,5}") {
            if let Ok(label) = FileLabel::new(&name, &media_type) {
                let parts: Vec<_> = std::path::Path::new(&label.name).components().collect();
                prop_assert!(matches!(parts[..], [std::path::Component::Normal(_)]));
                prop_assert_eq!(label.name.find('\u{202e}'), None);
                prop_assert!(label.media_type.is_ascii() && !label.media_type.contains(['\r', '\n']));
            }
        }
    }
}
