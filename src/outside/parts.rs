//! Users' JSON as the parts of an A2A message, whose data has only doubles for numbers.

use a2a::{Part, PartContent};

use crate::types::{Code, Fault, Json, whole_numbers};

const JSON: &str = "application/json";

/// Text as text, and the rest as data, unless that would change a number. Then it is JSON text.
pub fn to_part(json: &Json) -> Part {
    match (json.as_str(), serde_json::from_str(json.text()).ok().and_then(whole_numbers)) {
        (Some(text), _) => Part::text(text),
        (None, Some(value)) => Part::data(value).with_media_type(JSON),
        (None, None) => Part::text(json.text()).with_media_type(JSON),
    }
}

/// The first part that is JSON, or else all the text.
pub fn from_parts<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Result<Json, Fault> {
    let (mut texts, wrong) = (Vec::new(), |why: String| Code::InvalidInput.because(why));
    for part in parts {
        match &part.content {
            PartContent::Text(text)
                if part.media_type.as_deref().is_some_and(|kind| kind.eq_ignore_ascii_case(JSON)) =>
            {
                return Json::parse(text.clone())
                    .map_err(|error| wrong(format!("a part of type {JSON} is not JSON: {error}")));
            }
            PartContent::Data(value) => {
                let inexact =
                    || wrong(format!("a data part cannot hold so large a number exactly; send text of type {JSON}"));
                return whole_numbers(value.clone()).map(|value| Json::of(&value)).ok_or_else(inexact);
            }
            PartContent::Text(text) => texts.push(text.as_str()),
            PartContent::Raw(_) | PartContent::Url(_) => {
                return Err(wrong("a part is a file; only text and data are read".into()));
            }
        }
    }
    Ok(Json::of(&texts.join("\n")))
}
