//! The command line's grammar. Its doc comments are the help.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use ripieno_core::{Layer, NanoUsd, parse_duration, parse_expiry};

use crate::proto::Limit;

/// A control plane for teams of AI agents.
#[derive(Parser)]
#[command(
    version,
    after_help = "RIPIENO_KEY is the key to present. Exit codes: 0 success, 1 the task or the verification failed, 2 bad usage, plan or input, 3 server unreachable or access denied."
)]
pub struct Cli {
    /// host:port or a URL; several, separated by commas, to fail over [default: 127.0.0.1:7717]
    #[arg(long, global = true, env = "RIPIENO_SERVER", hide_env_values = true)]
    pub server: Option<String>,
    /// Print the API's messages as JSON, one a line
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a server
    Serve(Serve),
    /// Run a server and a worker for this folder, and reload them at each edit
    Dev(super::dev::Dev),
    /// Run a plan and print its output
    Run(Run),
    /// Hold a conversation with a plan, a line for each message
    Chat(super::chat::Chat),
    /// Report every problem in a plan, or else its worst case
    Check {
        plan: PathBuf,
        /// Take the limits from this config [default: ripieno.toml, if it exists]
        #[arg(long)]
        config: Option<PathBuf>,
    },
    /// Write a first team: plans, an agent and a test
    Init(super::init::Init),
    /// Print the JSON Schema of plans, for editors
    Schema,
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Read, follow, approve, resume and cancel tasks
    #[command(subcommand)]
    Task(Task),
    /// List and read conversations, and make tokens for browsers
    #[command(subcommand)]
    Conversation(super::conversations::Conversations),
    /// List, call and serve agents
    #[command(subcommand)]
    Agent(Agent),
    /// Store and read plans, and try new versions on a share of tasks
    #[command(subcommand)]
    Plan(super::plans::Plans),
    /// List, pause and resume the schedules and topics of stored plans
    #[command(subcommand)]
    Trigger(super::triggers::Trigger),
    /// Start a task of each stored plan that subscribes to a topic
    Publish(super::triggers::Publish),
    /// Read and set the budgets of agents, keys and users
    #[command(subcommand)]
    Budget(Budget),
    /// Read and write a task's memory, or a space of knowledge
    #[command(subcommand)]
    Memory(Memory),
    /// Fetch and upload files
    #[command(subcommand)]
    File(super::files::Files),
    /// List the models and their prices, and test them
    #[command(subcommand)]
    Model(super::models::Model),
    /// List the tools of MCP servers and workers
    #[command(subcommand)]
    Tool(Tool),
    /// Create and revoke keys
    #[command(subcommand)]
    Key(Key),
    /// Export, verify and sign the log, and erase or prune tasks
    #[command(subcommand)]
    Audit(super::audit::Audit),
    /// Run a plan or an agent over a suite of cases
    Eval(super::eval::Eval),
    /// Search for a plan that passes more of a suite's cases, or costs less
    Improve(super::eval::Improve),
    /// Show how well plans and agents are doing
    Stats(super::stats::Stats),
    /// Find waste in a plan's past tasks, and say what to change
    Advise(super::advise::Advise),
    /// Back up a SQLite store, or move it to PostgreSQL
    #[command(subcommand)]
    Db(Db),
}

#[derive(Args)]
pub struct StoreArgs {
    /// [default: ripieno.toml, if it exists]
    #[arg(long)]
    pub config: Option<PathBuf>,
    /// A SQLite file or a postgres:// URL [default: ripieno.db]
    #[arg(long, env = "RIPIENO_DB", hide_env_values = true)]
    pub db: Option<String>,
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    pub store: StoreArgs,
    /// [default: 127.0.0.1:7717]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<String>,
    /// Listen beyond loopback without keys, so that anyone who can connect is an admin
    #[arg(long)]
    pub insecure: bool,
    /// Replace the limits, prices and grants of the running nodes. Those that have the old ones stop
    #[arg(long)]
    pub new_config: bool,
    #[arg(long, default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Run {
    /// A file, or the name of a stored plan
    pub plan: String,
    /// Run this version of the stored plan [default: the current one, or the one on trial]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub version: Option<u32>,
    /// JSON, @FILE, or - for stdin [default: {}]
    #[arg(long, allow_negative_numbers = true)]
    pub input: Option<String>,
    /// Upload a file, and put it in the input under this key
    #[arg(long, value_name = "KEY=PATH", value_parser = pair)]
    pub file: Vec<(String, String)>,
    /// The task's id. The same id again joins the same task
    #[arg(long, value_name = "TASK_ID")]
    pub id: Option<String>,
    /// Travels with every message of the task
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub metadata: Vec<(String, String)>,
    /// Run it as the next turn of this conversation
    #[arg(long, value_name = "ID")]
    pub conversation: Option<String>,
    /// Whom it is for, and whose budget it counts against
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// Print the task's id and return
    #[arg(long)]
    pub detach: bool,
}

