//! AG-UI. A thread is a conversation, and a run follows one turn until it ends or waits for a person.

use std::convert::Infallible;

use axum::{
    Extension,
    extract::{Path, Request, State},
    response::{IntoResponse, Response, Sse, sse},
};
use futures_util::{StreamExt, stream};
use ripieno_core::{Code, Error, Json, TaskId, object};
use ripieno_machine::{
    rows::TaskRow,
    task::{EventData, Verdict},
};
use ripieno_plan::About;

use super::{
    Start, content_text, derived_id, has_role, invalid, one_line,
    reply::{Ending, Update, Wait},
};
use crate::{
    api::{Api, auth::Caller, convert, models::read, rules, status::HttpError},
    proto::TaskStatus,
};

const PROTOCOL_VERSION: &str = "1.0";
/// The official client reads no larger event than 10 MB, and a snapshot repeats the request's messages.
const MAX_REQUEST_BYTES: usize = 8 << 20;
/// Taking text back means sending all the messages again. More than this are not kept, so nothing is sent early.
const MAX_KEPT_BYTES: usize = 256 << 10;
const MAX_COMMENT_BYTES: usize = 16 << 10;
const EVENTS_PER_QUERY: usize = 1024;
/// How many of a turn's latest answers a message is compared with.
const MAX_COMPARED_ANSWERS: usize = 32;

fn text<'a>(object: &'a Json, field: &str) -> Result<&'a str, Error> {
    let text = object.get(field).and_then(Json::as_str).filter(|text| !text.is_empty());
    text.ok_or_else(|| invalid(format!("the request is not an AG-UI run: it lacks the text `{field}`")))
}

fn list<'a>(object: &'a Json, field: &str) -> &'a [Json] {
    object.get(field).and_then(Json::as_list).unwrap_or_default()
}

/// What the messages end with, in a run that resumes a turn.
#[derive(Clone, Copy, PartialEq)]
enum LastMessage {
    /// The plan's reply, or the user's answer to one of its questions.
    Answer,
    /// The input of a turn.
    Input,
    New,
}

/// The last user message and its place, unless a reply follows it.
fn unanswered(input: &Json) -> Option<(usize, &Json)> {
    let mut messages = list(input, "messages").iter().enumerate();
    let last = messages.rfind(|(_, message)| has_role(message, "user") || has_role(message, "assistant"));
    last.filter(|(_, message)| has_role(message, "user"))
}

/// The id of the turn that a message starts.
fn turn_id(caller: &Caller, start: &Start, place: usize, message: &Json, said: &str) -> Result<String, Error> {
    Ok(derived_id(caller, &(&start.plan, &start.conversation, place, text(message, "id")?, said)))
}

fn may_approve(caller: &Caller) -> Result<(), Error> {
    if caller.token().is_some() {
        return Err(Code::PermissionDenied.error("a conversation's token cannot decide an approval"));
    }
    rules::require("TaskService/DecideApproval", caller.role())
}

/// The turn that a run follows.
struct Followed {
    task: TaskId,
    /// Approvals that the caller has chosen to wait for, which interrupt it no more.
    awaited: Vec<String>,
}

impl Api {
    /// The last user message is the turn's input, and its id makes the turn's. The server has the history.
    async fn submit_last_message(&self, caller: &Caller, input: &Json, start: Start) -> Result<Followed, Error> {
        let messages = list(input, "messages");
        let place = messages.iter().rposition(|message| has_role(message, "user"));
        let place = place.ok_or_else(|| invalid("`messages` has no message with the role user"))?;
        let said = content_text(&messages[place]).ok_or_else(|| invalid("a message's content must be text"))?;
        let id = turn_id(caller, &start, place, &messages[place], &said)?;
        let task = self.start(caller, Start { id, input: Json::of(&said).text().into(), ..start }).await?;
        Ok(Followed { task, awaited: Vec::new() })
    }

