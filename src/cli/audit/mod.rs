//! `ripieno audit`.

mod args;
mod file;
mod keys;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use ripieno_core::Time;
use ripieno_machine::log::{self, PublicKey, Selection};

pub use self::args::Audit;
use super::{
    client::{Client, rpc},
    exit::Stop,
    show::{self, Printer, plain},
};
use crate::proto::{audit_service_client::AuditServiceClient, timestamp, *};

/// `client` is not called for a command that needs no server.
pub async fn audit(client: impl FnOnce() -> Result<Client, Stop>, command: Audit, out: Printer) -> Result<(), Stop> {
    match command {
        Audit::Export { task, agent, since, until } => {
            let (task_id, agent) = (task.unwrap_or_default(), agent.unwrap_or_default());
            let request =
                ExportAuditRequest { task_id, agent, start_time: since.map(timestamp), end_time: until.map(timestamp) };
            let client = client()?;
            let mut pieces = rpc!(client, AuditServiceClient.export_audit(request)).await?;
            while let Some(piece) = pieces.message().await? {
                io::stdout().write_all(&piece.data)?;
            }
            Ok(())
        }
        Audit::Verify { task, file, checkpoint, public_key } => {
            let open = |path: PathBuf| keys::open_checkpoint(&path, keys::trusted_key(public_key.as_deref())?);
            let checkpoint = checkpoint.map(open).transpose()?;
            let (found, selection) = match file {
                Some(path) => file::verify(&path, checkpoint.as_ref())
                    .map(|(findings, selection)| (findings.into(), selection))?,
                None => {
                    let request = VerifyAuditRequest {
                        task_id: task.unwrap_or_default(),
                        checkpoint: checkpoint.clone().map(Into::into),
                    };
                    let client = client()?;
                    (rpc!(client, AuditServiceClient.verify_audit(request)).await?, Selection::default())
                }
            };
            if !found.flaws.is_empty() {
                out.either(&found, || flaws(&found))?;
                return Err(Stop::Failed("the log does not verify".into()));
            }
            out.either(&found, || verdict(&found, checkpoint.as_ref()))?;
            caveats(&found, &selection, checkpoint.is_some()).for_each(|caveat| eprintln!("{}", plain(&caveat)));
            Ok(())
        }
        Audit::Checkpoint { signing_key, previous } => checkpoint(&client()?, signing_key, previous, out).await,
        Audit::Erase { task, conversation, user, owner, dry_run, max_copies } => {
            let subject = if user.is_some() { "the user" } else { "the conversation" };
            let [task_id, conversation, user, owner] =
                [task.clone(), conversation, user, owner].map(Option::unwrap_or_default);
            let (client, request) =
                (client()?, EraseTaskRequest { task_id, dry_run, max_copies, conversation, user, owner });
            let erased = rpc!(client, AuditServiceClient.erase_task(request)).await?;
            let task = task.unwrap_or_else(|| format!("{subject}, with {}", count(erased.tasks, "task")));
            out.either(&erased, || erasure(if dry_run { "would erase" } else { "erased" }, &task, &erased))
        }
        Audit::Prune { older_than, dry_run } => {
            let (client, request) = (client()?, PruneTasksRequest { older_than: older_than.try_into().ok(), dry_run });
            let pruned = rpc!(client, AuditServiceClient.prune_tasks(request)).await?;
            out.either(&pruned, || {
                format!("{} {}", if dry_run { "would prune" } else { "pruned" }, count(pruned.tasks, "task"))
            })
        }
    }
}

async fn checkpoint(
    client: &Client,
    key: Option<PathBuf>,
    previous: Option<PathBuf>,
    out: Printer,
) -> Result<(), Stop> {
    let key = keys::signing_key(key)?;
    let previous = previous.map(|path| keys::open_checkpoint(&path, Some((&key).into()))).transpose()?;
    let request = CreateCheckpointRequest { previous: previous.clone().map(Into::into) };
    let created = rpc!(client, AuditServiceClient.create_checkpoint(request)).await?;
    let found = created.verification.unwrap_or_default();
    let Some(checkpoint) = created.checkpoint else {
        return Err(Stop::Failed(format!("the log does not verify, so nothing was signed:\n{}", flaws(&found))));
    };
    let signed = log::Checkpoint::try_from(checkpoint)?.sign(&key);
    out.line(&serde_json::to_string(&signed).map_err(io::Error::other)?)?;
    eprintln!("{}", verdict(&found, previous.as_ref()));
    caveats(&found, &Selection::default(), true).for_each(|caveat| eprintln!("{caveat}"));
    eprintln!("signed with the public key {}", PublicKey::from(&key));
    Ok(())
}

