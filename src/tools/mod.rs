//! Tool calls. Every one takes the same path: grant, schema, a person if need be, the log, and only then the tool.

mod config;
mod server;

use std::{sync::Arc, time::Duration};

use self::config::reaches;
pub use self::config::{ServerConfig, Toolshed, fits};
use crate::{
    engine::{Acting, Engine, Errand},
    plan::Schema,
    task::{Outcome, Request, Wish},
    types::{Code, Fault, Json, Name, NodeId, nearest, shorten},
};

#[derive(Clone)]
pub struct Tools {
    engine: Engine,
    shed: Arc<Toolshed>,
}

pub struct Tool {
    /// With its server's, as in `time.get_current_time`.
    pub name: Name,
    pub description: String,
    /// Of its arguments, as the server gave it and as far as it can be used.
    pub source: Json,
    schema: Result<Schema, String>,
    pub confirm: bool,
}

impl Tool {
    fn check(&self, arguments: &Json) -> Result<(), Fault> {
        if arguments.as_map().is_none() {
            return Err(
                Code::InvalidArgument.because(format!("a tool's arguments are an object, not {}", arguments.kind()))
            );
        }
        let schema = self
            .schema
            .as_ref()
            .map_err(|why| Code::ToolError.because(format!("the schema of tool {} {why}", self.name)))?;
        schema.require(
            arguments,
            Code::InvalidArgument,
            &format!("the arguments miss the schema of tool {}", self.name),
        )
    }
}

/// A call as its maker asks for it.
pub struct ToolCall {
    /// The same id again, from the same attempt, is the same call.
    pub id: Name,
    pub name: Name,
    pub arguments: Json,
}

impl Tools {
    pub fn new(engine: Engine, shed: Toolshed) -> Self {
        Self { engine, shed: Arc::new(shed) }
    }

    /// By name, those that fit one of the patterns and, given an agent, that it is granted. No other server is started.
    pub async fn list(&self, agent: Option<&Name>, patterns: &[Name]) -> Result<Vec<Arc<Tool>>, Fault> {
        let lists: Vec<&[Name]> = agent.map(|agent| self.shed.granted(agent)).into_iter().chain([patterns]).collect();
        let all = |holds: &dyn Fn(&Name) -> bool| lists.iter().all(|patterns| patterns.iter().any(holds));
        let mut tools = Vec::new();
        for (name, server) in &self.shed.servers {
            if all(&|pattern| reaches(pattern, name)) {
                let session = server.session().await?;
                tools.extend(session.tools.values().filter(|tool| all(&|pattern| fits(pattern, &tool.name))).cloned());
            }
        }
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tools)
    }

    /// Returns the call's step and how it ended. It is refused, with nothing logged, if it may not be made at all.
    pub async fn call(&self, acting: Acting, call: ToolCall) -> Result<(Name, Outcome), Fault> {
        let name = shorten(&call.name, 200);
        if !self.shed.granted(&acting.agent).iter().any(|pattern| fits(pattern, &call.name)) {
            let message = format!(
                "agent {:?} is not granted the tool {name:?}; the operator lists its tools under allow_tools",
                acting.agent
            );
            return Err(Code::PermissionDenied.because(message));
        }
        self.engine.require_running(acting.attempt.clone()).await?;
        let home: Name = call.name.split('.').next().unwrap_or_default().into();
        let server =
            self.shed.servers.get(&home).ok_or_else(|| Code::NotFound.because(format!("there is no tool {name:?}")))?;
        let session = server.session().await?;
        let tool = session.tools.get(&call.name).cloned().ok_or_else(|| {
            let advice = nearest(&call.name, session.tools.keys().map(Name::as_str))
                .map(|near| format!("; did you mean {near:?}?"));
            Code::NotFound.because(format!("there is no tool {name:?}{}", advice.unwrap_or_default()))
        })?;
        tool.check(&call.arguments)?;
        let (terms, shed) = ((tool.confirm, server.timeout), self.shed.clone());
        self.record(acting, call, terms, move |arguments| {
            let (shed, tool, home) = (shed.clone(), tool.clone(), home.clone());
            async move {
                // Again, as a person may have edited them.
                tool.check(&arguments)?;
                shed.servers[&home].call(&tool, &arguments).await
            }
        })
        .await
    }

    /// Makes a call durable: `run` is called only if the log has no result for it, and never before the log has the call.
    /// It runs in a task of its own, so that a result is recorded even if nobody waits for it any more.
    pub async fn record<F: Future<Output = Result<Json, Fault>> + Send>(
        &self,
        acting: Acting,
        ToolCall { id, name, arguments }: ToolCall,
        (confirm, timeout): (bool, Duration),
        run: impl Fn(Json) -> F + Send + 'static,
    ) -> Result<(Name, Outcome), Fault> {
        let engine = self.engine.clone();
        // The node puts in its own id.
        let request =
            Request { id, target: name, input: arguments, wish: Wish::Tool { confirm, timeout, node: NodeId(0) } };
        let recording = tokio::spawn(async move {
            loop {
                match engine.errand(&acting.attempt, &request).await? {
                    Errand::Done(step, Some(outcome)) => return Ok((step, outcome)),
                    Errand::Done(_, None) | Errand::AskAgain => {}
                    Errand::Call(frame, arguments) => {
                        let answer = run(arguments).await;
                        let answer = answer.and_then(|output| {
                            engine.limits.check_payload("the tool's result", &output).map(|()| output)
                        });
                        engine.end_tool_call(acting.attempt.task.clone(), frame, answer).await?;
                    }
                }
            }
        });
        recording.await.map_err(|error| Code::Internal.because(error.to_string()))?
    }
}
