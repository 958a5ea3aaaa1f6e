use ripieno_core::{Code, Digest, FileLabel};
use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{Api, files::file_id, guard::shrink_reply},
    proto::{file_service_server::FileService, *},
    runtime::{FileWrite, Written},
    store::PIECE_BYTES,
};

impl From<ripieno_core::File> for File {
    fn from(file: ripieno_core::File) -> Self {
        let FileLabel { name, media_type } = file.label;
        Self { id: file.id.to_string(), name, size: file.size, media_type, sha256: file.sha256.to_string() }
    }
}

serve! {
    FileService:
    fn write_file(WriteFileRequest) -> WriteFileResponse;
    fn read_file(ReadFileRequest) -> ReadFileResponse;
}

impl Api {
    async fn write_file(&self, request: Request<WriteFileRequest>) -> Reply<WriteFileResponse> {
        let (caller, WriteFileRequest { upload_id, offset, data, last, name, media_type, sha256, size }) =
            open(request)?;
        let wrong = || Code::InvalidArgument.error("a SHA-256 is 64 hexadecimal digits");
        let write = FileWrite {
            upload: (!upload_id.is_empty()).then_some(upload_id),
            offset,
            data: data.into(),
            is_last: last,
            label: FileLabel::new(&name, &media_type)?,
            sha256: (!sha256.is_empty()).then(|| Digest::parse(&sha256).ok_or_else(wrong)).transpose()?,
            size,
        };
        Ok(Response::new(match self.engine.write_file(&caller.file_user(), write).await? {
            Written::Open(upload_id) => WriteFileResponse { upload_id, file: None },
            Written::Done(file) => WriteFileResponse { upload_id: String::new(), file: Some(file.into()) },
        }))
    }

    async fn read_file(&self, request: Request<ReadFileRequest>) -> Reply<ReadFileResponse> {
        let (caller, request) = open(request)?;
        let id = file_id(&request.file_id)?;
        self.budgets.reserve_reply(PIECE_BYTES).await;
        let (file, data) = self.engine.read_file(&caller.file_user(), &id, request.offset).await?;
        shrink_reply(data.len());
        Ok(Response::new(ReadFileResponse { file: Some(file.into()), data }))
    }
}
