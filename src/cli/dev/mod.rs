//! `ripieno dev`: a server and a worker that follow the edits in a folder.

mod plans;
mod server;
mod watcher;
mod worker;

use std::{
    env,
    ffi::OsString,
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitStatus,
};

use clap::Args;

use self::{
    plans::{Plans, shown},
    server::ServerProcess,
    watcher::{Changes, Kind, Watcher},
};
use super::{
    args::Serve,
    client::{Client, rpc},
    env_file::{ENV_FILE, Variables},
    exit::Stop,
    init::model::{CONFIG_FILE, Choice, DEFAULT_MODEL, HOW_TO_GET_A_MODEL},
    process_tree::ProcessTree,
    serve::LISTENING_ON,
    show::plain,
    signals::stop_or_hangup,
};
use crate::proto::{ListModelsRequest, model_service_client::ModelServiceClient};

#[derive(Args)]
pub struct Dev {
    #[command(flatten)]
    serve: Serve,
    /// The worker [default: the folder's agent.py, agents.py, agent.go or main.go]
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn dev(args: Dev) -> Result<(), Stop> {
    if server::is_child() {
        return server::run_as_child(args.serve).await;
    }
    let told_to_stop = stop_or_hangup()?;
    let mut session = Session::new(args)?;
    let outcome = tokio::select! {
        () = told_to_stop => Ok(()),
        outcome = session.run() => outcome,
    };
    // A second signal drops the processes, which kills them.
    let told_again = stop_or_hangup()?;
    tokio::select! {
        () = session.stop() => {}
        () = told_again => {}
    }
    outcome
}

struct RunningServer {
    process: ServerProcess,
    client: Client,
    /// What it was started with. The worker gets the same.
    variables: Variables,
}

struct Session {
    args: Dev,
    program: PathBuf,
    watcher: Watcher,
    plans: Plans,
    /// From the last `.env` without a mistake.
    variables: Variables,
    server: Option<RunningServer>,
    worker: Option<ProcessTree>,
    /// The port that `--listen HOST:0` got, so that an open dashboard outlives a restart.
    chosen_address: Option<SocketAddr>,
    last_url: String,
}

impl Session {
    fn new(args: Dev) -> Result<Self, Stop> {
        let config = args.serve.store.config.clone().unwrap_or_else(|| CONFIG_FILE.into());
        let mut named = vec![(ENV_FILE.into(), Kind::Settings), (config, Kind::Settings)];
        // Other arguments may name files that the worker writes.
        for (position, word) in args.command.iter().map(Path::new).enumerate() {
            if position == 0 || Kind::of(word) == Some(Kind::Source) {
                named.push((word.strip_prefix(".").unwrap_or(word).into(), Kind::Source));
            }
        }
        Ok(Self {
            args,
            program: env::current_exe()?,
            watcher: Watcher::new(named),
            plans: Plans::default(),
            variables: Variables::read(Path::new(ENV_FILE))?,
            server: None,
            worker: None,
            chosen_address: None,
            last_url: String::new(),
        })
    }

    /// Returns only if the first start fails.
    async fn run(&mut self) -> Result<(), Stop> {
        self.start().await?;
        loop {
            let (server, worker) = (self.server.as_mut(), self.worker.as_mut());
            tokio::select! {
                changes = self.watcher.next_changes() => self.reload(&changes).await,
                Some(status) = async { Some(worker?.wait().await) } => {
                    self.worker = None;
                    self.tell_server_of_worker().await;
                    report_exit("worker", status);
                }
                Some(status) = async { Some(server?.process.wait().await) } => {
                    self.server = None;
                    report_exit("server", status);
                    self.stop().await;
                }
            }
        }
    }

    async fn start(&mut self) -> Result<(), Stop> {
        let files = self.watcher.changes().await;
        self.plans.read(of_kind(&files, Kind::Yaml));
        self.write_config();
        self.restart_server().await?;
        if self.worker_command().is_none() {
            eprintln!("no worker runs, as there is no agent.py or agent.go; name one with `ripieno dev -- COMMAND`");
        }
        self.restart_worker().await;
        self.describe_model().await;
        eprintln!("Open a link above. Saved edits take effect at once, and Ctrl-C stops everything.");
        Ok(())
    }

    async fn reload(&mut self, changes: &Changes) {
        let used_default_model = self.plans.use_default_model();
        self.plans.read(of_kind(changes, Kind::Yaml));
        let mut has_new_settings = false;
        for path in of_kind(changes, Kind::Settings) {
            eprintln!("{} changed", shown(path));
            if path != Path::new(ENV_FILE) {
                has_new_settings = true;
                continue;
            }
            match Variables::read(path) {
                Ok(variables) => (self.variables, has_new_settings) = (variables, true),
                Err(stop) => stop.print(),
            }
        }
        has_new_settings |= self.write_config();
        let mut is_restarted = false;
        if has_new_settings || self.server.is_none() {
            is_restarted = self.restart_server().await.map_err(|stop| stop.print()).is_ok();
            if !is_restarted && self.server.is_some() {
                eprintln!("the server goes on with its earlier settings");
            }
        }
        self.store_plans().await;
        let source = of_kind(changes, Kind::Source).next();
        if let Some(path) = source {
            eprintln!("{} changed", shown(path));
        }
        if source.is_some() || self.worker.is_none() {
            self.restart_worker().await;
        }
        if is_restarted || !used_default_model {
            self.describe_model().await;
        }
    }

