//! Runs the search's tasks within its budget, and remembers them so that a later run pays for none again.
//!
//! The server enforces the budget: each task is submitted with a share of what is left as its own limit. The progress
//! file has a line `KEY TASK_ID` for each task, written before the task starts, where `KEY` is a digest of the request.
//! The search is deterministic, so a run that resumes asks for the same tasks and finds them there.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use ripieno_core::{Amount, Code, Digest, Limit, NanoUsd, Unit};
use tokio::sync::RwLock;

use crate::{
    cli::{
        client::rpc,
        eval::{
            runner::{Ended, Executor, Order, Runner},
            unwritable,
        },
        exit::Stop,
        run::new_id,
    },
    proto::{self, GetTaskRequest, Task, task_service_client::TaskServiceClient},
};

pub enum Halt {
    OutOfBudget,
    Stop(Stop),
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

pub struct Ledger<'a> {
    runner: &'a Runner<'a>,
    budget: Limit,
    spent: Cell<Amount>,
    /// The limits of the tasks that are open, and how many those are.
    promised: Cell<(Amount, usize)>,
    /// Not to be spent yet.
    kept_back: Cell<Amount>,
    /// A share was too small, so from now on tasks run one at a time, each with all that is left.
    is_tight: Cell<bool>,
    /// Tasks hold it together, and one that has all that is left holds it alone.
    turn: RwLock<()>,
    /// The tasks that ran to their own ends, by key.
    finished: RefCell<HashMap<Digest, Task>>,
    path: PathBuf,
}

pub fn amount(amount: Option<proto::Amount>) -> Amount {
    let proto::Amount { tokens, nano_usd, calls } = amount.unwrap_or_default();
    Amount { tokens, nano_usd: NanoUsd(nano_usd), calls }
}

/// Calls that were in flight when it ended are still to be charged.
fn cost(task: &Task) -> Amount {
    amount(task.spent) + amount(task.held)
}

fn exhaustion(task: &Task) -> Option<&str> {
    task.error.as_ref().filter(|error| error.code == Code::BudgetExhausted.as_str()).map(|error| error.message.as_str())
}

/// A task that failed for a cause outside its plan runs again, as the user may have mended that.
fn is_reusable(task: &Task) -> bool {
    use Code::{BudgetExhausted, Cancelled, PermissionDenied, ProviderError, Timeout, UnboundedCall, WorkerLost};
    let outside = [BudgetExhausted, Cancelled, PermissionDenied, ProviderError, Timeout, UnboundedCall, WorkerLost];
    !task.erased && task.error.as_ref().is_none_or(|error| outside.iter().all(|code| error.code != code.as_str()))
}

fn key(order: &Order) -> Digest {
    match order {
        Order::Submit(request) => Digest::of(&[b"submit", &request.encode_to_vec()]),
        Order::Fork(request) => Digest::of(&[b"fork", &request.encode_to_vec()]),
    }
}

/// A line that a crash cut short names no task, and so is harmless.
fn read_progress(path: &Path) -> Result<Vec<(Digest, String)>, Stop> {
    let text = match fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.map_err(|error| Stop::Usage(format!("cannot read {}: {error}", path.display())))?,
    };
    let entry =
        |line: &str| line.split_once(' ').and_then(|(key, id)| Some((Digest::parse(key)?, id.trim().to_owned())));
    Ok(String::from_utf8_lossy(&text).lines().filter_map(entry).filter(|(_, id)| !id.is_empty()).collect())
}

