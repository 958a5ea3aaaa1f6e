//! A stored plan as a model of OpenAI's chat completions.
//!
//! The protocol has no state but the messages, which a client sends back. So a message that asks a question ends with
//! the question's id, in a line that Markdown does not show.

use std::{
    convert::Infallible,
    time::{Duration, SystemTime},
};

use axum::{
    http::{HeaderMap, HeaderValue, header},
    response::{IntoResponse, Response, Sse, sse},
};
use futures_util::{StreamExt, stream::BoxStream};
use ripieno_core::{Code, Error, Json, Name, TaskId, Time, object};
use ripieno_machine::rows::{SubjectKind, TaskRow};

use super::{
    Start, content_text, derived_id, has_role, invalid,
    reply::{AWAITS_APPROVAL, Ending, Update, Wait},
    stored_plan,
};
use crate::{
    api::{Api, auth::Caller, convert, rules, status::ErrorFormat},
    gateway::ModelRequest,
    query::TokenCounts,
    runtime::offload,
    store::TaskFilter,
};

pub const OWNER: Name = Name::new_static("ripieno");
const PREFIX: &str = "plan:";
const MARK: &str = "\n\n[//]: # (ripieno ";
const MAX_LISTED_PLANS: usize = 1000;
/// A retry looks for its first try among this many of the caller's newest tasks, unless they ended longer ago than this.
const MAX_EARLIER_TRIES: usize = 1000;
const RETRY_WITHIN: Duration = Duration::from_secs(60);

/// The plan that a request names as its model.
pub fn named(body: &Json) -> Option<String> {
    body.get("model")?.as_str()?.strip_prefix(PREFIX).map(String::from)
}

/// A task of its own would be outside the attempt's budget.
fn require_key(caller: &Caller) -> Result<(), Error> {
    let refusal = "an attempt's key cannot call a plan as a model; use a `plan` step";
    rules::require("TaskService/SubmitTask", caller.role()).map_err(|_| Code::PermissionDenied.error(refusal))
}

impl Api {
    /// The names under which the caller can use stored plans as models.
    pub(in crate::api) async fn plan_models(&self, caller: &Caller) -> Result<Vec<Name>, Error> {
        if require_key(caller).is_err() {
            return Ok(Vec::new());
        }
        let plans = self.engine.store.list_plans("", MAX_LISTED_PLANS).await?;
        Ok(plans.iter().map(|plan| format!("{PREFIX}{}", plan.current.name).into()).collect())
    }
}

/// The wait that an assistant's message was about.
struct Mark {
    is_question: bool,
    id: String,
}

fn announce(wait: &Wait, task: &TaskId) -> String {
    if wait.is_question {
        format!("{}{MARK}question {})", wait.text, wait.id)
    } else {
        format!("{AWAITS_APPROVAL} Send any message to see how task {task} stands.{MARK}approval {})", wait.id)
    }
}

/// The message as the person saw it, if it has a mark.
fn unmark(message: &Json) -> Option<(Json, Mark)> {
    let text = content_text(message).filter(|_| has_role(message, "assistant"))?;
    let (said, mark) = text.trim_end().rsplit_once(MARK)?;
    let (kind, id) = mark.strip_suffix(')')?.split_once(' ')?;
    Some((object! {"role": "assistant", "content": said}, Mark { is_question: kind == "question", id: id.into() }))
}

struct Chat {
    /// For a new task.
    input: Json,
    /// What the user's last messages are a response to.
    mark: Option<Mark>,
    /// All that the user has said since the assistant's last message, if it is text.
    last_words: Option<String>,
}

impl Chat {
    fn read(body: &Json) -> Result<Self, Error> {
        if body.get("n").is_some_and(|n| !n.is_null() && n.as_i64() != Some(1)) {
            return Err(invalid("a plan gives one reply, so `n` must be 1"));
        }
        let given = body.get("messages").and_then(Json::as_list).filter(|messages| !messages.is_empty());
        let given = given.ok_or_else(|| invalid("`messages` must be a list with at least one message"))?;
        let (mut messages, mut mark) = (Vec::new(), None);
        for message in given {
            let (message, own) = unmark(message).map_or((message.clone(), None), |(said, mark)| (said, Some(mark)));
            if has_role(&message, "assistant") {
                mark = own;
            }
            messages.push(message);
        }
        let since = given.rsplit(|message| has_role(message, "assistant")).next().unwrap_or_default();
        let said = Vec::from_iter(since.iter().filter(|message| has_role(message, "user")));
        let words: Option<Vec<String>> = said.iter().copied().map(content_text).collect();
        let input = object! {"messages": messages};
        Ok(Self { input, mark: mark.filter(|_| !said.is_empty()), last_words: words.map(|words| words.join("\n")) })
    }
}

/// What a request has come to.
struct Completion {
    api: Api,
    task: TaskId,
    model: String,
    created: i64,
    /// The task was there before, so some of its text may have been in an earlier message.
    is_resumed: bool,
}

