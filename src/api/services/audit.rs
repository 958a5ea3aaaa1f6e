use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response};

use super::{Replies, Reply, chain};
use crate::{
    api::Api,
    proto::{audit_service_server::AuditService, *},
    types::Code,
};

const PIECE_BYTES: usize = 256 << 10;

#[tonic::async_trait]
impl AuditService for Api {
    type ExportAuditStream = Replies<ExportAuditResponse>;

    async fn export_audit(&self, request: Request<ExportAuditRequest>) -> Reply<Self::ExportAuditStream> {
        let mut lines = self.engine.export(chain(&request.get_ref().task_id)?).await?.boxed();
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
        let findings = self.engine.verify(chain(&request.get_ref().task_id)?).await?;
        let flaws = findings
            .flaws
            .into_iter()
            .map(|(id, sequence, message)| Flaw { task_id: id.to_string(), sequence, message })
            .collect();
        Ok(Response::new(VerifyAuditResponse { events: findings.events, chains: findings.chains, flaws }))
    }
}
