use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response};

use super::{Replies, Reply, chain, open};
use crate::{
    api::{Api, convert},
    proto::{audit_service_server::AuditService, *},
    types::{Code, TaskId},
};

const PIECE_BYTES: usize = 256 << 10;

#[tonic::async_trait]
impl AuditService for Api {
    type ExportAuditStream = Replies<ExportAuditResponse>;

    async fn export_audit(&self, request: Request<ExportAuditRequest>) -> Reply<Self::ExportAuditStream> {
        let mut lines = self.engine.export(request.into_inner().try_into()?).await?.boxed();
        let pieces = async_stream::try_stream! {
            let (mut text, mut is_over) = (Vec::new(), false);
            while !is_over {
                match lines.try_next().await? {
                    Some(line) => line.write(&mut text).map_err(|error| Code::Internal.because(format!("the event at position {} cannot be read: {error}", line.record.position)))?,
                    None => is_over = true,
                }
                if is_over || text.len() >= PIECE_BYTES {
                    for data in std::mem::take(&mut text).chunks(2 * PIECE_BYTES) {
                        yield ExportAuditResponse { data: data.into() };
                    }
                }
            }
        };
        Ok(Response::new(pieces.boxed()))
    }

    async fn verify_audit(&self, request: Request<VerifyAuditRequest>) -> Reply<VerifyAuditResponse> {
        let VerifyAuditRequest { task_id, checkpoint } = request.into_inner();
        let checkpoint = checkpoint.map(TryInto::try_into).transpose()?;
        Ok(Response::new(self.engine.verify(chain(&task_id)?, checkpoint.as_ref()).await?.into()))
    }

    async fn create_checkpoint(&self, request: Request<CreateCheckpointRequest>) -> Reply<CreateCheckpointResponse> {
        let (caller, request) = open(request)?;
        let previous = request.previous.map(TryInto::try_into).transpose()?;
        let (findings, checkpoint) = self.engine.checkpoint(previous.as_ref(), caller.name).await?;
        Ok(Response::new(CreateCheckpointResponse {
            checkpoint: checkpoint.map(Into::into),
            verification: Some(findings.into()),
        }))
    }

    async fn erase_task(&self, request: Request<EraseTaskRequest>) -> Reply<EraseTaskResponse> {
        let (caller, request) = open(request)?;
        self.engine.erase(TaskId::parse(&request.task_id)?, caller.name).await?;
        Ok(Response::new(EraseTaskResponse {}))
    }

    async fn prune_tasks(&self, request: Request<PruneTasksRequest>) -> Reply<PruneTasksResponse> {
        let (caller, PruneTasksRequest { older_than, dry_run }) = open(request)?;
        let missing = || Code::InvalidArgument.because("say in older_than how long ago a task must have ended");
        let age = convert::duration("older_than", older_than)?.ok_or_else(missing)?;
        let tasks = self.engine.prune(age, (!dry_run).then_some(&caller.name)).await? as i64;
        Ok(Response::new(PruneTasksResponse { tasks }))
    }
}