impl Api {
    /// The task that the messages go on with. A question that is over, or another user's, leaves them to a new one.
    async fn go_on(&self, caller: &Caller, plan: &str, user: &str, chat: &Chat) -> Result<Option<TaskId>, Error> {
        let Some(mark) = &chat.mark else { return Ok(None) };
        let found = async {
            let row = self.task_of_wait(caller, &mark.id, plan).await?;
            let is_own = match &row.summary.submission.user {
                None => user.is_empty(),
                Some(handle) => {
                    let users = self.engine.store.subjects_named(SubjectKind::User, &[user.into()]).await?;
                    users.iter().any(|user| user.handle == *handle)
                }
            };
            if !is_own {
                return Ok(None);
            }
            let task = row.id;
            if mark.is_question {
                let answer =
                    chat.last_words.as_ref().ok_or_else(|| invalid("the answer to a question must be text"))?;
                self.answer_loosely(caller, &task, &mark.id, Json::of(answer)).await?;
            }
            Ok::<_, Error>(Some(task))
        };
        match found.await {
            Err(error)
                if matches!(error.code, Code::NotFound | Code::Pruned | Code::Erased | Code::FailedPrecondition) =>
            {
                Ok(None)
            }
            result => result,
        }
    }

    /// The task that an earlier try of this request began.
    async fn earlier_try(
        &self,
        caller: &Caller,
        plan: &str,
        user: &str,
        input: &Json,
    ) -> Result<Option<TaskId>, Error> {
        let store = &self.engine.store;
        let users = store.subjects_named(SubjectKind::User, &[user.into()]).await?;
        let handle = users.into_iter().find(|user| user.key.owner == caller.name).map(|user| user.handle);
        if handle.is_none() && !user.is_empty() {
            return Ok(None);
        }
        let (owner, users) = (Some(caller.name.clone()), Vec::from_iter(handle.clone()));
        let filter = TaskFilter { owner, plan: Some(plan.into()), users, ..TaskFilter::default() };
        let mut rows = store.list_tasks(&filter, i64::MAX, MAX_EARLIER_TRIES).await?;
        let now = self.engine.clock.now().wall;
        rows.retain(|row| {
            let (submission, end) = (&row.summary.submission, &row.summary.end);
            stored_plan(row).is_some()
                && submission.conversation.is_none()
                && submission.user == handle
                && submission.input.size == input.size()
                && end.as_ref().is_none_or(|(ended, _)| now < *ended + RETRY_WITHIN)
        });
        let input = input.clone();
        offload(input.size() * rows.len(), move || {
            let is_same = |row: &TaskRow| row.summary.submission.input.digest == row.head.salt.digest(&input);
            Ok(rows.into_iter().find(is_same).map(|row| row.id))
        })
        .await
    }

    async fn begin_completion(
        &self,
        caller: &Caller,
        plan: String,
        body: Json,
        headers: &HeaderMap,
    ) -> Result<Completion, Error> {
        require_key(caller)?;
        let user = ["safety_identifier", "user"].iter().find_map(|field| body.get(field)?.as_str());
        let (user, model) = (user.unwrap_or_default().to_owned(), format!("{PREFIX}{plan}"));
        let chat = offload(body.size(), move || Chat::read(&body)).await?;
        let resumed = self.go_on(caller, &plan, &user, &chat).await?;
        let mut found = resumed.clone();
        if found.is_none() && idempotency_key(headers).is_none() && is_retry(headers) {
            found = self.earlier_try(caller, &plan, &user, &chat.input).await?;
        }
        let task = match found {
            Some(task) => task,
            None => {
                let id = idempotency_key(headers).map(|key| derived_id(caller, &(&model, key))).unwrap_or_default();
                let (input, traceparent) = (chat.input.text().into(), convert::traceparent(headers));
                self.start(caller, Start { id, plan, input, user, traceparent, ..Start::default() }).await?
            }
        };
        let created = Time::from(SystemTime::now()).0 / 1000;
        Ok(Completion { api: self.clone(), task, model, created, is_resumed: resumed.is_some() })
    }
}

/// OpenAI's clients send no idempotency key, but they count their tries.
fn is_retry(headers: &HeaderMap) -> bool {
    headers.get("x-stainless-retry-count").is_some_and(|count| count != "0")
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get("idempotency-key").map(HeaderValue::as_bytes).filter(|key| !key.is_empty())
}

impl Completion {
    fn body(&self, object: &str, choices: &[Json], usage: Option<TokenCounts>) -> Json {
        let usage = usage.map(|TokenCounts { input, output }| {
            object! {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}
        });
        let id = format!("chatcmpl-{}", self.task);
        object! {"id": id, "object": object, "created": self.created, "model": self.model, "choices": choices, "usage": usage}
    }

