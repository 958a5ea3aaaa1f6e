//! Files as the parts of an A2A message.
//!
//! A value travels as its own part, followed by a part for each file that it names. The metadata of that part has the
//! sender's id, so that a receiver which stores the file can put its own id in the value.

use std::{collections::HashMap, pin::pin};

use a2a::{Part, PartContent};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use futures_util::{Stream, TryStreamExt};
use ripieno_core::{Code, Error, File, FileId, FileLabel, Json};

use super::parts::to_part;
use crate::runtime::{Engine, FileUser};

const ID: &str = "$file";

/// A file that came as a part, and is stored here now.
pub struct Received {
    file: File,
    senders_id: Option<FileId>,
}

impl Received {
    pub fn new(part: &Part, file: File) -> Self {
        let id = part.metadata.as_ref().and_then(|metadata| FileId::parse(metadata.get(ID)?.as_str()?));
        Self { file, senders_id: id }
    }
}

/// Other agents may give a whole path as the name.
pub fn label(part: &Part) -> Result<FileLabel, Error> {
    let name = part.filename.as_deref().and_then(|path| path.rsplit(['/', '\\']).next());
    FileLabel::new(name.unwrap_or_default(), part.media_type.as_deref().unwrap_or_default())
}

/// A value that is only a file is only that part.
pub fn with_files(value: &Json, files: &[File], content: impl Fn(&File) -> PartContent) -> Vec<Part> {
    let is_only_file = files.len() == 1
        && value.field(ID).is_some_and(|id| id.as_str() == Some(files[0].id.as_str()))
        && value.fields().all(|(key, _)| [ID, "name", "size", "media_type"].contains(&&*key));
    let file_part = |file: &File| Part {
        content: content(file),
        filename: Some(file.label.name.clone()),
        media_type: Some(file.label.media_type.clone()),
        metadata: Some(HashMap::from([(ID.into(), file.id.as_str().into())])),
    };
    (!is_only_file).then(|| to_part(value)).into_iter().chain(files.iter().map(file_part)).collect()
}

/// Has `data` name each file by its id here. Returns the references of the files that it does not name.
pub(super) fn adopt(data: &mut Option<Json>, files: &[Received]) -> Vec<Json> {
    let named = data.as_ref().map(|data| FileId::all_in(data.text())).unwrap_or_default();
    let (mut renamed, mut others) = (HashMap::new(), Vec::new());
    for Received { file, senders_id } in files {
        match senders_id.as_ref().filter(|id| named.contains(*id)) {
            Some(id) => _ = renamed.insert(id.as_str(), file.id.as_str()),
            None => others.push(file.reference()),
        }
    }
    if let Some(data) = data.as_mut().filter(|_| !renamed.is_empty()) {
        let pieces: Vec<&str> = data.text().split('"').map(|piece| *renamed.get(piece).unwrap_or(&piece)).collect();
        *data = Json::trusted(pieces.join("\""));
    }
    others
}

/// The files of a request. Each part holds a stand-in, for which the content is read as the request is sent.
pub struct Attachments {
    engine: Engine,
    user: FileUser,
    pub files: Vec<File>,
    /// So that no value can hold a stand-in.
    nonce: [u8; 16],
}

impl Attachments {
    pub async fn of(engine: &Engine, user: &FileUser, value: &Json) -> Result<Self, Error> {
        let mut files = Vec::new();
        for id in FileId::all_in(value.text()) {
            files.push(engine.file(user, &id).await?);
        }
        Ok(Self { engine: engine.clone(), user: user.clone(), files, nonce: rand::random() })
    }

    pub fn stand_in(&self) -> PartContent {
        PartContent::Raw(self.nonce.to_vec())
    }

    /// The request's text with each file in base64, and its length.
    pub fn fill(self, request: &str) -> Result<(impl Stream<Item = Result<String, Error>> + use<>, u64), Error> {
        let Self { engine, user, files, nonce } = self;
        let texts: Vec<String> = request.split(&BASE64_STANDARD.encode(nonce)).map(String::from).collect();
        if texts.len() != files.len() + 1 {
            return Err(Code::Internal.error("the request does not have a place for each file"));
        }
        let length = texts.iter().map(|text| text.len() as u64).chain(files.iter().map(|it| it.size.div_ceil(3) * 4));
        let length = length.sum();
        let body = async_stream::try_stream! {
            let mut files = files.into_iter();
            for text in texts {
                yield text;
                let Some(file) = files.next() else { break };
                let (mut pieces, mut unsent) = (pin!(engine.file_pieces(user.clone(), &file)), Vec::new());
                while let Some(piece) = pieces.try_next().await? {
                    unsent.extend(piece);
                    let rest = unsent.split_off(unsent.len() / 3 * 3);
                    yield BASE64_STANDARD.encode(std::mem::replace(&mut unsent, rest));
                }
                yield BASE64_STANDARD.encode(unsent);
            }
        };
        Ok((body, length))
    }
}
