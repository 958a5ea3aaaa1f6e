//! The files in the messages that come to a published plan, and in the values that it shows.

use a2a::{A2AError, Part, PartContent, error_code};
use ripieno_core::{Code, Error, FileId, Json};

use super::handler::a2a_error;
use crate::{
    agents::a2a::{Received, from_parts, label, with_files},
    api::{Api, auth::Caller, files::PATH},
    store::Holder,
};

impl Api {
    /// A message's value. Its files become uploads of the caller's.
    pub(super) async fn message_value(&self, caller: &Caller, parts: &mut [Part]) -> Result<Json, A2AError> {
        let (user, mut files) = (caller.file_user(), Vec::new());
        for part in parts.iter_mut() {
            let file = match &mut part.content {
                PartContent::Raw(content) => {
                    let content = std::mem::take(content).into();
                    self.engine.store_bytes(&user, label(part).map_err(a2a_error)?, content).await
                }
                // The server fetches no address that a caller chooses.
                PartContent::Url(url) => {
                    let id = url.rsplit_once('/').filter(|(path, _)| path.ends_with(PATH));
                    let id = id.and_then(|(_, id)| FileId::parse(id)).ok_or_else(|| {
                        let why = format!("a part links to a file elsewhere; send its bytes, or upload it to {PATH}");
                        A2AError::new(error_code::CONTENT_TYPE_NOT_SUPPORTED, why)
                    })?;
                    match self.engine.file(&user, &id).await {
                        Err(error) if error.code == Code::NotFound => {
                            return Err(A2AError::invalid_params(error.message));
                        }
                        found => found,
                    }
                }
                PartContent::Text(_) | PartContent::Data(_) => continue,
            };
            files.push(Received::new(part, file.map_err(a2a_error)?));
        }
        from_parts(parts.iter(), &files).map_err(a2a_error)
    }

    /// A value of a task, with a link under `base` to each of the task's files that it names.
    pub(super) async fn value_parts(&self, task: &Holder, value: &Json, base: &str) -> Result<Vec<Part>, Error> {
        let mut files = Vec::new();
        for id in FileId::all_in(value.text()) {
            files.extend(self.engine.store.held_file(task, &id).await?.map(|row| row.file));
        }
        Ok(with_files(value, &files, |file| PartContent::Url(format!("{base}{PATH}/{}", file.id))))
    }
}
