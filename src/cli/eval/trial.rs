//! Running cases as tasks, and judging each.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, Instant, SystemTime},
};

use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use indicatif::{ProgressBar, ProgressStyle};
use ripieno_core::{Json, Layer, object, shorten};
use ripieno_plan::{Case, Scope};
use tonic::Status;
use tonic_types::StatusExt;

use super::{
    case::{find_steps, whole},
    load::Work,
    report::{CaseReport, Outcome, Report, Run},
};
use crate::{
    cli::{
        client::{Client, rpc},
        exit::Stop,
        serve::stop_signal,
        show::{self, plain, word},
    },
    proto::{submit_task_request::Argument, task_service_client::TaskServiceClient, *},
};

/// How soon it is said what a task waits for.
const ASK_EVERY: Duration = Duration::from_secs(2);

struct Runner<'a> {
    client: &'a Client,
    work: &'a Work,
    bar: ProgressBar,
    /// The tasks that may have begun and have not ended.
    open: RefCell<HashSet<String>>,
    /// What tasks have been seen to wait for.
    told: RefCell<HashSet<String>>,
}

pub async fn run_all(client: &Client, work: &Work) -> Result<Report, Stop> {
    let (total, interrupted, began) = (work.cases.len() * work.repeat, stop_signal()?, Instant::now());
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}");
    let bar = ProgressBar::new(total as u64).with_style(style.unwrap_or(ProgressStyle::default_bar()));
    bar.enable_steady_tick(Duration::from_millis(500));
    let runner = Runner { client, work, bar, open: RefCell::default(), told: RefCell::default() };

    let mut cases: Vec<_> =
        work.cases.iter().map(|case| CaseReport { name: case.name.clone(), runs: Vec::new() }).collect();
    let (mut done, mut passed, runner) = (0, 0, &runner);
    let runs = stream::iter((0..total).map(|run| run % work.cases.len()))
        .map(async |place| runner.run(&work.cases[place]).await.map(|run| (place, run)))
        .buffer_unordered(work.concurrency)
        .map_ok(|(place, run)| {
            (done, passed) = (done + 1, passed + usize::from(run.outcome == Outcome::Passed));
            if runner.bar.is_hidden() {
                eprintln!("[{done}/{total}] {} {}", run.outcome, plain(&cases[place].name));
            }
            runner.bar.set_message(format!("{passed} passed, {} did not", done - passed));
            runner.bar.inc(1);
            cases[place].runs.push(run);
        });
    let result = tokio::select! {
        result = runs.try_collect::<()>() => result,
        () = interrupted => Err(Stop::Interrupted("the suite was stopped, and its open tasks are cancelled".into())),
    };
    runner.bar.finish_and_clear();
    // Nobody would read what they go on to pay for.
    let cancellations = runner.open.take().into_iter().map(|id| runner.cancel(id, "the suite was stopped".into()));
    _ = tokio::time::timeout(Duration::from_secs(5), join_all(cancellations)).await;
    result.map(|()| Report::new(&work.name, cases, began.elapsed()))
}

/// Whether a refusal is of this case's input, and not of the suite as a whole.
fn is_about_input(status: &Status) -> bool {
    status
        .get_details_error_info()
        .is_some_and(|info| ["INVALID_INPUT", "LIMIT_EXCEEDED"].contains(&info.reason.as_str()))
}

