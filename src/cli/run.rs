//! Starting a task and following it to its end.

use std::{cell::RefCell, path::Path, time::Duration};

use ripieno_core::{Limits, check_name};

use super::{
    approval_prompt::ApprovalPrompt,
    args::Run,
    check::{explain, read_text, warn_from_server},
    client::{Client, rpc},
    exit::Stop,
    progress::Progress,
    show::{self, Printer},
    signals::stop_signal,
    steps,
};
use crate::{
    proto::{
        submit_task_request::{Argument, Source},
        task_service_client::TaskServiceClient,
        *,
    },
    server::{DEFAULT_ADDRESS, Options, Server},
};

/// An argument that is JSON, `@FILE`, or `-` for stdin.
pub fn read_json(what: &str, argument: &str) -> Result<String, Stop> {
    let file = argument.strip_prefix('@').or((argument == "-").then_some("-"));
    let text = file.map_or_else(|| Ok(argument.into()), |path| read_text(Path::new(path)))?;
    let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(&text) else { return Ok(text.trim().into()) };
    let mistake = ripieno_plan::JsonMistake::describe(&text, &error);
    Err(Stop::Usage(match file {
        Some("-") => format!("{what} is not JSON: {mistake}"),
        Some(path) => format!("{what} is not JSON: {path}, {mistake}"),
        None if Path::new(argument).is_file() => format!("{what} is not JSON; to read that file, write @{argument}"),
        None => format!("{what} is not JSON: {mistake}"),
    }))
}

/// A task's id is chosen here, so that sending the request again cannot start a second task.
pub fn new_id() -> String {
    uuid::Uuid::now_v7().simple().to_string()
}

fn request(source: Source, input: Option<&str>, id: Option<String>) -> Result<SubmitTaskRequest, Stop> {
    let input = read_json("the input", input.unwrap_or("{}"))?;
    let task_id = id.unwrap_or_else(new_id);
    Ok(SubmitTaskRequest {
        task_id,
        source: Some(source),
        argument: Some(Argument::InputJson(input)),
        ..Default::default()
    })
}

/// Checked here too, as the server's refusal has no room for excerpts. Limits are the server's to apply.
pub fn read_plan(path: &Path) -> Result<String, Stop> {
    let text = read_text(path)?;
    match ripieno_plan::compile(&text, &Limits::default()) {
        Err(problems) if !problems.over_limit => Err(explain(path, &text, &problems)),
        _ => Ok(text),
    }
}

/// A file, which may be relative to `folder`, or else the name of a stored plan.
pub fn plan_source(folder: &Path, plan: &str) -> Result<Source, Stop> {
    let path = folder.join(plan);
    let is_name = !path.is_file() && check_name("plan name", plan, &['-']).is_ok();
    Ok(if is_name { Source::PlanName(plan.into()) } else { Source::Plan(read_plan(&path)?) })
}

/// One step, whose input and output are the task's.
pub fn agent_plan(agent: &str) -> Result<Source, Stop> {
    let agent = check_name("agent name", agent, &['-'])?;
    let plan = serde_json::json!({"name": agent, "steps": {"call": {"agent": agent, "input": "${{ input }}"}}, "output": "${{ steps.call.output }}"});
    Ok(Source::Plan(plan.to_string()))
}

async fn has_no_server(named: Option<&str>) -> bool {
    named.is_none() && tokio::net::TcpStream::connect(DEFAULT_ADDRESS).await.is_err()
}

/// If there is no server, hosts one until the work, which people know as `what`, ends.
pub async fn with_server<T>(
    server: Option<&str>,
    what: &str,
    work: impl AsyncFnOnce(&Client) -> Result<T, Stop>,
) -> Result<T, Stop> {
    let mut hosted = None;
    if has_no_server(server).await {
        eprintln!("no server answers at {DEFAULT_ADDRESS}, so this command hosts one there until {what} ends");
        hosted = Some(
            Server::start(Options {
                listen: Some(DEFAULT_ADDRESS.into()),
                db: std::env::var("RIPIENO_DB").ok(),
                ..Options::default()
            })
            .await?,
        );
    }
    let result =
        async { work(&Client::new(hosted.as_ref().map(|server| server.url.as_str()).or(server))?).await }.await;
    if let Some(server) = hosted {
        server.stop().await;
    }
    result
}

