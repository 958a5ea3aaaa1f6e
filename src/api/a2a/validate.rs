//! What the specification requires of a request, and the protocol's crates leave unchecked.

use a2a::{A2AError, Role, SendMessageRequest};
use ripieno_core::shorten;

const MAX_CONTEXT_ID_BYTES: usize = 256;
const MAX_PAGE_SIZE: i64 = 100;

/// A caller over gRPC may name none, as the service's own name has the version.
pub fn version(version: Option<&str>) -> Result<(), A2AError> {
    match version {
        Some(version) if version.trim().split('.').next() != Some("1") => {
            Err(A2AError::version_not_supported(&shorten(version, 32)))
        }
        _ => Ok(()),
    }
}

pub fn message(request: &SendMessageRequest) -> Result<(), A2AError> {
    let SendMessageRequest { message, configuration, .. } = request;
    if let Some(configuration) = configuration {
        history_length(configuration.history_length)?;
        if configuration.task_push_notification_config.is_some() {
            return Err(A2AError::push_notification_not_supported());
        }
    }
    if message.message_id.is_empty() {
        return Err(A2AError::invalid_params("`message.messageId` is required"));
    }
    if message.role != Role::User {
        return Err(A2AError::invalid_params("`message.role` must be ROLE_USER"));
    }
    // A part without content arrives as empty text.
    if message.parts.iter().all(|part| part.as_text() == Some("")) {
        return Err(A2AError::invalid_params("`message.parts` needs a part with text, data or a file"));
    }
    if message.context_id.as_ref().is_some_and(|id| id.len() > MAX_CONTEXT_ID_BYTES) {
        return Err(A2AError::invalid_params(format!("`message.contextId` is over {MAX_CONTEXT_ID_BYTES} bytes")));
    }
    Ok(())
}

pub fn history_length(length: Option<i32>) -> Result<(), A2AError> {
    if length.is_some_and(i32::is_negative) {
        return Err(A2AError::invalid_params("`historyLength` cannot be negative"));
    }
    Ok(())
}

pub fn page_size(size: Option<i64>) -> Result<(), A2AError> {
    if size.is_some_and(|size| !(1..=MAX_PAGE_SIZE).contains(&size)) {
        return Err(A2AError::invalid_params(format!("`pageSize` must be from 1 to {MAX_PAGE_SIZE}")));
    }
    Ok(())
}
