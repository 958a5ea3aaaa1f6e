//! Shows a model the images and PDFs that its messages refer to, as content parts.
//!
//! The history keeps only the references. The content is read for each call, so an attempt that waits holds none.

use std::{collections::HashSet, pin::pin};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use futures_util::TryStreamExt;
use indexmap::IndexSet;
use ripieno_core::{Code, Error, File, FileId, Json, Limits, object};
use ripieno_machine::task::Assignment;

use crate::{
    byte_budget::Reserved,
    runtime::{Engine, FileUser, offload},
};

/// Those that every provider with vision takes.
const IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PDF: &str = "application/pdf";

/// A message's content as parts. One that is itself a reference becomes text, like any other value.
fn parts(message: &Json) -> Vec<Json> {
    let Some(content) = message.field("content") else { return Vec::new() };
    let text = |value: &Json| object! {"type": "text", "text": value.as_str().unwrap_or(value.text())};
    if !content.is_list() {
        return vec![text(&content)];
    }
    content.elements().map(|part| if part.field("$file").is_some() { text(&part) } else { part }).collect()
}

fn references(message: &Json) -> IndexSet<FileId> {
    let is_users = message.field("role").is_some_and(|role| role.as_str() == Some("user"));
    if !is_users || !message.text().contains("$file") {
        return IndexSet::new();
    }
    let texts = parts(message).into_iter().filter_map(|part| part.field("text"));
    texts.flat_map(|text| FileId::all_in(text.as_str().unwrap_or_default())).collect()
}

async fn content_part(engine: &Engine, user: &FileUser, file: File) -> Result<Json, Error> {
    let (mut content, mut pieces) =
        (Vec::with_capacity(file.size as usize), pin!(engine.file_pieces(user.clone(), &file)));
    while let Some(piece) = pieces.try_next().await? {
        content.extend_from_slice(&piece);
    }
    offload(content.len(), move || {
        let media_type = file.label.essence();
        let mut url = format!("data:{media_type};base64,");
        BASE64_STANDARD.encode_string(content, &mut url);
        Ok(if media_type == PDF {
            object! {"type": "file", "file": object! {"filename": file.label.name, "file_data": url}}
        } else {
            object! {"type": "image_url", "image_url": object! {"url": url}}
        })
    })
    .await
}

/// The messages, each with the files that it is the first to name. The reservation is to last until the call ends.
pub async fn attach(
    engine: &Engine,
    assignment: &Assignment,
    messages: Json,
) -> Result<(Json, Option<Reserved>), Error> {
    if !messages.text().contains("$file") {
        return Ok((messages, None));
    }
    let (user, given) = (FileUser::of(assignment), FileId::all_in(assignment.message.payload.json().text()));
    let (mut seen, mut shown, mut bytes) = (HashSet::new(), Vec::new(), 0);
    for message in messages.elements() {
        let (ids, mut files) = (references(&message), Vec::new());
        for id in &ids {
            if !seen.insert(id.clone()) {
                continue;
            }
            match engine.file(&user, id).await {
                Ok(file) if file.label.essence() == PDF || IMAGES.contains(&&*file.label.essence()) => files.push(file),
                Ok(_) => {}
                // A text may quote a reference that means nothing here.
                Err(error) if error.code == Code::NotFound && !given.contains(id) => {}
                Err(error) => return Err(error),
            }
        }
        bytes += files.iter().map(|file| file.size.div_ceil(3) as usize * 4).sum::<usize>();
        shown.push((message, !ids.is_empty(), files));
    }
    if bytes > engine.limits.payload_bytes {
        let what = format!("the images and PDFs for the model are {bytes} bytes in base64");
        return Err(Limits::exceeded(what, "payload_bytes", engine.limits.payload_bytes));
    }
    let reserved = if bytes > 0 { Some(engine.attachment_bytes.reserve(bytes).await) } else { None };
    let mut written = Vec::new();
    for (message, has_references, files) in shown {
        let is_text = message.field("content").is_some_and(|content| content.is_string());
        if !has_references || is_text && files.is_empty() {
            written.push(message);
            continue;
        }
        let mut content = parts(&message);
        for file in files {
            content.push(content_part(engine, &user, file).await?);
        }
        let (content, fields) = (Json::list(&content), Vec::from_iter(message.into_fields()));
        let fields = fields.iter().map(|(key, value)| (key.as_str(), if key == "content" { &content } else { value }));
        written.push(Json::map(fields));
    }
    Ok((Json::list(&written), reserved))
}