impl<'a> Ledger<'a> {
    /// Counts what the tasks in the progress file have spent, after waiting for any that a killed run left open.
    pub async fn open(runner: &'a Runner<'a>, budget: Limit, path: PathBuf) -> Result<Self, Stop> {
        let fetch = async |(key, task_id): (Digest, String)| match rpc!(
            runner.client,
            TaskServiceClient.get_task(GetTaskRequest { task_id, wait: None })
        )
        .await
        {
            Ok(response) => Ok(Some((key, runner.finish(response.task.unwrap_or_default()).await?))),
            Err(status) if status.code() == tonic::Code::NotFound => Ok(None),
            Err(status) => Err(Stop::from(status)),
        };
        let found: Vec<Option<(Digest, Task)>> =
            stream::iter(read_progress(&path)?).map(fetch).buffered(8).try_collect().await?;
        let mut earlier: Vec<(Digest, Task)> = found.into_iter().flatten().collect();
        let spent = earlier.iter().fold(Amount::default(), |spent, (_, task)| spent + cost(task));
        if let Some((_, first)) = earlier.first() {
            *runner.first_task.lock().await = Some(first.task_id.clone());
            runner.say(&format!("going on from {}, which has {} tasks", path.display(), earlier.len()));
        }
        earlier.retain(|(_, task)| is_reusable(task));
        Ok(Self {
            runner,
            budget,
            spent: spent.into(),
            promised: Cell::default(),
            kept_back: Cell::default(),
            is_tight: Cell::default(),
            turn: RwLock::default(),
            finished: RefCell::new(earlier.into_iter().collect()),
            path,
        })
    }

    pub fn spent(&self) -> Amount {
        self.spent.get()
    }

    pub fn keep_back(&self, amount: Amount) {
        if amount != self.kept_back.replace(amount) {
            self.is_tight.set(false);
        }
    }

    /// Such as "$0.12 of $2.00".
    pub fn standing(&self) -> String {
        let part =
            |unit: Unit| Some(format!("{} of {}", unit.show(self.spent().of(unit)), unit.show(self.budget.of(unit)?)));
        Vec::from_iter(Unit::ALL.into_iter().filter_map(part)).join(", ")
    }

    /// The task's limit is what is left, divided among the places that are free. `None` if the task reached it.
    async fn run(&self, key: Digest, order: &Order, places: usize) -> Result<Option<Ended>, Stop> {
        let (promised, open) = self.promised.get();
        let left = self.budget.less(self.spent() + promised + self.kept_back.get());
        let limit = Limit::each(|unit| Some(left.of(unit)? / places.saturating_sub(open).max(1) as i64));
        if Unit::ALL.iter().any(|&unit| limit.of(unit) == Some(0)) {
            return Ok(None);
        }
        let (id, file) = (new_id(), fs::File::options().append(true).create(true).open(&self.path));
        let line = format!("\n{key} {id}");
        file.and_then(|mut file| file.write_all(line.as_bytes())).map_err(|error| unwritable(&self.path, error))?;

        let promise = Promise::new(&self.promised, Amount::each(|unit| limit.of(unit).unwrap_or(0)));
        let ended = self.runner.run(id, order.clone(), Some(limit)).await?;
        promise.settle();
        let Ok(task) = &ended else { return Ok(Some(ended)) };
        self.spent.set(self.spent() + cost(task));
        // The plan's own budgets, and those of keys and agents, give the same code.
        let is_limit = |why: &str, unit: Unit| {
            limit.of(unit).is_some_and(|it| why.contains(&format!("left of {}", unit.show(it))))
        };
        if exhaustion(task).is_some_and(|why| Unit::ALL.into_iter().any(|unit| is_limit(why, unit))) {
            return Ok(None);
        }
        self.finished.borrow_mut().insert(key, task.clone());
        Ok(Some(ended))
    }
}

/// A task's limit, for as long as the task may spend it. One that is dropped unsettled stays counted.
struct Promise<'a>(&'a Cell<(Amount, usize)>, Amount);

impl<'a> Promise<'a> {
    fn new(all: &'a Cell<(Amount, usize)>, limit: Amount) -> Self {
        all.update(|(promised, open)| (promised + limit, open + 1));
        Self(all, limit)
    }

    fn settle(self) {
        self.0.update(|(promised, open)| (promised - self.1, open - 1));
    }
}

impl Executor for Ledger<'_> {
    type Error = Halt;

    fn runner(&self) -> &Runner<'_> {
        self.runner
    }

    async fn execute(&self, order: Order) -> Result<Ended, Halt> {
        let key = key(&order);
        if let Some(task) = self.finished.borrow().get(&key) {
            return Ok(Ok(task.clone()));
        }
        if !self.is_tight.get() {
            let _shared = self.turn.read().await;
            if let Some(ended) = self.run(key, &order, self.runner.work.concurrency).await? {
                return Ok(ended);
            }
            self.is_tight.set(true);
        }
        let _alone = self.turn.write().await;
        self.run(key, &order, 1).await?.ok_or(Halt::OutOfBudget)
    }
}
