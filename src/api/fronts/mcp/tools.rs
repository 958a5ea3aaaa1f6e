//! Each published plan as a tool, and three tools for the tasks that outlast a call.
//!
//! The caller is a model, so no tool decides an approval, whatever the key's role.

use std::time::Duration;

use ripieno_core::{Code, Error, Json, Name, TaskId, object, shorten};

use super::{Call, INVALID_PARAMS, RpcError, SESSION_HEADER};
use crate::{
    api::{
        Api,
        auth::Caller,
        convert,
        fronts::{
            Start, derived_id, invalid,
            plan_model::idempotency_key,
            reply::{Ending, Wait},
            stored_plan,
        },
    },
    byte_budget::Reserved,
};

const WAIT: &str = "wait_for_task";
const ANSWER: &str = "answer_task";
const CANCEL: &str = "cancel_task";
pub const OWN: [&str; 3] = [WAIT, ANSWER, CANCEL];

/// In `_meta`, as the server's own calls of tools have it.
const IDEMPOTENCY_KEY: &str = "ripieno/idempotency_key";
/// Many clients give a call up after 30 or 60 s.
const DEFAULT_WAIT: Duration = Duration::from_secs(25);

fn own_tools() -> [Json; 3] {
    let task_id = object! {"type": "string", "description": "As an earlier call gave it"};
    let tool = |name: &str, description: &str, properties: Json| {
        let required: Vec<Json> = properties.keys().collect();
        let schema = object! {"type": "object", "properties": properties, "required": required};
        let annotations = object! {"readOnlyHint": name == WAIT, "idempotentHint": true};
        object! {"name": name, "description": description, "inputSchema": schema, "annotations": annotations}
    };
    let answer = object! {
        "task_id": task_id,
        "question_id": task_id,
        "answer": object! {"type": "string", "description": "Text, or JSON if the question has a schema"},
    };
    [
        tool(WAIT, "Waits for a task that had not ended, and gives its result.", object! {"task_id": task_id}),
        tool(ANSWER, "Answers a task's question, and waits for the task's result.", answer),
        tool(CANCEL, "Cancels a task that has not ended.", object! {"task_id": task_id}),
    ]
}

/// A tool's arguments are always an object, so any other input is the argument `input`.
fn is_wrapped(schema: &Json) -> bool {
    match schema.get("type") {
        Some(kind) => kind.as_str() != Some("object"),
        None => schema.get("properties").is_none(),
    }
}

fn input_schema(schema: Option<&Json>) -> Json {
    let object = object! {"type": "object"};
    match schema {
        None => object,
        Some(schema) if is_wrapped(schema) => object! {
            "type": "object",
            "properties": object! {"input": schema},
            "required": ["input"],
            // References start from the root.
            "$defs": schema.get("$defs"),
        }
        .without_nulls(),
        Some(schema) if schema.get("type").is_some() => schema.clone(),
        Some(schema) => {
            let fields = object.as_map().into_iter().chain(schema.as_map()).flatten();
            Json::map(fields.map(|(key, value)| (key.as_str(), value)))
        }
    }
}

fn tool_result(text: &str, structured: Option<&Json>, is_error: bool) -> Json {
    let content = [object! {"type": "text", "text": text}];
    object! {"content": content, "structuredContent": structured, "isError": is_error}.without_nulls()
}

fn ended(task: &TaskId, ending: &Ending) -> Json {
    match &ending.output {
        Ok(output) => tool_result(ending.text(), Some(output).filter(|output| output.is_object()), false),
        Err(error) => {
            tool_result(&format!("task {task} gave no result: {}: {}", error.code, error.message), None, true)
        }
    }
}

fn unfinished(task: &TaskId, wait: Option<&Wait>) -> Json {
    let question = wait.filter(|wait| wait.is_question);
    let next = match wait {
        Some(wait) if wait.is_question => format!("The task asks a question. Call {ANSWER} with the answer."),
        Some(_) => format!("The task waits for a person's approval, which no tool gives. Call {WAIT} for its result."),
        None => format!("The task is still running. Call {WAIT} for its result, and do not start it again."),
    };
    let state = object! {
        "task_id": task,
        "status": if wait.is_some() { "waiting" } else { "running" },
        "question": question.map(|wait| &wait.text),
        "question_id": question.map(|wait| &wait.id),
        "schema": question.and_then(|wait| wait.schema.as_ref()),
        "next": next,
    }
    .without_nulls();
    tool_result(state.text(), Some(&state), false)
}

