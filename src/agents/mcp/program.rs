//! Starts an MCP server that is a program, and keeps the end of its stderr.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio, time::Duration};

use rmcp::transport::TokioChildProcess;
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, Command},
    task::JoinHandle,
};

use super::environment::inherited;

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