    /// A client may show an answer as a message, and may renumber its messages, so their words are compared too.
    async fn last_message(
        &self,
        caller: &Caller,
        input: &Json,
        start: &Start,
        turn: &TaskRow,
    ) -> Result<LastMessage, Error> {
        let Some((place, message)) = unanswered(input) else { return Ok(LastMessage::Answer) };
        let Some(said) = content_text(message) else { return Ok(LastMessage::New) };
        let is_said = |value: &Json| value.as_str().unwrap_or(value.text()).trim() == said.trim();
        if list(input, "resume").iter().filter_map(|entry| entry.get("payload")).any(is_said) {
            return Ok(LastMessage::Answer);
        }
        match self.visible_task(caller, &TaskId::trusted(turn_id(caller, start, place, message, &said)?)).await {
            Err(error) if error.code == Code::NotFound => {}
            found => return found.map(|_| LastMessage::Input),
        }
        let (store, mut answers, mut position) = (&self.engine.store, Vec::new(), 0);
        while position < turn.head.position {
            let records = store.events(Some(&turn.id), position, EVENTS_PER_QUERY).await?;
            position = records.last().map_or(i64::MAX, |last| last.position);
            for record in records {
                if let EventData::Decided(_, question, decision) = record.event()?.data
                    && question.about == About::Question
                {
                    answers.extend(decision.value);
                }
            }
        }
        let answers = answers.into_iter().rev().take(MAX_COMPARED_ANSWERS).map(|answer| (answer, LastMessage::Answer));
        let mut told = Vec::from_iter(answers);
        told.push((turn.summary.submission.input.clone(), LastMessage::Input));
        for (mut words, meaning) in told {
            store.fetch(vec![(&turn.id, &mut words)]).await?;
            if words.body.as_ref().is_some_and(is_said) {
                return Ok(meaning);
            }
        }
        Ok(LastMessage::New)
    }

    /// An entry that repeats what ended its wait changes nothing, so a run can be sent again.
    async fn resume_run(&self, caller: &Caller, row: TaskRow, entries: &[Json]) -> Result<Followed, Error> {
        let open = self.show_waits(caller, self.engine.open_waits(&row).await?).await?;
        let (task, mut awaited) = (row.id, Vec::new());
        for entry in entries {
            let id = text(entry, "interruptId")?;
            // `None` once the wait is over.
            let is_question = open.iter().find(|wait| wait.id == id).map(|wait| wait.is_question);
            let payload = entry.get("payload").filter(|payload| !payload.is_null());
            match (text(entry, "status")?, payload, is_question) {
                // Even if this wait is over, or the next message could answer a question that nobody has seen.
                ("cancelled", ..) => {
                    let reason = "its interrupt was cancelled".into();
                    match self.engine.cancel(task.clone(), reason, caller.name.clone()).await {
                        Err(error) if error.code != Code::FailedPrecondition => return Err(error),
                        _ => break,
                    }
                }
                ("resolved", Some(answer), Some(true)) => {
                    self.answer_loosely(caller, &task, id, answer.detached()).await?
                }
                ("resolved", Some(decision), Some(false)) => self.decide_interrupt(caller, &task, id, decision).await?,
                ("resolved", Some(payload), None) => {
                    match self.answer_loosely(caller, &task, id, payload.detached()).await {
                        Err(_) if payload.get("approved").is_some() => {
                            self.decide_interrupt(caller, &task, id, payload).await?
                        }
                        result => result?,
                    }
                }
                ("resolved", None, Some(true)) => return Err(invalid("give the answer as `payload`")),
                ("resolved", None, _) => awaited.push(id.into()),
                _ => return Err(invalid("the `status` of a resume entry must be resolved or cancelled")),
            }
        }
        Ok(Followed { task, awaited })
    }

