//! One attempt as one run of a program.

use std::{io, process::Stdio, sync::Arc};

use ripieno_core::Json;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use crate::{
    cli::{args::Exec, process_tree::ProcessTree},
    proto::{Assignment, AttemptFailure, AttemptResult, attempt_result::Outcome},
};

const STDERR_BYTES: usize = 4096;
/// Linux takes 128 KiB in one variable.
const FEEDBACK_BYTES: usize = 64 << 10;

/// Dropping it kills the program and what that has started.
pub async fn run(args: Arc<Exec>, assignment: Assignment, base_url: String, max_bytes: u64) -> AttemptResult {
    let outcome = attempt(&args, &assignment, &base_url, max_bytes).await;
    let failure = |error: io::Error| {
        Outcome::Failure(AttemptFailure { message: format!("{}: {error}", args.command[0]), ..Default::default() })
    };
    AttemptResult {
        attempt_id: assignment.attempt_id,
        outcome: Some(outcome.unwrap_or_else(failure)),
        ..Default::default()
    }
}

async fn attempt(args: &Exec, assignment: &Assignment, base_url: &str, max_bytes: u64) -> io::Result<Outcome> {
    let variables = [
        ("RIPIENO_TASK_ID", assignment.message.as_ref().map_or("", |message| &message.task_id)),
        ("RIPIENO_STEP", &assignment.step),
        ("RIPIENO_ATTEMPT", &assignment.attempt.to_string()),
        ("RIPIENO_IDEMPOTENCY_KEY", &assignment.idempotency_key),
        ("RIPIENO_ISOLATED", if assignment.isolated { "1" } else { "" }),
        (
            "RIPIENO_FEEDBACK",
            Some(assignment.feedback_json.as_str())
                .filter(|feedback| feedback.len() < FEEDBACK_BYTES)
                .unwrap_or_default(),
        ),
        ("RIPIENO_BASE_URL", base_url),
        ("RIPIENO_API_KEY", &assignment.api_key),
        ("TRACEPARENT", &assignment.traceparent),
    ];
    // Windows itself finds only `.exe` files, and `npx` there is `npx.cmd`.
    let found = cfg!(windows).then(|| which::which(&args.command[0]).ok()).flatten();
    let mut command = Command::new(found.unwrap_or_else(|| (&args.command[0]).into()));
    command
        .args(&args.command[1..])
        .env_remove("RIPIENO_KEY")
        .env_remove("RIPIENO_ADMIN_KEY")
        .envs(variables.into_iter().filter(|(_, value)| !value.is_empty()));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // Ctrl-C drains the worker, and does not kill what it is running.
    let mut program = ProcessTree::spawn(command)?;
    let (Some(mut stdin), Some(mut stdout), Some(stderr)) = program.take_pipes() else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };

    let input = Json::trusted(assignment.input_json.clone());
    let input = input.as_str().filter(|_| args.text).map_or_else(|| format!("{}\n", input.text()), String::from);
    // A program may exit without reading.
    let write = async move { _ = stdin.write_all(input.as_bytes()).await };
    let mut output = Vec::new();
    let read = async {
        Ok::<_, io::Error>(
            (&mut stdout).take(max_bytes).read_to_end(&mut output).await? as u64
                + tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await?,
        )
    };
    let ((), size, complaint) = tokio::join!(write, read, tail(stderr));
    let (size, status) = (size?, program.wait().await?);
    program.release();
    if !status.success() {
        return Err(io::Error::other(format!("{status}: {}", String::from_utf8_lossy(&complaint?).trim())));
    }
    let text = if size > max_bytes {
        return Ok(Outcome::OversizeBytes(size as i64));
    } else {
        String::from_utf8(output).map_err(|_| io::Error::other("its output is not UTF-8"))?
    };
    let json = if args.text { Json::of(text.strip_suffix('\n').unwrap_or(&text)).text().into() } else { text };
    Ok(if json.len() as u64 > max_bytes {
        Outcome::OversizeBytes(json.len() as i64)
    } else {
        Outcome::OutputJson(json)
    })
}

async fn tail(mut stream: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut kept = Vec::with_capacity(2 * STDERR_BYTES);
    while stream.read_buf(&mut kept).await? > 0 {
        kept.drain(..kept.len().saturating_sub(STDERR_BYTES));
    }
    Ok(kept)
}