fn erasure(verb: &str, task: &str, erased: &EraseTaskResponse) -> String {
    let copies = erased.copies.iter().map(|copy| {
        let relation = match copy.kind() {
            CopyKind::Fork => "a fork of",
            CopyKind::Replay => "a replay of",
            CopyKind::File => "which was given a file of",
            CopyKind::Cache => "which took a cached output from",
            CopyKind::Knowledge => "which read knowledge from",
            CopyKind::Conversation => "the turn after",
            CopyKind::Message => "which was started by a message from",
            CopyKind::Unspecified => "which holds content of",
        };
        format!("{}, {relation} {}", copy.task_id, copy.source_task_id)
    });
    let knowledge = erased.knowledge.iter().map(|KnowledgeVersion { space, key, version, task_id }| {
        format!("version {version} of {key:?} in the space {space}, written by {task_id}")
    });
    let things = [task.to_owned()].into_iter().chain(copies).chain(knowledge);
    things.map(|thing| format!("{verb} {}", plain(&thing))).collect::<Vec<_>>().join("\n")
}

fn count(number: i64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

fn moment(time: Time) -> String {
    show::time(Some(timestamp(time)))
}

fn flaws(found: &VerifyAuditResponse) -> String {
    let describe = |Flaw { task_id, sequence, message }: &Flaw| match (task_id.as_str(), sequence) {
        ("", _) => plain(message),
        (_, 0) => plain(&format!("task {task_id}: {message}")),
        _ => plain(&format!("task {task_id}, event {sequence}: {message}")),
    };
    found.flaws.iter().map(describe).collect::<Vec<_>>().join("\n")
}

fn removed(removed: &Removed) -> String {
    let newest = removed.newest_pruned_time.map(|time| format!(", with events up to {}", show::time(Some(time))));
    format!("{} erased and {} pruned{}", count(removed.erased, "task"), removed.pruned, newest.unwrap_or_default())
}

fn verdict(found: &VerifyAuditResponse, checkpoint: Option<&log::Checkpoint>) -> String {
    let parts = [
        Some(format!("verified {} in {}", count(found.events, "event"), count(found.chains, "chain"))),
        checkpoint
            .map(|it| format!(", and up to position {} against the checkpoint of {}", it.position, moment(it.time))),
        found.removed.as_ref().map(|all| format!("; {}", removed(all))),
    ];
    parts.into_iter().flatten().collect()
}

/// What a verification that has passed does not show.
fn caveats(found: &VerifyAuditResponse, selection: &Selection, has_checkpoint: bool) -> impl Iterator<Item = String> {
    let filters = [
        selection.task_id.as_ref().map(|id| format!("task {id}")),
        selection.agent.as_ref().map(|agent| format!("agent {agent}")),
        selection.since.map(|time| format!("since {}", moment(time))),
        selection.until.map(|time| format!("until {}", moment(time))),
    ];
    let filters = filters.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let unseen = if selection.splits_chains() {
        "that it has every event which passes the filter"
    } else {
        "that the task had no later events"
    };
    let caveats = [
        (!selection.is_whole()).then(|| {
            format!(
                "the export is filtered ({filters}), so it cannot show {unseen}, nor anything of the rest of the log"
            )
        }),
        (!has_checkpoint).then(|| "without a checkpoint, a cut tail or a recomputed chain would not show".into()),
        found.removed_since_checkpoint.as_ref().map(|since| {
            format!("since the checkpoint: {}; nothing signs those acts, so check that they were meant", removed(since))
        }),
    ];
    caveats.into_iter().flatten()
}
