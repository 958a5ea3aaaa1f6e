//! Tool calls. Every one takes the same path: grant, schema, a person if need be, the log, and only then the tool.

mod code;
mod config;
mod environment;
mod grants;
mod http;
mod meta;
mod program;
mod result;
mod server;
mod session;
mod wire;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use ripieno_core::{Code, Error, Json, Name, NodeId, nearest, object, shorten};
use ripieno_machine::task::{CallKind, JournalPlace, Outcome, Request, ToolInvocation, ToolPolicy};
use ripieno_plan::{Schema, is_code_tool};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use self::{
    config::reaches,
    server::{Catalog, Listed},
};
pub use self::{
    config::{ServerConfig, ToolRegistry, fits},
    result::{content_blocks, main_value},
};
use crate::runtime::{Acting, ChildCallAnswer, Engine};

/// How long a list of all tools waits for a first server, and then for the others.
const FIRST_SERVER_WAIT: Duration = Duration::from_secs(20);
const OTHER_SERVERS_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Tools {
    engine: Engine,
    shed: Arc<ToolRegistry>,
    recordings: TaskTracker,
}

pub struct Tool {
    /// With its server's if it has one, as in `time.get_current_time`.
    pub name: Name,
    pub description: String,
    /// Of its arguments, as the server gave it and as far as it can be used.
    pub source: Json,
    schema: Result<Schema, String>,
    pub confirm: bool,
    /// It is read-only or idempotent, by its own word or the operator's.
    is_idempotent: bool,
    /// By its own word.
    is_read_only: bool,
}

/// How a call that was made went wrong.
pub enum CallFailure {
    /// The tool said so, or was never reached.
    Failed(Error),
    /// The tool may have done its work.
    ResultLost(Error),
}

impl From<Error> for CallFailure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The tools of the servers that answered, by name, and what is wrong with each of the others.
#[derive(Default)]
pub struct Inventory {
    pub tools: Vec<Arc<Tool>>,
    pub unavailable: BTreeMap<Name, Error>,
}

impl Tool {
    fn check(&self, arguments: &Json) -> Result<(), Error> {
        require_object(arguments)?;
        if let Some(number) = too_wide(arguments).filter(|_| !is_code_tool(&self.name)) {
            let message = format!(
                "{} has over 64 bits, and would reach the tool rounded; pass it as a string",
                shorten(number.text(), 60)
            );
            return Err(Code::InvalidArgument.error(message));
        }
        let schema = self
            .schema
            .as_ref()
            .map_err(|why| Code::ToolError.error(format!("the schema of tool {} {why}", self.name)))?;
        schema.require(
            arguments,
            Code::InvalidArgument,
            &format!("the arguments miss the schema of tool {}", self.name),
        )
    }
}

fn require_object(arguments: &Json) -> Result<(), Error> {
    if !arguments.is_object() || arguments.count().is_none() {
        return Err(Code::InvalidArgument.error(format!("a tool's arguments are an object, not {}", arguments.kind())));
    }
    Ok(())
}

/// The first integer that the MCP client cannot hold.
fn too_wide(value: &Json) -> Option<Json> {
    let text = value.text();
    if text.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()) {
        return (text.parse::<i64>().is_err() && text.parse::<u64>().is_err()).then(|| value.clone());
    }
    value.elements().chain(value.fields().map(|(_, field)| field)).find_map(|part| too_wide(&part))
}

/// A call as its maker asks for it.
pub struct ToolCall {
    /// The same id again, from the same attempt, is the same call.
    pub id: Name,
    pub place: JournalPlace,
    pub name: Name,
    pub arguments: Json,
}

impl Tools {
    pub fn new(engine: Engine, shed: ToolRegistry) -> Self {
        Self { engine, shed: Arc::new(shed), recordings: TaskTracker::new() }
    }

