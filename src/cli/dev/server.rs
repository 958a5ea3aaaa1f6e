//! The server of `dev`. It is this program again, in a child process, since a process cannot safely change its own
//! environment.
//!
//! The child checks its config, prints a line and waits. Only then is the old server stopped, so a mistake costs nothing.
//! Given a line with an address, or an empty one, it serves until its stdin closes, as it also does if `dev` is killed.
//! Each later line has the id of the worker, or is empty if none runs, so that the child can stop what a killed `dev` left.

use std::{
    env, io,
    net::SocketAddr,
    path::Path,
    process::{ExitStatus, Stdio},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout, Command},
};

use crate::cli::{
    args::Serve,
    client::Client,
    env_file::Variables,
    exit::Stop,
    process_tree::{ProcessTree, stop_orphaned},
    serve::{LISTENING_ON, serve_until},
};

const CHILD_MARK: &str = "RIPIENO_DEV_CHILD";

pub fn is_child() -> bool {
    env::var_os(CHILD_MARK).is_some()
}

pub async fn run_as_child(mut args: Serve) -> Result<(), Stop> {
    crate::server::check_config(args.store.config.as_deref())?;
    println!("the config is valid");
    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    let Some(address) = orders.next_line().await? else { return Ok(()) };
    if !address.is_empty() {
        args.listen = Some(address);
    }
    let dev_has_gone = async move {
        let mut worker = None;
        while let Ok(Some(line)) = orders.next_line().await {
            worker = line.parse().ok();
        }
        if let Some(id) = worker {
            stop_orphaned(id).await;
        }
    };
    serve_until(args, dev_has_gone).await
}

/// A child whose config is valid.
pub struct ServerProcess {
    process: ProcessTree,
    stdin: ChildStdin,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl ServerProcess {
    pub async fn prepare(program: &Path, variables: &Variables) -> Result<Self, Stop> {
        let mut command = Command::new(program);
        command.args(env::args_os().skip(1)).envs(&variables.from_file).env(CHILD_MARK, "1");
        command.env("RIPIENO_LOG", variables.get("RIPIENO_LOG").unwrap_or_else(|| "warn".into()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let unable = |error| Stop::Usage(format!("cannot start the server: {error}"));
        let mut process = ProcessTree::spawn(command).map_err(unable)?;
        let (Some(stdin), Some(stdout), _) = process.take_pipes() else {
            return Err(unable(io::ErrorKind::BrokenPipe.into()));
        };
        let mut this = Self { process, stdin, stdout: BufReader::new(stdout).lines() };
        this.next_line().await?;
        Ok(this)
    }

    /// Returns the URL on which it listens. `address` takes the place of the flag's and the config's.
    pub async fn listen(&mut self, address: Option<SocketAddr>) -> Result<String, Stop> {
        let line = address.map(|address| address.to_string()).unwrap_or_default() + "\n";
        // If the child has gone, the read says so.
        _ = self.stdin.write_all(line.as_bytes()).await;
        Ok(self.next_line().await?.trim_start_matches(LISTENING_ON).trim().into())
    }

    /// Says which worker to stop if this process is killed.
    pub async fn set_worker(&mut self, id: Option<u32>) {
        let line = id.map(|id| id.to_string()).unwrap_or_default() + "\n";
        // If the child has gone, `wait` says so.
        _ = self.stdin.write_all(line.as_bytes()).await;
    }

    /// A child that fails has printed why.
    async fn next_line(&mut self) -> Result<String, Stop> {
        if let Some(line) = self.stdout.next_line().await? {
            return Ok(line);
        }
        let message = "the server did not start with these settings".into();
        Err(if self.wait().await?.code() == Some(3) { Stop::Unreachable(message) } else { Stop::Usage(message) })
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    /// Takes as long as the server's own shutdown.
    pub async fn stop(mut self) {
        drop(self.stdin);
        _ = self.process.wait().await;
    }
}

/// The address in a URL that a server has printed.
pub fn socket_address(url: &str) -> Option<SocketAddr> {
    url.split_once("://")?.1.parse().ok()
}

/// A client of the server that listens on `url`, as told by the flag `listen`.
pub fn connect(url: &str, listen: Option<&str>, variables: &Variables) -> Result<Client, Stop> {
    let mut url = url.replace("://0.0.0.0:", "://127.0.0.1:").replace("://[::]:", "://[::1]:");
    // A certificate is more often for a name than for an address.
    let name = listen.filter(|listen| listen.parse::<SocketAddr>().is_err()).and_then(|listen| listen.rsplit_once(':'));
    if let (true, Some((name, _)), Some(address)) = (url.starts_with("https:"), name, socket_address(&url)) {
        url = format!("https://{name}:{}", address.port());
    }
    Client::with_variables(Some(&url), &|name| match name {
        "RIPIENO_KEY" => variables.get("RIPIENO_ADMIN_KEY").or_else(|| variables.get(name)),
        _ => variables.get(name),
    })
}