    /// Gives a project that has a key and no config its first one, and returns whether it did.
    fn write_config(&mut self) -> bool {
        let is_wanted = self.plans.use_default_model() && self.args.serve.store.config.is_none();
        let Some(choice) = Choice::from_keys(&self.variables).filter(|_| is_wanted) else { return false };
        let is_written = choice.write_config(Path::new(CONFIG_FILE)).map_err(|stop| stop.print()) == Ok(true);
        if is_written {
            self.watcher.mark_seen(Path::new(CONFIG_FILE), Kind::Settings);
        }
        is_written
    }

    /// Also stops the worker, unless the new config is refused.
    async fn restart_server(&mut self) -> Result<(), Stop> {
        let mut process = ServerProcess::prepare(&self.program, &self.variables).await?;
        self.stop().await;
        let url = process.listen(self.chosen_address).await?;
        let listen = self.args.serve.listen.as_deref();
        if listen.is_some_and(|address| address.ends_with(":0")) {
            self.chosen_address = server::socket_address(&url);
        }
        let client = server::connect(&url, listen, &self.variables)?;
        if self.last_url == url {
            eprintln!("restarted the server");
        } else {
            eprintln!("the dashboard is at {}/", client.node().0);
        }
        self.plans.mark_unsent();
        self.server = Some(RunningServer { process, client, variables: self.variables.clone() });
        self.store_plans().await;
        // Last, since a script that waits for this line will run a plan next.
        if self.last_url != url {
            println!("{LISTENING_ON} {url}");
            self.last_url = url;
        }
        Ok(())
    }

    async fn store_plans(&mut self) {
        if let Some(server) = &self.server {
            self.plans.store(&server.client).await;
        }
    }

    fn worker_command(&self) -> Option<Vec<OsString>> {
        if self.args.command.is_empty() {
            worker::default_command(&self.program)
        } else {
            Some(self.args.command.clone())
        }
    }

    async fn restart_worker(&mut self) {
        self.stop_worker().await;
        if let (Some(server), Some(command)) = (&self.server, self.worker_command()) {
            let started = worker::start(&command, &server.client.node().0, &server.variables);
            self.worker = started.map_err(|stop| stop.print()).ok();
            self.tell_server_of_worker().await;
        }
    }

    /// Called at each change, since the id of a worker that has ended may go to another program.
    async fn tell_server_of_worker(&mut self) {
        if let Some(server) = &mut self.server {
            server.process.set_worker(self.worker.as_ref().and_then(ProcessTree::id)).await;
        }
    }

    /// Says which model `default` is, or how to get one.
    async fn describe_model(&self) {
        let Some(server) = self.server.as_ref().filter(|_| self.plans.use_default_model()) else { return };
        let request = ListModelsRequest { name: DEFAULT_MODEL.into(), ..Default::default() };
        let model = match rpc!(server.client, ModelServiceClient.list_models(request)).await {
            Ok(mut response) => response.models.pop(),
            Err(status) if status.code() == tonic::Code::NotFound => None,
            Err(status) => return Stop::from(status).print(),
        };
        match (model, Choice::from_keys(&server.variables)) {
            (Some(model), _) if model.configured => {
                let (name, provider) = (plain(&model.provider_model), plain(&model.provider));
                eprintln!("the model `{DEFAULT_MODEL}` is {name}, at {provider}");
            }
            (_, Some(choice)) => {
                eprintln!("\nThe config has no model `{DEFAULT_MODEL}`. Add this to it:\n{}", choice.config());
            }
            (Some(model), None) => {
                eprintln!("the model `{DEFAULT_MODEL}` is the one at {}_BASE_URL", model.provider.to_uppercase());
            }
            (None, None) => eprintln!("\n{HOW_TO_GET_A_MODEL}\n"),
        }
    }

    async fn stop_worker(&mut self) {
        if let Some(worker) = self.worker.take() {
            worker.stop().await;
        }
        self.tell_server_of_worker().await;
    }

    /// The worker goes first, so that it can hand its attempts back.
    async fn stop(&mut self) {
        self.stop_worker().await;
        if let Some(server) = self.server.take() {
            server.process.stop().await;
        }
    }
}

fn of_kind(changes: &Changes, wanted: Kind) -> impl Iterator<Item = &PathBuf> {
    changes.iter().filter(move |(_, kind)| **kind == wanted).map(|(path, _)| path)
}

fn report_exit(what: &str, status: io::Result<ExitStatus>) {
    let how = status.map_or_else(|error| error.to_string(), |status| status.to_string());
    eprintln!("ripieno: the {what} has ended ({how}); it starts again at the next edit");
}
