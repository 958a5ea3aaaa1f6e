//! A tool's result as its model is shown it. Pure.

use ripieno_core::{Json, shorten};

use super::readable::{readable, readable_text};
use crate::gateway::Part;

/// Those that all three APIs take.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const BLOCK_TYPES: [&str; 5] = ["text", "image", "audio", "resource_link", "resource"];

#[derive(Default)]
pub struct Shown {
    pub text: String,
    pub images: Vec<Part>,
}

impl Shown {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), images: Vec::new() }
    }

    /// An MCP tool's result is a value, or a list of MCP's content blocks.
    pub fn of_mcp(result: &Json) -> Self {
        let is_block = |block: &Json| BLOCK_TYPES.contains(&field(block, "type"));
        let blocks = result.elements().all(|block| is_block(&block)).then(|| result.as_list()).flatten();
        let Some(blocks) = blocks.filter(|blocks| !blocks.is_empty()) else {
            return Self::text(readable(result));
        };
        let (mut lines, mut images) = (Vec::<String>::new(), Vec::new());
        for block in blocks {
            let body = block.get("resource").unwrap_or(block);
            let uri = field(body, "uri");
            if !uri.is_empty() {
                let about = ["name", "description"].map(|key| field(body, key)).join(" ");
                lines.push(format!("Resource {} {}", shorten(uri, 2000), about.trim()).trim_end().into());
            }
            let media_type = field(body, "mimeType").to_lowercase().replace("image/jpg", "image/jpeg");
            match (
                body.get("text").and_then(Json::as_str),
                body.get("data").or(body.get("blob")).and_then(Json::as_str),
            ) {
                (Some(text), _) => lines.push(readable_text(text).into()),
                (_, Some(data)) if IMAGE_TYPES.contains(&media_type.as_str()) => {
                    images.push(Part::image(&media_type, data));
                }
                (_, Some(data)) => {
                    let size = data.len() / 4 * 3;
                    lines.push(format!("[About {size} bytes of type {media_type:?}, which cannot be shown.]"));
                }
                (None, None) => {}
            }
        }
        Self { text: lines.join("\n"), images }
    }
}

fn field<'a>(block: &'a Json, key: &str) -> &'a str {
    block.get(key).and_then(Json::as_str).unwrap_or_default()
}
