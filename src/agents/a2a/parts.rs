//! Users' JSON as the parts of an A2A message, whose data has only doubles for numbers.

use a2a::{Artifact, Part, PartContent};
use ripieno_core::{Code, Error, Json, object, whole_numbers};

use super::files::{Received, adopt};

const JSON: &str = "application/json";

/// Text as text, and the rest as data, unless that would change a number. Then it is JSON text.
pub fn to_part(json: &Json) -> Part {
    match (json.as_str(), serde_json::from_str(json.text()).ok().and_then(whole_numbers)) {
        (Some(text), _) => Part::text(text),
        (None, Some(value)) => Part::data(value).with_media_type(JSON),
        (None, None) => Part::text(json.text()).with_media_type(JSON),
    }
}

/// A message's text or its data. With both it is `{text, data}`, and the data of several parts is a list.
///
/// `files` are those of its file parts. One alone is its reference, and otherwise they are listed under `files`, apart
/// from those that the data names.
pub fn from_parts<'a>(parts: impl IntoIterator<Item = &'a Part>, files: &[Received]) -> Result<Json, Error> {
    let mut content = Content::default();
    for part in parts {
        content.add([part])?;
    }
    Ok(content.into_json(files))
}

/// As [`from_parts`], but the text parts of one artifact are chunks of one text.
pub fn from_artifacts(artifacts: &[Artifact], files: &[Received]) -> Result<Json, Error> {
    let mut content = Content::default();
    for artifact in artifacts {
        content.add(&artifact.parts)?;
    }
    Ok(content.into_json(files))
}

#[derive(Default)]
struct Content {
    texts: Vec<String>,
    data: Vec<Json>,
}

impl Content {
    /// Adds parts whose text belongs together, with nothing between the pieces.
    fn add<'a>(&mut self, chunks: impl IntoIterator<Item = &'a Part>) -> Result<(), Error> {
        let wrong = |why: String| Code::InvalidInput.error(why);
        let (mut text, mut json_text) = (String::new(), None::<String>);
        for part in chunks {
            match &part.content {
                PartContent::Text(chunk) if is_json(part) => json_text.get_or_insert_default().push_str(chunk),
                PartContent::Text(chunk) => text.push_str(chunk),
                PartContent::Data(value) => {
                    let inexact = || {
                        wrong(format!("a data part cannot hold so large a number exactly; send text of type {JSON}"))
                    };
                    self.data.push(Json::of(&whole_numbers(value.clone()).ok_or_else(inexact)?));
                }
                PartContent::Raw(_) | PartContent::Url(_) => {}
            }
        }
        if let Some(json_text) = json_text {
            let parsed = Json::parse(json_text);
            self.data.push(parsed.map_err(|error| wrong(format!("a part of type {JSON} is not JSON: {error}")))?);
        }
        if !text.is_empty() {
            self.texts.push(text);
        }
        Ok(())
    }

    fn into_json(self, files: &[Received]) -> Json {
        let text = self.texts.join("\n");
        let mut data = match self.data.as_slice() {
            [] => None,
            [only] => Some(only.clone()),
            several => Some(Json::list(several)),
        };
        let files = adopt(&mut data, files);
        match (text.trim().is_empty(), data, files.as_slice()) {
            (_, None, []) => Json::of(&text),
            (true, Some(data), []) => data,
            (false, Some(data), []) => object! {"text": text, "data": data},
            (true, None, [file]) => file.clone(),
            (_, None, _) => object! {"text": text, "files": files},
            (_, Some(data), _) => object! {"text": text, "data": data, "files": files},
        }
    }
}

fn is_json(part: &Part) -> bool {
    let media_type = part.media_type.as_deref().and_then(|media_type| media_type.split(';').next());
    media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(JSON))
}