    async fn decide_interrupt(
        &self,
        caller: &Caller,
        task: &TaskId,
        approval_id: &str,
        decision: &Json,
    ) -> Result<(), Error> {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Decision {
            approved: bool,
            #[serde(default)]
            comment: String,
        }
        may_approve(caller)?;
        let decision = serde_json::from_str::<Decision>(decision.text()).ok().filter(|_| decision.is_object());
        let Decision { approved, comment } = decision.filter(|it| it.comment.len() <= MAX_COMMENT_BYTES).ok_or_else(|| {
            invalid("nothing was decided: the payload must be {approved: true or false}, with at most a short `comment`")
        })?;
        let question = convert::question_id(approval_id, task)?;
        let request_id = Some(derived_id(caller, &(approval_id, approved, &comment)).into());
        let verdict = Verdict { step: None, question, approved, value: None, comment, request_id, is_answer: false };
        self.engine.answer(task.clone(), verdict, caller.name.clone()).await.map(drop)
    }
}

fn interrupt(caller: &Caller, wait: Wait) -> Json {
    let decision = || {
        let properties = object! {"approved": object! {"type": "boolean"}, "comment": object! {"type": "string"}};
        object! {"type": "object", "properties": properties, "required": ["approved"], "additionalProperties": false}
    };
    let schema = if wait.is_question { wait.schema } else { may_approve(caller).is_ok().then(decision) };
    let expires = wait.deadline.and_then(|time| jiff::Timestamp::from_millisecond(time.0).ok());
    object! {
        "id": wait.id,
        "reason": if wait.is_question { "input_required" } else { "confirmation" },
        "message": wait.text,
        "responseSchema": schema.filter(Json::is_object),
        "expiresAt": expires.map(|time| time.to_string()),
        "metadata": wait.content.map(|content| object! {"content": content}),
    }
    .without_nulls()
}

/// Writes a run's events.
struct Run {
    thread: String,
    id: String,
    /// The client knows the outcome `cancelled`.
    has_version: bool,
    /// The start of the ids of the turn's messages.
    prefix: String,
    /// The client's messages without the reply. `None` if they are too large to keep.
    history: Option<Json>,
    messages: usize,
    open_message: Option<String>,
    events: Vec<Json>,
}

impl Run {
    fn new(input: &Json, task: &TaskId) -> Result<Self, Error> {
        let (thread, id, prefix) = (text(input, "threadId")?, text(input, "runId")?, format!("{task}/reply/"));
        let mut events = vec![object! {
            "type": "RUN_STARTED",
            "threadId": thread,
            "runId": id,
            "protocolVersion": PROTOCOL_VERSION,
            "metadata": object! {"taskId": task},
        }];
        // An earlier run may have left a part of the reply, which this one sends from its start.
        let is_earlier = |message: &&Json| !text(message, "id").is_ok_and(|id| id.starts_with(&prefix));
        let earlier: Vec<&Json> = list(input, "messages").iter().filter(is_earlier).collect();
        let history = Json::of(&earlier);
        if earlier.len() < list(input, "messages").len() {
            events.push(object! {"type": "MESSAGES_SNAPSHOT", "messages": history});
        }
        Ok(Self {
            thread: thread.into(),
            id: id.into(),
            has_version: input.get("protocolVersion").is_some(),
            prefix,
            history: Some(history).filter(|history| history.size() <= MAX_KEPT_BYTES),
            messages: 0,
            open_message: None,
            events,
        })
    }