#[derive(Subcommand)]
pub enum Task {
    /// List tasks, newest first
    List(ListTasks),
    /// Print a task and its steps, or one step's attempts with their tracebacks and logs
    Show { task: String, step: Option<String> },
    /// Print a task's model calls and tool calls, whole
    Calls {
        task: String,
        /// Only those of this step, and of the steps inside it
        step: Option<String>,
    },
    /// Follow a task to its end and print its output
    Wait { task: String },
    /// Print events as they happen
    Watch(Watch),
    /// End a task and stop its handlers
    Cancel {
        task: String,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Run again what failed or was cancelled, keeping all finished work; or retry what `on_failure: ask` has paused
    Resume {
        task: String,
        /// The task's new limits, such as usd=2.50,tokens=400000
        #[arg(long, value_name = "UNIT=AMOUNT,…", value_parser = budget)]
        budget: Option<Limit>,
        /// Drop the journals of the steps that failed, so that they repeat all that they had done
        #[arg(long)]
        fresh: bool,
        /// Return at once, and do not follow the task
        #[arg(long)]
        detach: bool,
    },
    /// Send a task a signal, which it keeps until a step waits for it
    Signal {
        task: String,
        name: String,
        /// JSON, @FILE, or - for stdin. Without it, null
        #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
        value: Option<String>,
        /// A signal with the same name and id counts once
        #[arg(long)]
        id: Option<String>,
    },
    /// Answer a task's question
    Answer {
        task: String,
        /// Needed only if several questions are open
        step: Option<String>,
        /// JSON, @FILE, or - for stdin
        #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
        value: String,
    },
    /// Start a new task from a step, taking over all that does not follow from it
    Fork(super::provenance::Fork),
    /// Run a step's agent again on its recorded input, and show the difference
    Replay(super::provenance::Replay),
    /// Walk back from an output to what it came from
    Trace(super::provenance::Trace),
    /// Print an output with a footnote to the source of each sentence, and marks on those that have none
    Report(super::provenance::Report),
    /// Say how good a task's result was
    Rate(super::stats::Rate),
    /// Print a task, one step of it, or the tasks that people liked or corrected, as cases for `eval`
    Case(super::eval::SaveCase),
    /// List what waits for a person
    Approvals {
        /// Without it, of every task
        task: Option<String>,
    },
    /// Let a step that waits for a person go on
    Approve {
        #[command(flatten)]
        answer: Answer,
        /// In place of what was shown: JSON, @FILE, or - for stdin
        #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
        value: Option<String>,
    },
    /// Say no to a step that waits for a person
    Reject(Answer),
}

#[derive(Args)]
pub struct ListTasks {
    #[arg(long, ignore_case = true, value_parser = ["running", "waiting", "succeeded", "failed", "cancelled"])]
    pub status: Option<String>,
    #[arg(long, value_name = "NAME")]
    pub plan: Option<String>,
    #[arg(long, value_name = "ID")]
    pub conversation: Option<String>,
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub metadata: Vec<(String, String)>,
    /// A part of the task's id or of its plan's name
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
    /// Only those submitted on this day in UTC, such as 2027-01-31
    #[arg(long)]
    pub date: Option<jiff::civil::Date>,
    #[arg(long, default_value_t = 100)]
    pub limit: usize,
}

#[derive(Args)]
pub struct Answer {
    pub task: String,
    pub step: String,
    #[arg(long, value_name = "TEXT")]
    pub comment: Option<String>,
}

#[derive(Subcommand)]
pub enum Memory {
    /// Print a key's value
    Get {
        key: String,
        #[command(flatten)]
        place: Place,
    },
    /// Write a key, and print its new version
    Put {
        key: String,
        /// JSON, @FILE, or - for stdin
        #[arg(allow_negative_numbers = true, required_unless_present = "delete")]
        value: Option<String>,
        /// Delete the key
        #[arg(long, conflicts_with = "value")]
        delete: bool,
        /// Write only if the key has this version; 0 if it must have no value
        #[arg(long, value_name = "N")]
        if_version: Option<i64>,
        /// Delete the value after this long, such as 30d; only for knowledge
        #[arg(long, value_name = "DURATION", value_parser = parse_expiry, conflicts_with = "delete")]
        expire: Option<Duration>,
        #[command(flatten)]
        place: Place,
    },
    /// List the keys or, given one, who wrote each of its versions
    List {
        key: Option<String>,
        /// Only the keys that start with this
        #[arg(long, value_name = "TEXT", conflicts_with = "key")]
        prefix: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Print the passages that best match some words
    Search {
        query: String,
        /// The most passages to print
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        #[command(flatten)]
        place: Place,
    },
    /// Store text, Markdown and JSON Lines files as knowledge; what has not changed gets no new version
    Import {
        /// A file, or a folder of .txt, .md and .jsonl files. Each line of JSON Lines has `key` and `text`
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// A space of knowledge
        #[arg(long, value_name = "NAME")]
        space: String,
        /// Put this before each key
        #[arg(long, value_name = "TEXT")]
        prefix: Option<String>,
    },
}

#[derive(Args)]
pub struct Place {
    #[arg(long, value_name = "ID", required_unless_present = "space", conflicts_with = "space")]
    pub task: Option<String>,
    /// A space of knowledge
    #[arg(long, value_name = "NAME")]
    pub space: Option<String>,
    /// [default: working for a task, knowledge for a space]
    #[arg(long, ignore_case = true, value_parser = Layer::NAMES)]
    pub layer: Option<String>,
}

#[derive(Subcommand)]
pub enum Tool {
    /// List every tool
    List,
}

#[derive(Args)]
pub struct Watch {
    /// Without it, all tasks from now on
    pub task: Option<String>,
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// A type such as step.failed, or a family such as step
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    pub types: Vec<String>,
    /// Start after the event that had this cursor
    #[arg(long)]
    pub cursor: Option<String>,
    /// Start from the first event in the log
    #[arg(long)]
    pub from_start: bool,
}

#[derive(Subcommand)]
pub enum Agent {
    /// List the agents that are connected or waited for
    List,
    /// Run one agent as a task of one step
    Call {
        name: String,
        /// JSON, @FILE, or - for stdin [default: {}]
        #[arg(long, allow_negative_numbers = true)]
        input: Option<String>,
    },
    /// Serve a program as an agent: its input on stdin, its output on stdout
    Exec(Exec),
}

#[derive(Args)]
pub struct Exec {
    pub name: String,
    /// Pass text, not JSON
    #[arg(long)]
    pub text: bool,
    /// How many to run at once
    #[arg(long, default_value_t = 1)]
    pub slots: u32,
    #[arg(long)]
    pub description: Option<String>,
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

#[derive(Subcommand)]
pub enum Budget {
    /// Show what is spent, held and left
    List,
    /// Replace a budget. What was spent still counts
    #[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["tokens", "usd", "calls", "reset"]))]
    Set {
        /// agent:NAME, key:NAME, user:NAME, or user:* for each user
        scope: String,
        #[arg(long)]
        tokens: Option<i64>,
        #[arg(long, value_parser = dollars)]
        usd: Option<NanoUsd>,
        #[arg(long)]
        calls: Option<i64>,
        /// In UTC [default: for ever]
        #[arg(long, ignore_case = true, value_parser = ["hour", "day", "month"])]
        per: Option<String>,
        /// Go back to the config's budget
        #[arg(long, conflicts_with_all = ["tokens", "usd", "calls", "per"])]
        reset: bool,
    },
}

#[derive(Subcommand)]
pub enum Key {
    /// Create a key and print its secret, which is never shown again
    Create {
        name: String,
        #[arg(long, ignore_case = true, value_parser = ["admin", "client", "worker", "approver", "viewer"])]
        role: String,
        /// The agents that a worker's key may serve
        #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
        agents: Vec<String>,
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        expires_in: Option<Duration>,
    },
    /// List keys, without their secrets
    List,
    /// Refuse a key from now on, and end its streams
    Revoke { name: String },
}

#[derive(Subcommand)]
pub enum Db {
    /// Write a consistent copy of a SQLite store, which may be in use
    Backup {
        file: PathBuf,
        #[command(flatten)]
        store: StoreArgs,
    },
    /// Copy a SQLite store, whose server is stopped, into an empty PostgreSQL database
    Copy {
        #[arg(value_name = "postgres://…")]
        target: String,
        #[command(flatten)]
        store: StoreArgs,
    },
    /// Let the source of a copy be served again, because the copy is given up
    Reclaim {
        #[command(flatten)]
        store: StoreArgs,
    },
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}

fn dollars(text: &str) -> Result<NanoUsd, &'static str> {
    text.trim_start_matches('$')
        .parse()
        .ok()
        .and_then(NanoUsd::from_usd)
        .ok_or("write a number of dollars, such as 0.50")
}

pub fn budget(text: &str) -> Result<Limit, &'static str> {
    const FORM: &str = "write tokens=N, usd=X or calls=N, or several separated by commas";
    text.split(',').try_fold(Limit::default(), |limit, part| {
        let (unit, amount) = part.split_once('=').ok_or(FORM)?;
        let count = || amount.trim().replace('_', "").parse().map(Some).map_err(|_| FORM);
        match unit.trim().to_lowercase().as_str() {
            "tokens" => Ok(Limit { tokens: count()?, ..limit }),
            "calls" => Ok(Limit { calls: count()?, ..limit }),
            "usd" => Ok(Limit { nano_usd: Some(dollars(amount.trim())?.0), ..limit }),
            _ => Err(FORM),
        }
    })
}
