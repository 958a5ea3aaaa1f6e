use futures_util::{StreamExt, TryStreamExt};
use ripieno_core::{Code, TaskId};
use ripieno_machine::rows;
use tonic::{Request, Response};

use super::{Replies, Reply, chain, open};
use crate::{
    api::{Api, convert, status::grpc_status},
    proto::{audit_service_server::AuditService, *},
    runtime::{Erasure, ErasureScope, Subject},
};

const PIECE_BYTES: usize = 256 << 10;

serve! {
    AuditService:
    stream ExportAuditStream = ExportAuditResponse;
    fn export_audit(ExportAuditRequest) -> Self::ExportAuditStream;
    fn verify_audit(VerifyAuditRequest) -> VerifyAuditResponse;
    fn create_checkpoint(CreateCheckpointRequest) -> CreateCheckpointResponse;
    fn erase_task(EraseTaskRequest) -> EraseTaskResponse;
    fn prune_tasks(PruneTasksRequest) -> PruneTasksResponse;
}

impl Api {
    async fn export_audit(&self, request: Request<ExportAuditRequest>) -> Reply<Replies<ExportAuditResponse>> {
        self.budgets.reserve_scan().await;
        let mut lines = self.engine.export(request.into_inner().try_into()?).await?.boxed();
        let pieces = async_stream::try_stream! {
            let (mut text, mut is_over) = (Vec::new(), false);
            while !is_over {
                match lines.try_next().await? {
                    Some(line) => line.write(&mut text).map_err(|error| Code::Internal.error(format!("the event at position {} cannot be read: {error}", line.record.position)))?,
                    None => is_over = true,
                }
                if is_over || text.len() >= PIECE_BYTES {
                    for data in std::mem::take(&mut text).chunks(2 * PIECE_BYTES) {
                        yield ExportAuditResponse { data: data.into() };
                    }
                }
            }
        };
        Ok(Response::new(futures_util::TryStreamExt::map_err(pieces, grpc_status).boxed()))
    }

    async fn verify_audit(&self, request: Request<VerifyAuditRequest>) -> Reply<VerifyAuditResponse> {
        let VerifyAuditRequest { task_id, checkpoint } = request.into_inner();
        let checkpoint = checkpoint.map(TryInto::try_into).transpose()?;
        self.budgets.reserve_scan().await;
        Ok(Response::new(self.engine.verify(chain(&task_id)?, checkpoint.as_ref()).await?.into()))
    }

    async fn create_checkpoint(&self, request: Request<CreateCheckpointRequest>) -> Reply<CreateCheckpointResponse> {
        let (caller, request) = open(request)?;
        let previous = request.previous.map(TryInto::try_into).transpose()?;
        self.budgets.reserve_scan().await;
        let (findings, checkpoint) = self.engine.checkpoint(previous.as_ref(), caller.name).await?;
        Ok(Response::new(CreateCheckpointResponse {
            checkpoint: checkpoint.map(Into::into),
            verification: Some(findings.into()),
        }))
    }

    async fn erase_task(&self, request: Request<EraseTaskRequest>) -> Reply<EraseTaskResponse> {
        let (caller, EraseTaskRequest { task_id, dry_run, max_copies, conversation, user, owner }) = open(request)?;
        let max_copies = max_copies.map_or(ErasureScope::MAX_COPIES, |most| most as usize);
        let names = ripieno_machine::task::Names::parse(&conversation, &user)?;
        let named = match (names.conversation, names.user) {
            (None, None) if owner.is_empty() => None,
            (Some(name), None) if task_id.is_empty() => Some((rows::SubjectKind::Conversation, name)),
            (None, Some(name)) if task_id.is_empty() => Some((rows::SubjectKind::User, name)),
            _ => {
                let message = "name a task, or else a conversation or a user, which may have an owner";
                return Err(Code::InvalidArgument.error(message).into());
            }
        };
        if let Some((kind, name)) = named {
            let subject = Subject { kind, name, owner: (!owner.is_empty()).then(|| owner.into()) };
            let found = if dry_run {
                self.engine.find_subjects_content(&subject).await?
            } else {
                self.engine.forget(&subject, max_copies, &caller.name).await?
            };
            return Ok(Response::new(EraseTaskResponse { tasks: found.tasks as i64, ..found.others.into() }));
        }
        let task = TaskId::parse(&task_id)?;
        let erasure = if dry_run {
            self.engine.find_copies(&task).await?
        } else {
            self.engine.erase(ErasureScope { task, max_copies }, caller.name).await?
        };
        Ok(Response::new(erasure.into()))
    }

    async fn prune_tasks(&self, request: Request<PruneTasksRequest>) -> Reply<PruneTasksResponse> {
        let (caller, PruneTasksRequest { older_than, dry_run }) = open(request)?;
        let missing = || Code::InvalidArgument.error("say in older_than how long ago a task must have ended");
        let age = convert::duration("older_than", older_than)?.ok_or_else(missing)?;
        let tasks = self.engine.prune(age, (!dry_run).then_some(&caller.name)).await? as i64;
        Ok(Response::new(PruneTasksResponse { tasks }))
    }
}

impl From<Erasure> for EraseTaskResponse {
    fn from(erasure: Erasure) -> Self {
        let copy = |row: &rows::CopyRow| {
            let kind = match row.kind {
                rows::CopyKind::Fork => CopyKind::Fork,
                rows::CopyKind::Replay => CopyKind::Replay,
                rows::CopyKind::File => CopyKind::File,
                rows::CopyKind::Cache => CopyKind::Cache,
                rows::CopyKind::Knowledge => CopyKind::Knowledge,
                rows::CopyKind::Conversation => CopyKind::Conversation,
                rows::CopyKind::Message => CopyKind::Message,
            };
            TaskCopy { task_id: row.target.to_string(), source_task_id: row.source.to_string(), kind: kind.into() }
        };
        let version = |row: &rows::MemoryRow| KnowledgeVersion {
            space: row.memo.space.to_string(),
            key: row.memo.key.to_string(),
            version: row.memo.version,
            task_id: row.chain.to_string(),
        };
        Self {
            copies: erasure.copies.iter().map(copy).collect(),
            knowledge: erasure.knowledge.iter().map(version).collect(),
            tasks: 0,
        }
    }
}