    fn chunk(&self, delta: Json, finish_reason: Option<&str>) -> String {
        let choice = object! {"index": 0, "delta": delta, "finish_reason": finish_reason};
        self.body("chat.completion.chunk", &[choice], None).text().into()
    }

    /// The whole task's usage comes once, with its reply.
    async fn conclude(&self, ending: &Ending) -> Result<TokenCounts, Error> {
        if let Err(error) = &ending.output {
            let code = error.code.parse().unwrap_or(Code::Internal);
            return Err(code.error(format!("task {} gave no reply: {}", self.task, error.message)));
        }
        self.api.engine.token_counts(&self.task).await
    }

    async fn whole(self, mut updates: BoxStream<'static, Result<Update, Error>>) -> Result<Response, Error> {
        let (content, usage) = loop {
            match updates.next().await.ok_or_else(crate::runtime::stopping)?? {
                Update::Waits(waits) if !waits.is_empty() => {
                    break (announce(&waits[0], &self.task), TokenCounts::default());
                }
                Update::Done(ending) => break (ending.text().to_owned(), self.conclude(&ending).await?),
                _ => {}
            }
        };
        let message = object! {"role": "assistant", "content": content};
        let choice = object! {"index": 0, "message": message, "finish_reason": "stop"};
        let body = bytes::Bytes::from_owner(self.body("chat.completion", &[choice], Some(usage)));
        Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
    }

    fn rewritten(&self) -> Error {
        Code::Conflict.error(format!("discard the text so far: task {} has written its reply again", self.task))
    }

    /// Text cannot be taken back here. So text that may well change is held until it is final, and if text that was
    /// sent changes all the same, the stream fails.
    fn streamed(self, mut updates: BoxStream<'static, Result<Update, Error>>, with_usage: bool) -> Response {
        let chunks: BoxStream<'static, Result<String, Error>> = Box::pin(async_stream::try_stream! {
            yield self.chunk(object! {"role": "assistant", "content": ""}, None);
            let (mut text, mut sent, mut is_live) = (String::new(), 0, !self.is_resumed);
            let (rest, usage) = loop {
                match updates.next().await.ok_or_else(crate::runtime::stopping)?? {
                    Update::Delta { text: delta, is_tentative: false } if is_live => {
                        text.push_str(&delta);
                        // Agents often trim what they return.
                        let ready = text.trim_end().len();
                        if ready > sent {
                            yield self.chunk(object! {"content": text[sent..ready]}, None);
                            sent = ready;
                        }
                    }
                    Update::Reset if sent == 0 => text.clear(),
                    Update::Reset | Update::Delta { .. } => is_live = false,
                    Update::Waits(waits) if !waits.is_empty() => {
                        if sent > 0 && !is_live {
                            Err(self.rewritten())?;
                        }
                        let gap = if sent > 0 { "\n\n" } else { "" };
                        break (format!("{gap}{}", announce(&waits[0], &self.task)), TokenCounts::default());
                    }
                    Update::Done(ending) => {
                        let usage = self.conclude(&ending).await?;
                        let rest = ending.text().strip_prefix(&text[..sent]).ok_or_else(|| self.rewritten())?;
                        break (rest.to_owned(), usage);
                    }
                    Update::Waits(_) | Update::Heartbeat => {}
                }
            };
            if !rest.is_empty() {
                yield self.chunk(object! {"content": rest}, None);
            }
            yield self.chunk(object! {}, Some("stop"));
            if with_usage {
                yield self.body("chat.completion.chunk", &[], Some(usage)).text().to_owned();
            }
            yield "[DONE]".to_owned();
        });
        let frames = chunks.map(|chunk| {
            let data = chunk.unwrap_or_else(|error| ErrorFormat::OpenAi.body(&error.into()));
            Ok::<_, Infallible>(sse::Event::default().data(data))
        });
        Sse::new(frames).keep_alive(sse::KeepAlive::default()).into_response()
    }
}

pub async fn serve(api: Api, caller: Caller, plan: String, request: ModelRequest, headers: HeaderMap) -> Response {
    let ModelRequest { body, reserved, .. } = request;
    let is_streamed = body.get("stream").is_some_and(Json::is_true);
    let with_usage = body.get("stream_options").and_then(|it| it.get("include_usage")).is_some_and(Json::is_true);
    let completion = match api.begin_completion(&caller, plan, body, &headers).await {
        Ok(completion) => completion,
        Err(error) => return ErrorFormat::OpenAi.refuse(error),
    };
    // The task's own model calls may need this room.
    drop(reserved);
    let is_safe_to_repeat = completion.is_resumed || idempotency_key(&headers).is_some();
    let updates = api.reply(&caller, completion.task.clone());
    if is_streamed {
        return completion.streamed(updates, with_usage);
    }
    completion.whole(updates).await.unwrap_or_else(|error| {
        let mut response = ErrorFormat::OpenAi.refuse(error);
        if !is_safe_to_repeat {
            // A retry would get the same failure, or start a second task.
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    })
}