    /// By name, those that the agent is granted and that fit one of the patterns. No other server is started. It fails,
    /// naming the server, if one that may have such a tool cannot be used.
    pub async fn list(&self, agent: Option<&Name>, patterns: &[Name]) -> Result<Vec<Arc<Tool>>, Error> {
        let lists: Vec<&[Name]> = agent.map(|agent| self.shed.granted(agent)).into_iter().chain([patterns]).collect();
        let all = |holds: &dyn Fn(&Name) -> bool| lists.iter().all(|patterns| patterns.iter().any(holds));
        let mut listings = Vec::new();
        for (name, server) in &self.shed.servers {
            if all(&|pattern| reaches(pattern, name)) {
                listings.push(server.list_tools());
            }
        }
        let listed = try_join_all(listings).await?;
        let offered = listed.iter().flat_map(|listed| listed.catalog.tools.values());
        let mut tools: Vec<_> = offered.filter(|tool| all(&|pattern| fits(pattern, &tool.name))).cloned().collect();
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tools)
    }

    /// Asks every server, and does not let a slow one hold up the rest. One that is still starting goes on starting.
    pub async fn inventory(&self) -> Inventory {
        let mut inventory = Inventory::default();
        let mut listings = FuturesUnordered::new();
        for (name, server) in &self.shed.servers {
            let late = server.error("has not answered yet", "it hangs or is still starting; try again in a moment");
            inventory.unavailable.insert(name.clone(), late);
            listings.push(async move { (name, server.list_tools().await) });
        }
        let mut deadline = Instant::now() + FIRST_SERVER_WAIT;
        while let Ok(Some((name, listed))) = tokio::time::timeout_at(deadline, listings.next()).await {
            match listed {
                Ok(Listed { catalog, stale: None }) => {
                    inventory.unavailable.remove(name);
                    inventory.tools.extend(catalog.tools.values().cloned());
                    deadline = deadline.min(Instant::now() + OTHER_SERVERS_WAIT);
                }
                Ok(Listed { stale: Some(error), .. }) | Err(error) => {
                    inventory.unavailable.insert(name.clone(), error);
                }
            }
        }
        inventory.tools.sort_by(|a, b| a.name.cmp(&b.name));
        inventory
    }

    /// Returns the call's step and how it ended. A call that may not be made at all is refused, and has no step.
    pub async fn call(&self, acting: Acting, call: ToolCall) -> Result<(Name, Outcome), Error> {
        self.engine.require_running(acting.attempt.clone()).await?;
        if is_code_tool(&call.name) {
            let is_granted = self.shed.grants(&acting.agent, &call.name);
            return self.call_code(acting, call, is_granted).await;
        }
        let (home, tool) = match self.admit(&acting.agent, &call).await {
            Ok(found) => found,
            Err(error) => return Err(self.refuse(&acting, &call.name, error).await?),
        };
        let (server, task) = (self.shed.servers[&home].clone(), acting.attempt.task.clone());
        let policy = ToolPolicy {
            confirm: tool.confirm,
            is_idempotent: tool.is_idempotent,
            has_effects: tool.confirm || !tool.is_read_only,
            timeout: server.config.timeout,
        };
        self.record(acting, call, policy, move |call: ToolInvocation| {
            let (server, tool, task) = (server.clone(), tool.clone(), task.clone());
            async move {
                // Again, as a person may have edited them.
                tool.check(&call.arguments)?;
                server.call(&tool, &task, &call).await
            }
        })
        .await
    }

    /// The tool and its server's name, if the agent may call it with these arguments.
    async fn admit(&self, agent: &Name, call: &ToolCall) -> Result<(Name, Arc<Tool>), Error> {
        let name = shorten(&call.name, 200);
        if !self.shed.grants(agent, &call.name) {
            let message = format!(
                "agent {agent:?} is not granted the tool {name:?}; the operator lists its tools under allow_tools"
            );
            return Err(Code::PermissionDenied.error(message));
        }
        let home: Name = call.name.split('.').next().unwrap_or_default().into();
        let server =
            self.shed.servers.get(&home).ok_or_else(|| Code::NotFound.error(format!("there is no tool {name:?}")))?;
        let find = |catalog: &Catalog| -> Result<Arc<Tool>, Error> {
            let tool = catalog.tools.get(&call.name).ok_or_else(|| {
                let near = nearest(&name, catalog.tools.keys().map(Name::as_str));
                let advice = near.map(|near| format!("; did you mean {near:?}?")).unwrap_or_default();
                Code::NotFound.error(format!("there is no tool {name:?}{advice}"))
            })?;
            tool.check(&call.arguments).map(|()| tool.clone())
        };
        let known = server.known_tools().await?;
        let tool = match find(&known) {
            Ok(tool) => tool,
            // The server may have gained the tool, or changed its schema, without notice.
            Err(_) => find(&server.list_tools().await?.catalog)?,
        };
        Ok((home, tool))
    }

    /// For arguments that a person has edited.
    pub async fn check_arguments(&self, agent: &Name, tool: &Name, arguments: &Json) -> Result<(), Error> {
        let call = ToolCall {
            id: Name::default(),
            place: JournalPlace::default(),
            name: tool.clone(),
            arguments: arguments.clone(),
        };
        self.admit(agent, &call).await.map(drop)
    }

    /// Logs that a call was not made, and gives the reason back.
    pub async fn refuse(&self, acting: &Acting, tool: &str, why: Error) -> Result<Error, Error> {
        let detail = object! {"tool": shorten(tool, 200), "code": why.code, "message": shorten(&why.message, 2000)};
        self.engine.note(acting, "tool.refused", detail).await.map(|()| why)
    }

    /// Lets the calls in flight end, so that the next run of a node need not make them again.
    pub async fn drain(&self, grace: Duration) {
        self.recordings.close();
        _ = tokio::time::timeout(grace, self.recordings.wait()).await;
    }

    /// Makes a call durable: `run` is called only if the log has no result for it, and never before the log has the call.
    /// It runs in a task of its own, so that it outlives its attempt, and the next attempt gets its result. It is dropped
    /// when its step is cancelled, as nobody can get the result then.
    pub async fn record<F: Future<Output = Result<Json, CallFailure>> + Send>(
        &self,
        acting: Acting,
        ToolCall { id, place, name, arguments }: ToolCall,
        policy: ToolPolicy,
        run: impl Fn(ToolInvocation) -> F + Send + 'static,
    ) -> Result<(Name, Outcome), Error> {
        let engine = self.engine.clone();
        // The node fills in the last two.
        let kind = CallKind::Tool { policy, node: NodeId(0), lost: Vec::new() };
        let request = Request::new(id, place, name, arguments, kind);
        let recording = self.recordings.spawn(async move {
            loop {
                match engine.child_call(&acting.attempt, request.clone(), ()).await? {
                    ChildCallAnswer::Done { step, outcome: Some(outcome) } => return Ok((step, outcome)),
                    ChildCallAnswer::Done { outcome: None, .. }
                    | ChildCallAnswer::AskAgain
                    | ChildCallAnswer::Early(..)
                    | ChildCallAnswer::Held(_) => {}
                    ChildCallAnswer::CallTool(call) => {
                        let (task, frame) = (acting.attempt.task.clone(), call.frame);
                        let running = run(call);
                        let answer = tokio::select! {
                            answer = running => answer,
                            () = engine.tool_call_cancelled(&task, frame) => {
                                let why = "the call was cancelled, so its outcome is unknown";
                                Err(CallFailure::ResultLost(Code::Cancelled.error(why)))
                            }
                        };
                        let answer = answer.and_then(|output| {
                            let kept = engine.limits.check_payload("the tool's result", &output);
                            kept.map(|()| output).map_err(CallFailure::ResultLost)
                        });
                        match answer {
                            Ok(output) => engine.end_tool_call(task, frame, Ok(output)).await?,
                            Err(CallFailure::Failed(error)) => engine.end_tool_call(task, frame, Err(error)).await?,
                            Err(CallFailure::ResultLost(error)) => engine.lose_tool_result(task, frame, error).await?,
                        }
                    }
                }
            }
        });
        recording.await.map_err(|error| Code::Internal.error(error.to_string()))?
    }
}
