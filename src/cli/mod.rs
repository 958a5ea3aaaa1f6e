//! The commands. Apart from `serve`, `dev`, `check`, `init`, `db` and `audit verify --file`, they use only the public gRPC API.

mod admin;
mod advise;
mod approval_prompt;
mod args;
mod attempts;
mod audit;
mod chat;
mod check;
mod client;
mod conversations;
mod dev;
mod documents;
mod env_file;
mod eval;
mod exec;
mod exit;
mod files;
mod init;
mod memory;
mod model_test;
mod models;
mod people;
mod plans;
mod process_tree;
mod progress;
mod provenance;
mod run;
mod serve;
mod show;
mod signals;
mod stats;
mod steps;
mod tasks;
mod triggers;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::{
    args::{Agent, Cli, Command, Task, Tool},
    client::Client,
    exit::Stop,
    show::Printer,
};
use crate::server::STACK_BYTES;

pub fn main() -> ExitCode {
    // The main thread's stack is whatever the system gives, which on Windows is too small to compile a deep plan.
    if cfg!(windows) {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run_command);
        return thread.map_or_else(|error| Stop::from(error).report(), |it| it.join().unwrap_or(ExitCode::FAILURE));
    }
    run_command()
}

fn run_command() -> ExitCode {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build();
    let result = runtime.map_err(Stop::from).and_then(|runtime| {
        let result = runtime.block_on(dispatch(cli));
        runtime.shutdown_background();
        result
    });
    result.map_or_else(Stop::report, |()| ExitCode::SUCCESS)
}

async fn dispatch(cli: Cli) -> Result<(), Stop> {
    let (out, named) = (Printer { json: cli.json }, cli.server.as_deref().filter(|server| !server.trim().is_empty()));
    let client = || Client::new(named);
    match cli.command {
        Command::Serve(args) => serve::serve(args).await,
        Command::Dev(args) => dev::dev(args).await,
        Command::Db(command) => serve::db(command).await,
        Command::Check { plan, config } => check::check(&plan, config.as_deref(), out),
        Command::Init(args) => init::init(args),
        Command::Schema => out.line(&init::schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ripieno", &mut script);
            out.line(&String::from_utf8_lossy(&script))
        }
        Command::Chat(args) => chat::chat(args, named, out).await,
        Command::Run(args) => run::run(args, named, out).await,
        Command::Task(Task::Wait { task }) => run::follow(&client()?, &task, out).await,
        Command::Task(Task::List(args)) => tasks::list(&client()?, args, out).await,
        Command::Task(Task::Show { task, step: None }) => tasks::show(&client()?, task, out).await,
        Command::Task(Task::Show { task, step: Some(step) }) => attempts::show(&client()?, task, step, out).await,
        Command::Task(Task::Calls { task, step }) => attempts::calls(&client()?, task, step, out).await,
        Command::Task(Task::Signal { task, name, value, id }) => {
            people::signal(&client()?, task, name, value, id, out).await
        }
        Command::Task(Task::Answer { task, step, value }) => people::answer(&client()?, task, step, &value, out).await,
        Command::Task(Task::Cancel { task, reason }) => tasks::cancel(&client()?, task, reason, out).await,
        Command::Task(Task::Resume { task, budget, fresh, detach }) => {
            run::resume(
                &client()?,
                crate::proto::ResumeTaskRequest { task_id: task, budget, fresh, ..Default::default() },
                detach,
                out,
            )
            .await
        }
        Command::Task(Task::Approvals { task }) => people::list(&client()?, task, out).await,
        Command::Task(Task::Approve { answer, value }) => people::decide(&client()?, answer, true, value, out).await,
        Command::Task(Task::Reject(answer)) => people::decide(&client()?, answer, false, None, out).await,
        Command::Task(Task::Fork(args)) => provenance::fork(&client()?, args, out).await,
        Command::Task(Task::Replay(args)) => provenance::replay(&client()?, args, out).await,
        Command::Task(Task::Report(args)) => provenance::report(&client()?, args, out).await,
        Command::Task(Task::Trace(args)) => provenance::trace(&client()?, args, out).await,
        Command::File(command) => files::files(&client()?, command, out).await,
        Command::Conversation(command) => conversations::conversation(&client()?, command, out).await,
        Command::Memory(command) => memory::memory(&client()?, command, out).await,
        Command::Model(command) => models::model(&client()?, command, out).await,
        Command::Tool(Tool::List) => admin::tools(&client()?, out).await,
        Command::Task(Task::Watch(args)) => tasks::watch(&client()?, args, out).await,
        Command::Agent(Agent::List) => admin::agents(&client()?, out).await,
        Command::Agent(Agent::Call { name, input }) => run::call(&client()?, &name, input.as_deref(), out).await,
        Command::Agent(Agent::Exec(args)) => exec::exec(client()?, args).await,
        Command::Eval(args) => eval::eval(args, named, out).await,
        Command::Improve(args) => eval::improve(args, named, out).await,
        Command::Task(Task::Case(args)) => eval::save_case(&client()?, args, out).await,
        Command::Advise(args) => advise::advise(&client()?, args, out).await,
        Command::Stats(args) => stats::stats(&client()?, args, out).await,
        Command::Task(Task::Rate(args)) => stats::rate(&client()?, args, out).await,
        Command::Plan(command) => plans::plan(&client()?, command, out).await,
        Command::Trigger(command) => triggers::trigger(&client()?, command, out).await,
        Command::Publish(args) => triggers::publish(&client()?, args, out).await,
        Command::Budget(command) => admin::budget(&client()?, command, out).await,
        Command::Key(command) => admin::key(&client()?, command, out).await,
        Command::Audit(command) => audit::audit(client, command, out).await,
    }
}