impl Runner<'_> {
    async fn run(&self, case: &Case) -> Result<Run, Stop> {
        let task_id = uuid::Uuid::now_v7().simple().to_string();
        let labels = [("eval_suite", &self.work.name), ("eval_case", &case.name)];
        let request = SubmitTaskRequest {
            task_id: task_id.clone(),
            source: Some(self.work.source.clone()),
            argument: Some(Argument::InputJson(case.input.text().into())),
            isolation: self.work.isolation(case),
            metadata: BTreeMap::from(labels.map(|(key, label)| (key.into(), shorten(label, 200).into()))),
            ..Default::default()
        };
        self.open.borrow_mut().insert(task_id.clone());
        let task = match rpc!(self.client, TaskServiceClient.submit_task(request)).await {
            Ok(response) => Ok(self.finish(response.task.unwrap_or_default()).await?),
            Err(status) if is_about_input(&status) => Err(status),
            Err(status) => return Err(status.into()),
        };
        self.open.borrow_mut().remove(&task_id);
        match task {
            Ok(task) => self.judge(case, task).await,
            Err(refusal) => {
                Ok(Run { outcome: Outcome::Error, problems: vec![refusal.message().into()], ..Run::default() })
            }
        }
    }

    /// Waits for its end, and cancels it once its time is up.
    async fn finish(&self, mut task: Task) -> Result<Task, Status> {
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
                self.bar.suspend(|| eprintln!("task {} is waiting: {}", task.task_id, plain(reason)));
            }
        }
        Ok(task)
    }

    async fn cancel(&self, task_id: String, reason: String) -> Result<Task, Status> {
        let response = rpc!(self.client, TaskServiceClient.cancel_task(CancelTaskRequest { task_id, reason })).await?;
        Ok(response.task.unwrap_or_default())
    }

    async fn judge(&self, case: &Case, task: Task) -> Result<Run, Stop> {
        let moment = |time: Option<prost_types::Timestamp>| SystemTime::try_from(time?).ok();
        let took =
            moment(task.end_time).zip(moment(task.create_time)).and_then(|(end, start)| end.duration_since(start).ok());
        let Amount { tokens, nano_usd, calls } = task.spent.unwrap_or_default();
        let run = Run { seconds: took.unwrap_or_default().as_secs_f64(), tokens, nano_usd, calls, ..Run::default() };
        let (outcome, problems) = match (task.status(), case.must_fail) {
            (TaskStatus::Succeeded, true) => (Outcome::Failed, vec!["the task succeeded, and was to fail".into()]),
            (TaskStatus::Succeeded, false) | (TaskStatus::Failed, true) => {
                let problems = self.objections(case, &task, &run).await?;
                (if problems.is_empty() { Outcome::Passed } else { Outcome::Failed }, problems)
            }
            _ => (Outcome::Error, task.error.iter().map(show::error).collect()),
        };
        Ok(Run { task_id: task.task_id, outcome, problems, output_json: task.output_json, ..run })
    }

    async fn objections(&self, case: &Case, task: &Task, run: &Run) -> Result<Vec<String>, Stop> {
        let assertions = || self.work.assertions.iter().chain(&case.assertions);
        let read: HashSet<&str> =
            assertions().flat_map(|assertion| assertion.steps()).map(|name| name.as_str()).collect();
        let mut steps = HashMap::new();
        for step in find_steps(self.client, &task.task_id, &read).await? {
            let output = step.output.as_ref().filter(|_| step.status() == StepStatus::Succeeded);
            let fields = object! {
                "output": whole(self.client, &task.task_id, output).await?,
                "status": word(step.status().as_str_name()),
                "error": error(step.error.as_ref()),
                "unsupported": step.unsupported,
            };
            steps.insert(step.step, fields);
        }
        let facts = object! {
            "id": task.task_id,
            "status": word(task.status().as_str_name()),
            "error": error(task.error.as_ref()),
            "unsupported": task.unsupported,
            "seconds": run.seconds,
            "tokens": run.tokens,
            "usd": run.nano_usd as f64 / 1e9,
            "calls": run.calls,
        };
        let output = Json::parse(task.output_json.clone()).unwrap_or_else(|_| Json::null());
        let miss = case.expect.as_ref().and_then(|expected| self.work.tolerance(case).miss(&output, expected));
        let names = Names { case, output, task: facts, steps };
        Ok(miss.into_iter().chain(assertions().filter_map(|assertion| assertion.objection(&names))).collect())
    }
}

fn error(error: Option<&Error>) -> Option<Json> {
    error.map(|error| object! {"code": error.code, "message": error.message})
}

/// What assertions read.
struct Names<'a> {
    case: &'a Case,
    output: Json,
    task: Json,
    steps: HashMap<String, Json>,
}

impl Scope for Names<'_> {
    fn name(&self, name: &str) -> Option<Json> {
        match name {
            "output" => Some(self.output.clone()),
            "task" => Some(self.task.clone()),
            "input" => Some(self.case.input.clone()),
            "expect" => self.case.expect.clone(),
            "data" => self.case.data.clone(),
            _ => None,
        }
    }

    fn step(&self, name: &str, field: &str) -> Option<Json> {
        self.steps.get(name)?.get(field).cloned()
    }

    fn memory(&self, _: Layer, _: Option<&str>) -> Option<Json> {
        None
    }
}