pub async fn run(args: Run, server: Option<&str>, out: Printer) -> Result<(), Stop> {
    let request = SubmitTaskRequest {
        metadata: args.metadata.into_iter().collect(),
        conversation: args.conversation.unwrap_or_default(),
        user: args.user.unwrap_or_default(),
        plan_version: args.version.unwrap_or(0).into(),
        ..request(plan_source(Path::new(""), &args.plan)?, args.input.as_deref(), args.id)?
    };
    if args.detach && has_no_server(server).await {
        return Err(Stop::Unreachable(format!(
            "no server answers at {DEFAULT_ADDRESS}, and a detached task needs one; start it with `ripieno serve`"
        )));
    }
    with_server(server, "the task", async |client| {
        if let Some(Source::Plan(text)) = &request.source {
            warn_from_server(client, Path::new(&args.plan), text).await?;
        }
        let mut request = request;
        if let Some(Argument::InputJson(input)) = request.argument.as_mut().filter(|_| !args.file.is_empty()) {
            *input = super::files::add_to_input(client, input, &args.file).await?;
        }
        let task = rpc!(client, TaskServiceClient.submit_task(request)).await?.task.unwrap_or_default();
        if args.detach {
            return out.either(&task, || task.task_id.clone());
        }
        eprintln!("dashboard: {}/#/tasks/{}", client.node().0, task.task_id);
        follow(client, &task.task_id, out).await
    })
    .await
}

pub async fn call(client: &Client, agent: &str, input: Option<&str>, out: Printer) -> Result<(), Stop> {
    let task = rpc!(client, TaskServiceClient.submit_task(request(agent_plan(agent)?, input, None)?))
        .await?
        .task
        .unwrap_or_default();
    follow(client, &task.task_id, out).await
}

pub async fn resume(client: &Client, request: ResumeTaskRequest, detach: bool, out: Printer) -> Result<(), Stop> {
    let task = rpc!(client, TaskServiceClient.resume_task(request)).await?.task.unwrap_or_default();
    if detach { out.either(&task, || task.task_id.clone()) } else { follow(client, &task.task_id, out).await }
}

pub async fn follow(client: &Client, id: &str, out: Printer) -> Result<(), Stop> {
    const ASK_EVERY: Duration = Duration::from_secs(1);
    const DRAW_EVERY: Duration = Duration::from_millis(100);
    let get = async || {
        Ok::<_, Stop>(
            rpc!(client, TaskServiceClient.get_task(GetTaskRequest { task_id: id.into(), wait: None }))
                .await?
                .task
                .unwrap_or_default(),
        )
    };
    let interrupted = stop_signal()?;
    let (progress, approval_prompt) = (RefCell::new(Progress::new(id)), ApprovalPrompt::default());
    let refresh = async || {
        let Some(request) = progress.borrow().request() else { return Ok(()) };
        steps::list(client, request).await.map(|changes| progress.borrow_mut().update(changes))
    };
    let changed = tokio::sync::Notify::new();
    let refreshing = async {
        loop {
            changed.notified().await;
            if let Err(stop) = refresh().await {
                break stop;
            }
            tokio::time::sleep(DRAW_EVERY).await;
        }
    };
    let mut asked = tokio::time::Instant::now();
    let watching = client.watch(WatchEventsRequest { task_id: id.into(), ..Default::default() }, async |events| {
        progress.borrow_mut().show(&events);
        approval_prompt.follow(&events);
        if events.iter().any(|event| event.sequence > 0) {
            changed.notify_one();
        }
        // Who is connected is no event of the task's.
        if asked.elapsed() >= ASK_EVERY {
            asked = tokio::time::Instant::now();
            let reasons = get().await?.waiting_for;
            progress.borrow_mut().waiting(reasons);
        }
        Ok(())
    });
    tokio::select! {
        result = watching => result?,
        stop = refreshing => return Err(stop),
        result = approval_prompt.attend(client, &progress) => result?,
        () = interrupted => return Err(Stop::Interrupted(format!("the task goes on; `ripieno task wait {id}` follows it, and `ripieno task cancel {id}` ends it"))),
    }
    let task = get().await?;
    refresh().await?;
    progress.into_inner().finish(&task);
    show::unsupported(&task.unsupported).iter().for_each(|warning| eprintln!("{warning}"));
    if out.json || task.error.is_none() {
        out.either(&task, || task.output_json.clone())?;
    }
    task.error.as_ref().map_or(Ok(()), |error| {
        Err(Stop::Failed(format!("task {id} {}: {}", show::word(task.status().as_str_name()), show::error(error))))
    })
}