/// A form has only flat fields, so any other answer is typed as JSON.
fn elicitation(task: &TaskId, question: &Wait) -> Json {
    let schema = question.schema.as_ref();
    let field = |name| schema.and_then(|schema| schema.get(name));
    let answer = match (field("type").and_then(Json::as_str), schema) {
        (Some("string"), _) => object! {"type": "string", "enum": field("enum")}.without_nulls(),
        (Some(kind @ ("number" | "integer" | "boolean")), _) => object! {"type": kind},
        (_, Some(schema)) => object! {"type": "string", "description": format!("JSON for {}", schema.text())},
        (_, None) => object! {"type": "string"},
    };
    let form = object! {"type": "object", "properties": object! {"answer": answer}, "required": ["answer"]};
    let params = object! {"mode": "form", "message": question.text, "requestedSchema": form};
    let requests = Json::map([(question.id.as_str(), &object! {"method": "elicitation/create", "params": params})]);
    object! {"resultType": "input_required", "inputRequests": requests, "requestState": task}
}

impl Call {
    fn can_elicit(&self) -> bool {
        let modes = self.meta("io.modelcontextprotocol/clientCapabilities").and_then(|it| it.get("elicitation"));
        self.is_per_request() && modes.is_some_and(|modes| modes.get("form").is_some() || modes.count() == Some(0))
    }

    fn argument(&self, name: &str) -> Result<&Json, Error> {
        let argument = self.params.get("arguments").and_then(|arguments| arguments.get(name));
        argument.ok_or_else(|| invalid(format!("the argument `{name}` is missing")))
    }

    fn text_argument(&self, name: &str) -> Result<&str, Error> {
        let text = self.argument(name)?.as_str().filter(|text| !text.is_empty());
        text.ok_or_else(|| invalid(format!("the argument `{name}` must be text")))
    }

    /// Empty if nothing tells a repeated request from a new one. A request's id is unique only within a session.
    fn task_id(&self, plan: &Name, input: &Json) -> String {
        let own = self.meta(IDEMPOTENCY_KEY).filter(|key| !key.is_null());
        let own = own.map(|key| key.as_str().unwrap_or(key.text()).as_bytes());
        match (own.or(idempotency_key(&self.headers)), self.header(SESSION_HEADER)) {
            (Some(key), _) => derived_id(&self.caller, &(plan, key)),
            (None, Some(session)) => derived_id(&self.caller, &(plan, session, &self.id, input.hash())),
            (None, None) => String::new(),
        }
    }
}

/// A task that a call goes on to wait for.
struct Awaited {
    task: TaskId,
    /// Its question may be put to the user as a form.
    elicits: bool,
    /// The caller has not yet been told of its approvals.
    stops_at_approval: bool,
}

impl Api {
    pub(super) async fn mcp_tools(&self) -> Result<Json, Error> {
        let mut tools = Vec::new();
        for name in &self.mcp.plans {
            let plan = match self.engine.in_use(name).await {
                // It may be stored later.
                Err(error) if error.code == Code::NotFound => continue,
                found => found?.current.plan,
            };
            let schema = input_schema(plan.header.input_schema.as_ref().map(|schema| schema.source()));
            tools.push(object! {"name": name, "description": plan.description, "inputSchema": schema});
        }
        if !tools.is_empty() {
            tools.extend(own_tools());
        }
        Ok(object! {"tools": tools})
    }

    /// What goes wrong in a tool is its result, so that the model can read it.
    pub(super) async fn call_mcp_tool(&self, call: Call, request_bytes: Option<Reserved>) -> Result<Json, RpcError> {
        let name = Name::new(call.params.get("name").and_then(Json::as_str).unwrap_or_default());
        if !OWN.contains(&name.as_str()) && !self.mcp.plans.contains(&name) {
            let why = format!("there is no tool {:?}; the operator lists plans under mcp.plans", shorten(&name, 128));
            return Err(RpcError::new(INVALID_PARAMS, why));
        }
        let result = async move {
            let awaited = self.act_on_call(&call, &name).await?;
            let caller = call.caller.clone();
            // The task may need this room.
            drop((call, request_bytes));
            if name == CANCEL {
                let row = self.engine.cancel(awaited.task.clone(), String::new(), caller.name).await?;
                let status = row.summary.end.as_ref().map(|(_, outcome)| outcome.status());
                let state = object! {"task_id": awaited.task, "status": status};
                return Ok(tool_result(state.text(), Some(&state), false));
            }
            self.await_result(&caller, awaited).await
        };
        Ok(result
            .await
            .unwrap_or_else(|error| tool_result(&format!("{}: {}", error.code.as_str(), error.message), None, true)))
    }

