//! Starting a suite's tasks, waiting for them, and leaving none behind.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use indicatif::{ProgressBar, ProgressStyle};
use ripieno_core::{Json, Limit, shorten};
use ripieno_plan::Case;
use tokio::sync::Mutex;
use tonic::Status;
use tonic_types::StatusExt;

use super::load::Work;
use crate::{
    cli::{
        client::{Client, rpc},
        exit::Stop,
        run::new_id,
        show::plain,
        signals::stop_signal,
    },
    proto::{
        provenance_service_client::ProvenanceServiceClient,
        submit_task_request::{Argument, Source},
        task_service_client::TaskServiceClient,
        *,
    },
};

/// How soon it is said what a task waits for.
const ASK_EVERY: Duration = Duration::from_secs(2);

/// A task to start.
#[derive(Clone)]
pub enum Order {
    Submit(SubmitTaskRequest),
    Fork(ForkTaskRequest),
}

impl Order {
    /// Tells the runs of one case apart. The first is 0. A fork has the label of its source.
    pub fn repeated(mut self, number: usize) -> Self {
        if let (Self::Submit(request), 1..) = (&mut self, number) {
            request.metadata.insert("eval_run".into(), (number + 1).to_string());
        }
        self
    }
}

/// A task that has ended, or the server's refusal of its input.
pub type Ended = Result<Task, String>;

/// Runs tasks to their ends. `improve` has one that keeps to a budget.
pub trait Executor {
    type Error: From<Stop>;

    fn runner(&self) -> &Runner<'_>;

    async fn execute(&self, order: Order) -> Result<Ended, Self::Error>;
}

pub struct Runner<'a> {
    pub client: &'a Client,
    pub work: &'a Work,
    pub bar: ProgressBar,
    /// The first task. All the others read knowledge as it did.
    pub first_task: Mutex<Option<String>>,
    /// The tasks that may have begun and have not ended.
    open: RefCell<HashSet<String>>,
    /// What tasks have been seen to wait for.
    told: RefCell<HashSet<String>>,
}

/// Whether a refusal is of this case's input, and not of the suite as a whole.
fn is_about_input(status: &Status) -> bool {
    status
        .get_details_error_info()
        .is_some_and(|info| ["INVALID_INPUT", "LIMIT_EXCEEDED"].contains(&info.reason.as_str()))
}

impl Executor for Runner<'_> {
    type Error = Stop;

    fn runner(&self) -> &Runner<'_> {
        self
    }

    async fn execute(&self, order: Order) -> Result<Ended, Stop> {
        Ok(self.run(new_id(), order, None).await?)
    }
}

impl<'a> Runner<'a> {
    pub fn new(client: &'a Client, work: &'a Work) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}");
        let bar = ProgressBar::new(0).with_style(style.unwrap_or(ProgressStyle::default_bar()));
        bar.enable_steady_tick(Duration::from_millis(500));
        Self { client, work, bar, first_task: Mutex::default(), open: RefCell::default(), told: RefCell::default() }
    }

    /// Does the work until it ends or a signal comes, and then cancels the tasks that are still open.
    pub async fn attend<T>(&self, if_stopped: &str, work: impl Future<Output = Result<T, Stop>>) -> Result<T, Stop> {
        let interrupted = stop_signal()?;
        let result = tokio::select! {
            result = work => result,
            () = interrupted => Err(Stop::Interrupted(if_stopped.into())),
        };
        self.bar.finish_and_clear();
        // Nobody would read what they go on to pay for.
        let cancellations = self.open.take().into_iter().map(|id| self.cancel(id, "the suite was stopped".into()));
        _ = tokio::time::timeout(Duration::from_secs(5), join_all(cancellations)).await;
        result
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{}", plain(line)));
    }

    /// A task of this plan, labelled and isolated as the case is.
    pub fn order(&self, source: Source, input: &Json, case: Option<&Case>) -> Order {
        let labels = [("eval_suite", &self.work.name)].into_iter().chain(case.map(|case| ("eval_case", &case.name)));
        Order::Submit(SubmitTaskRequest {
            source: Some(source),
            argument: Some(Argument::InputJson(input.text().into())),
            isolation: self.work.isolation(case),
            metadata: BTreeMap::from_iter(labels.map(|(key, label)| (key.into(), shorten(label, 200).into()))),
            ..Default::default()
        })
    }

    /// `budget` is only for an isolated task.
    pub async fn run(&self, id: String, order: Order, budget: Option<Limit>) -> Result<Ended, Status> {
        self.open.borrow_mut().insert(id.clone());
        let ended = match self.start(id.clone(), order, budget).await {
            Ok(task) => Ok(self.finish(task).await?),
            Err(status) if is_about_input(&status) => Err(status.message().into()),
            Err(status) => return Err(status),
        };
        self.open.borrow_mut().remove(&id);
        Ok(ended)
    }

    async fn start(&self, id: String, mut order: Order, budget: Option<Limit>) -> Result<Task, Status> {
        let first = self.first_task.lock().await;
        let (Order::Submit(SubmitTaskRequest { isolation, .. }) | Order::Fork(ForkTaskRequest { isolation, .. })) =
            &mut order;
        if let Some(isolation) = isolation {
            (isolation.knowledge_as_of_task, isolation.budget) =
                (first.clone().unwrap_or_default(), budget.map(Into::into));
        }
        // The others wait until there is a first.
        let unset = Some(first).filter(|first| first.is_none());
        let task = match order {
            Order::Submit(request) => {
                let request = SubmitTaskRequest { task_id: id.clone(), ..request };
                rpc!(self.client, TaskServiceClient.submit_task(request)).await?.task
            }
            Order::Fork(request) => {
                let request = ForkTaskRequest { new_task_id: id.clone(), ..request };
                rpc!(self.client, ProvenanceServiceClient.fork_task(request)).await?.task
            }
        };
        let task = task.unwrap_or_default();
        if !self.work.is_live && !task.isolated {
            return Err(Status::failed_precondition(
                "the server is too old to isolate tasks; upgrade it, or give --live",
            ));
        }
        if let Some(mut first) = unset {
            *first = Some(id);
        }
        Ok(task)
    }

    /// Waits for its end, and cancels it once its time is up.
    pub async fn finish(&self, mut task: Task) -> Result<Task, Status> {
        let began = Instant::now();
        while task.end_time.is_none() {
            let Some(left) = self.work.timeout.checked_sub(began.elapsed()) else {
                let waits: String = task.waiting_for.iter().map(|reason| format!("; {reason}")).collect();
                let timeout = humantime::format_duration(self.work.timeout);
                return self.cancel(task.task_id, format!("it ran past the suite's timeout of {timeout}{waits}")).await;
            };
            let request = GetTaskRequest { task_id: task.task_id, wait: left.min(ASK_EVERY).try_into().ok() };
            task = rpc!(self.client, TaskServiceClient.get_task(request)).await?.task.unwrap_or_default();
            for reason in task.waiting_for.iter().filter(|reason| self.told.borrow_mut().insert(reason.to_string())) {
                self.say(&format!("task {} is waiting: {reason}", task.task_id));
            }
        }
        Ok(task)
    }

    async fn cancel(&self, task_id: String, reason: String) -> Result<Task, Status> {
        let response = rpc!(self.client, TaskServiceClient.cancel_task(CancelTaskRequest { task_id, reason })).await?;
        Ok(response.task.unwrap_or_default())
    }
}
