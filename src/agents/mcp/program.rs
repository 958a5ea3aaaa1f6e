//! Starts an MCP server that is a program, and keeps the end of its stderr.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio, time::Duration};

use rmcp::transport::{
    TokioChildProcess,
    child_process::process_wrap::tokio::{CommandWrap, CommandWrapper},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdout, Command},
    task::JoinHandle,
};

use super::{environment::inherited, wire};

/// How much of the end of its stderr is kept.
const LAST_BYTES: usize = 4096;

pub struct Program {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub folder: PathBuf,
}

/// The end of what a program has written to stderr.
pub struct StderrTail(JoinHandle<String>);

impl Program {
    pub fn spawn(&self) -> Result<(TokioChildProcess, StderrTail), String> {
        let (name, arguments) = self.command.split_first().ok_or("its command is empty")?;
        let unable = |error| format!("{name:?} cannot be run: {error}");
        let found = which::which_in(name, std::env::var_os("PATH"), std::path::absolute(&self.folder).map_err(unable)?);
        let mut process = Command::new(found.map_err(|_| format!("there is no program {name:?}"))?);
        process.env_clear().envs(inherited(name, &self.env).variables).envs(&self.env);
        process.args(arguments).current_dir(&self.folder).kill_on_drop(true);
        let mut process = CommandWrap::from(process);
        process.wrap(PreparedOutput);
        let (child, stderr) = TokioChildProcess::builder(process).stderr(Stdio::piped()).spawn().map_err(unable)?;
        Ok((child, StderrTail(tokio::spawn(read_to_end(stderr.ok_or("its stderr cannot be read")?)))))
    }

    /// What to add to the reason why it did not start. It is empty, or begins with a full stop.
    pub fn advice(&self) -> String {
        let stripped = self.command.first().map(|name| inherited(name, &self.env).stripped).unwrap_or_default();
        if stripped.is_empty() {
            return String::new();
        }
        format!(". It got {} without the credentials; to pass them too, use `pass_env`", stripped.join(" and "))
    }
}

/// Passes each line of the program's output through `wire`.
#[derive(Debug)]
struct PreparedOutput;

impl CommandWrapper for PreparedOutput {
    fn post_spawn(&mut self, _: &mut Command, child: &mut Child, _: &CommandWrap) -> std::io::Result<()> {
        let (sender, receiver) = pipe()?;
        if let Some(output) = child.stdout.replace(ChildStdout::from_std(receiver)?) {
            tokio::spawn(relay(output, sender));
        }
        Ok(())
    }
}

/// A pipe whose reading end passes for a program's output.
#[cfg(unix)]
fn pipe() -> std::io::Result<(impl AsyncWrite + Unpin, std::process::ChildStdout)> {
    let (sender, receiver) = tokio::net::unix::pipe::pipe()?;
    Ok((sender, receiver.into_blocking_fd()?.into()))
}

/// A child's output must be open for overlapped reads, which an anonymous pipe is not, and a named one can be.
#[cfg(windows)]
fn pipe() -> std::io::Result<(impl AsyncWrite + Unpin, std::process::ChildStdout)> {
    use std::os::windows::{fs::OpenOptionsExt, io::OwnedHandle};
    const FILE_FLAG_OVERLAPPED: u32 = 0x4000_0000;
    let name = format!(r"\\.\pipe\ripieno-{:x}", rand::random::<u128>());
    let mut options = tokio::net::windows::named_pipe::ServerOptions::new();
    let sender = options.first_pipe_instance(true).max_instances(1).create(&name)?;
    let receiver = std::fs::File::options().read(true).custom_flags(FILE_FLAG_OVERLAPPED).open(&name)?;
    Ok((sender, OwnedHandle::from(receiver).into()))
}

async fn relay(output: ChildStdout, mut sender: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    let (mut output, mut begins_line) = (BufReader::new(output), true);
    loop {
        let mut line = Vec::new();
        if (&mut output).take(wire::MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let ends_line = line.ends_with(b"\n");
        // A line that is too long passes as it is, and the client refuses it.
        if begins_line && ends_line {
            line = (wire::prepare(String::from_utf8_lossy(&line).trim_end()) + "\n").into();
        }
        sender.write_all(&line).await?;
        begins_line = ends_line;
    }
}

impl StderrTail {
    /// Empty unless the program has ended, or is about to.
    pub async fn read(self) -> String {
        tokio::time::timeout(Duration::from_secs(1), self.0).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}

/// It has to be read for as long as the program runs, which would otherwise stop at a full pipe.
async fn read_to_end(mut stderr: ChildStderr) -> String {
    let (mut last, mut piece, mut is_cut) = (Vec::new(), [0; LAST_BYTES], false);
    while let Ok(length @ 1..) = stderr.read(&mut piece).await {
        last.extend_from_slice(&piece[..length]);
        is_cut |= last.drain(..last.len().saturating_sub(LAST_BYTES)).len() > 0;
    }
    let text = String::from_utf8_lossy(&last);
    // The cut may have halved a secret, which would then not be recognised.
    let whole_lines = if is_cut { text.split_once('\n').map_or("", |(_, rest)| rest) } else { &text };
    whole_lines.trim().into()
}