    async fn published_task(&self, caller: &Caller, id: &str) -> Result<TaskId, Error> {
        let row = self.visible_task(caller, &TaskId::parse(id)?).await?;
        if stored_plan(&row).is_none_or(|plan| !self.mcp.plans.contains(plan)) {
            return Err(Code::NotFound.error(format!("there is no task {}", row.id)));
        }
        Ok(row.id)
    }

    async fn act_on_call(&self, call: &Call, tool: &Name) -> Result<Awaited, Error> {
        let (caller, mut elicits) = (&call.caller, call.can_elicit());
        // The client has put a question to its user, and repeats the call with the response.
        let task = if let Some(id) = call.params.get("requestState").and_then(Json::as_str) {
            let task = self.published_task(caller, id).await?;
            let responses = call.params.get("inputResponses").and_then(Json::as_map);
            if let Some((question_id, response)) = responses.and_then(|responses| responses.first()) {
                let is_accepted = response.get("action").and_then(Json::as_str) == Some("accept");
                match response.get("content").and_then(|content| content.get("answer")).filter(|_| is_accepted) {
                    Some(answer) => match self.answer_loosely(caller, &task, question_id, answer.detached()).await {
                        // The question is still open, and the model is given it with the task's id.
                        Err(error) if error.code == Code::InvalidArgument => elicits = false,
                        result => result?,
                    },
                    None => elicits = false,
                }
            }
            task
        } else if OWN.contains(&tool.as_str()) {
            let task = self.published_task(caller, call.text_argument("task_id")?).await?;
            if tool == ANSWER {
                let (question_id, answer) = (call.text_argument("question_id")?, call.argument("answer")?.detached());
                self.answer_loosely(caller, &task, question_id, answer).await?;
            }
            task
        } else {
            let plan = self.engine.in_use(tool).await?.current.plan;
            let input = match &plan.header.input_schema {
                Some(schema) if is_wrapped(schema.source()) => call.argument("input")?.clone(),
                _ => call.params.get("arguments").filter(|it| !it.is_null()).cloned().unwrap_or_else(|| object! {}),
            };
            let (id, traceparent) = (call.task_id(tool, &input), convert::traceparent(&call.headers));
            let start =
                Start { id, plan: tool.to_string(), input: input.text().into(), traceparent, ..Start::default() };
            self.start(caller, start).await?
        };
        Ok(Awaited { task, elicits, stops_at_approval: tool != WAIT })
    }

    async fn await_result(&self, caller: &Caller, awaited: Awaited) -> Result<Json, Error> {
        let Awaited { task, elicits, stops_at_approval } = awaited;
        let mut subscription = self.engine.feed.subscribe(Some(task.clone()));
        let mut patience = std::pin::pin!(tokio::time::sleep(self.mcp.wait.unwrap_or(DEFAULT_WAIT)));
        loop {
            let row = self.engine.task(&task, None).await?;
            if row.summary.end.is_some() {
                return Ok(ended(&task, &self.ending(caller, row).await?));
            }
            let waits = self.show_waits(caller, self.engine.open_waits(&row).await?).await?;
            match waits.first() {
                Some(wait) if wait.is_question && elicits => return Ok(elicitation(&task, wait)),
                Some(wait) if wait.is_question || stops_at_approval => return Ok(unfinished(&task, Some(wait))),
                _ => {}
            }
            tokio::select! {
                _ = subscription.news.changed() => {}
                () = &mut patience => return Ok(unfinished(&task, waits.first())),
                // With the id, the caller goes on at another node.
                () = self.engine.stopping.cancelled() => return Ok(unfinished(&task, waits.first())),
            }
        }
    }
}