    fn write(&mut self, delta: &str) {
        if self.open_message.is_none() {
            self.messages += 1;
            let id = format!("{}{}", self.prefix, self.messages);
            self.events.push(object! {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"});
            self.open_message = Some(id);
        }
        self.events.push(object! {"type": "TEXT_MESSAGE_CONTENT", "messageId": self.open_message, "delta": delta});
    }

    fn close_message(&mut self) {
        if let Some(id) = self.open_message.take() {
            self.events.push(object! {"type": "TEXT_MESSAGE_END", "messageId": id});
        }
    }

    fn take_back(&mut self) {
        if self.open_message.is_some() {
            self.close_message();
            self.events.push(object! {"type": "MESSAGES_SNAPSHOT", "messages": self.history});
        }
    }

    fn finish(&mut self, outcome: Json, result: Option<&Json>) {
        self.close_message();
        let event = object! {
            "type": "RUN_FINISHED", "threadId": self.thread, "runId": self.id, "outcome": outcome, "result": result
        };
        self.events.push(event.without_nulls());
    }

    fn fail(&mut self, code: &str, message: &str) {
        self.take_back();
        self.events.push(object! {"type": "RUN_ERROR", "code": code, "message": message});
    }

    fn end(&mut self, ending: &Ending) {
        if self.history.is_none() && !ending.text().is_empty() {
            self.write(ending.text());
        }
        match &ending.output {
            Ok(output) => self.finish(object! {"type": "success"}, Some(output)),
            Err(_) if ending.status == TaskStatus::Cancelled && self.has_version => {
                self.finish(object! {"type": "cancelled"}, None)
            }
            Err(error) => self.fail(&error.code, &error.message),
        }
    }

    /// Returns whether the run is over.
    fn show(&mut self, update: Result<Update, Error>, caller: &Caller, awaited: &[String]) -> bool {
        match update {
            Ok(Update::Delta { text, .. }) if self.history.is_some() => self.write(&text),
            Ok(Update::Reset) => self.take_back(),
            Ok(Update::Waits(waits)) if waits.iter().any(|wait| !awaited.contains(&wait.id)) => {
                let interrupts: Vec<Json> = waits.into_iter().map(|wait| interrupt(caller, wait)).collect();
                self.finish(object! {"type": "interrupt", "interrupts": interrupts}, None);
                return true;
            }
            Ok(Update::Done(ending)) => {
                self.end(&ending);
                return true;
            }
            Err(error) => {
                self.fail(error.code.as_str(), &error.message);
                return true;
            }
            Ok(_) => {}
        }
        false
    }
}

pub async fn serve(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(plan): Path<String>,
    request: Request,
) -> Result<Response, HttpError> {
    let (parts, body) = request.into_parts();
    let input = read(&api, body).await?;
    if input.size() > MAX_REQUEST_BYTES {
        let why = format!("an AG-UI request can be at most {MAX_REQUEST_BYTES} bytes; send fewer earlier messages");
        return Err(Code::LimitExceeded.error(why).into());
    }
    text(&input, "runId")?;
    let start = Start {
        plan: plan.clone(),
        conversation: text(&input, "threadId")?.into(),
        traceparent: convert::traceparent(&parts.headers),
        ..Start::default()
    };
    let entries = list(&input, "resume");
    let cancels = entries.iter().all(|entry| text(entry, "status").is_ok_and(|status| status == "cancelled"));
    let resumed = match entries.first() {
        Some(first) => {
            let turn = api.task_of_wait(&caller, text(first, "interruptId")?, &plan).await?;
            let last = api.last_message(&caller, &input, &start, &turn).await?;
            // A run follows one turn, and a message that was submitted now could answer a question that nobody has seen.
            if !cancels && last == LastMessage::New {
                let why = "nothing was done: a run cannot both resolve an interrupt and bring a new message; \
                           send the message in the next run, or cancel every interrupt";
                return Err(invalid(why).into());
            }
            // A client gives up its interrupts in the run that brings the next message.
            Some(api.resume_run(&caller, turn, entries).await?).filter(|_| !cancels || last == LastMessage::Answer)
        }
        None => None,
    };
    let Followed { task, awaited } = match resumed {
        Some(followed) => followed,
        None => api.submit_last_message(&caller, &input, start).await?,
    };
    let (mut run, mut updates) = (Run::new(&input, &task)?, api.reply(&caller, task));
    let batches = async_stream::stream! {
        yield std::mem::take(&mut run.events);
        while let Some(update) = updates.next().await {
            let is_over = run.show(update, &caller, &awaited);
            yield std::mem::take(&mut run.events);
            if is_over {
                break;
            }
        }
    };
    let frames =
        batches.flat_map(stream::iter).map(|data| Ok::<_, Infallible>(sse::Event::default().data(one_line(&data))));
    Ok(Sse::new(frames).keep_alive(sse::KeepAlive::default()).into_response())
}
