//! Checkpoints, filters and findings, in and out.

use prost_types::Timestamp;
use ripieno_core::{Code, Digest, Error, TaskId, Time, check_name};
use ripieno_machine::log::{Checkpoint, Findings, Removed, Selection};

use crate::proto::{self, timestamp};

fn moment(field: &str, time: Timestamp) -> Result<Time, Error> {
    let moment = jiff::Timestamp::new(time.seconds, time.nanos);
    moment
        .map(|moment| Time(moment.as_millisecond()))
        .map_err(|_| Code::InvalidArgument.error(format!("{field} is not a valid time")))
}

impl TryFrom<proto::ExportAuditRequest> for Selection {
    type Error = Error;
    fn try_from(request: proto::ExportAuditRequest) -> Result<Self, Error> {
        let since = request.start_time.map(|time| moment("start_time", time)).transpose()?;
        let until = request.end_time.map(|time| moment("end_time", time)).transpose()?;
        if since.zip(until).is_some_and(|(since, until)| since >= until) {
            return Err(Code::InvalidArgument.error("the export's end must come after its start"));
        }
        let task_id = (!request.task_id.is_empty()).then(|| TaskId::parse(&request.task_id)).transpose()?;
        let agent =
            (!request.agent.is_empty()).then(|| check_name("agent name", &request.agent, &['-'])).transpose()?;
        Ok(Self { task_id, agent, since, until })
    }
}

impl TryFrom<proto::Checkpoint> for Checkpoint {
    type Error = Error;
    fn try_from(checkpoint: proto::Checkpoint) -> Result<Self, Error> {
        let digest = Digest::parse(&checkpoint.digest).filter(|_| checkpoint.position > 0);
        let wrong = || {
            Code::InvalidArgument.error("a checkpoint has a position above 0, and a digest of 64 hexadecimal digits")
        };
        Ok(Self {
            digest: digest.ok_or_else(wrong)?,
            store: check_name("checkpoint's store", &checkpoint.store, &[])?,
            position: checkpoint.position,
            time: moment("the checkpoint's time", checkpoint.time.unwrap_or_default())?,
        })
    }
}

impl From<Checkpoint> for proto::Checkpoint {
    fn from(Checkpoint { store, position, time, digest }: Checkpoint) -> Self {
        Self { store: store.into(), position, time: Some(timestamp(time)), digest: digest.to_string() }
    }
}

fn removed(removed: Removed) -> Option<proto::Removed> {
    let Removed { erased, pruned, newest } = removed;
    (removed != Removed::default()).then(|| proto::Removed {
        erased,
        pruned,
        newest_pruned_time: newest.map(timestamp),
    })
}

impl From<Findings> for proto::VerifyAuditResponse {
    fn from(findings: Findings) -> Self {
        let flaws = findings.flaws.into_iter().map(|(id, sequence, message)| proto::Flaw {
            task_id: id.map(|id| id.to_string()).unwrap_or_default(),
            sequence,
            message,
        });
        Self {
            events: findings.events,
            chains: findings.chains,
            flaws: flaws.collect(),
            removed: removed(findings.removed),
            removed_since_checkpoint: removed(findings.removed_since),
        }
    }
}
