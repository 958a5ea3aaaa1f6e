//! An agent somewhere else that speaks A2A, as the config names it.

mod endpoint;
mod files;
mod parts;

use std::{collections::HashMap, sync::Arc, time::Duration};

use a2a::{
    CancelTaskRequest, GetTaskRequest, Message, Part, PartContent, Role, SendMessageConfiguration, SendMessageRequest,
    SendMessageResponse, TRANSPORT_PROTOCOL_JSONRPC, Task, TaskState, methods,
};
use a2a_client::agent_card::AgentCardResolver;
use futures_util::TryStreamExt;
use reqwest::{Method, Url};
use ripieno_core::{Code, Error, Json, shorten};
use ripieno_machine::task::Assignment;
use tokio::sync::oneshot;

use self::{
    endpoint::{Endpoint, RpcError},
    files::Attachments,
    parts::from_artifacts,
};
pub use self::{
    files::{Received, label, with_files},
    parts::from_parts,
};
use crate::{
    runtime::{Answer, Engine, FileUser, offload},
    tls,
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a request may still take once its step has stopped waiting.
const GRACE: Duration = Duration::from_secs(10);

pub struct A2aAgent {
    /// Its card lies under this.
    pub url: Url,
    pub key: Option<String>,
    pub description: String,
}

/// A task of the other agent's, which is cancelled if nobody waits for it any more.
struct RemoteTask {
    endpoint: Arc<Endpoint>,
    tenant: Option<String>,
    open: Option<String>,
}

impl RemoteTask {
    /// The request outlives a caller that is dropped, since only its reply names the task to cancel.
    async fn send(
        mut self,
        request: SendMessageRequest,
        files: Attachments,
    ) -> Result<(Self, SendMessageResponse), RpcError> {
        let (mut caller, reply) = oneshot::channel();
        tokio::spawn(async move {
            let given_up = async {
                caller.closed().await;
                tokio::time::sleep(GRACE).await;
            };
            let response = tokio::select! {
                response = self.endpoint.call::<SendMessageResponse>(methods::SEND_MESSAGE, &request, Some(files)) => response,
                () = given_up => return,
            };
            if let Ok(SendMessageResponse::Task(task)) = &response {
                self.open = Some(task.id.clone());
            }
            drop(caller.send(response.map(|response| (self, response))));
        });
        reply.await.unwrap_or_else(|_| Err(RpcError::transient("the request was cut off")))
    }
}

impl Drop for RemoteTask {
    fn drop(&mut self) {
        let Some(id) = self.open.take() else { return };
        let endpoint = self.endpoint.clone();
        let request = CancelTaskRequest { id, metadata: None, tenant: self.tenant.clone() };
        tokio::spawn(async move {
            tokio::time::timeout(GRACE, endpoint.call_until_answered::<Task>(methods::CANCEL_TASK, &request)).await
        });
    }
}

impl A2aAgent {
    /// The address may hold a secret too.
    fn error(&self, what: &str, why: &str) -> Error {
        let secrets = self.key.iter().map(String::as_str).chain([self.url.as_str().trim_end_matches('/')]);
        let why = secrets
            .filter(|secret| !secret.is_empty())
            .fold(why.to_owned(), |why, secret| why.replace(secret, "[redacted]"));
        Code::AgentError.error(format!("the A2A agent {what}: {}", shorten(&why, 2000)))
    }

    async fn connect(&self, assignment: &Assignment) -> Result<RemoteTask, Error> {
        let url = self.url.clone();
        let client = offload(usize::MAX, move || tls::http_client(&url)).await?;
        let card = AgentCardResolver::new(Some(client.clone())).resolve(self.url.as_str()).await;
        let card = card.map_err(|error| self.error("has no card that can be read", &error.message))?;
        // A card must not send the input, or the key, to an address that the operator never named.
        let interface = card.supported_interfaces.into_iter().find(|interface| {
            interface.protocol_binding.eq_ignore_ascii_case(TRANSPORT_PROTOCOL_JSONRPC)
                && interface.protocol_version.starts_with('1')
                && Url::parse(&interface.url).is_ok_and(|url| url.origin() == self.url.origin())
        });
        let why = "its card offers no JSON-RPC interface of A2A 1 at the scheme, host and port that the config names";
        let interface = interface.ok_or_else(|| self.error("cannot be used", why))?;
        let headers = [
            (a2a::SVC_PARAM_VERSION, Some(a2a::VERSION.to_owned())),
            ("authorization", self.key.as_ref().map(|key| format!("Bearer {key}"))),
            ("traceparent", assignment.traceparent.map(|parent| parent.to_string())),
        ];
        let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        Ok(RemoteTask {
            endpoint: Arc::new(Endpoint { client, url: interface.url, headers }),
            tenant: interface.tenant,
            open: None,
        })
    }

    /// Stores the files among the parts of a reply, as files of the attempt's task.
    async fn receive(
        &self,
        endpoint: &Endpoint,
        engine: &Engine,
        user: &FileUser,
        parts: Vec<&Part>,
    ) -> Result<Vec<Received>, Error> {
        let mut files = Vec::new();
        for part in parts {
            let file = match &part.content {
                PartContent::Raw(content) => engine.store_bytes(user, label(part)?, content.clone().into()).await?,
                PartContent::Url(url) => {
                    // A reply must not send the server, or the key, to an address that the operator never named.
                    if !Url::parse(url).is_ok_and(|url| url.origin() == self.url.origin()) {
                        let why = "it is not at the scheme, host and port that the config names";
                        return Err(Code::PermissionDenied.error(self.error("linked to a file", why).message));
                    }
                    let failed = |why: String| self.error("linked to a file that cannot be read", &why);
                    let broken = |error: reqwest::Error| failed(error.without_url().to_string());
                    let response = endpoint.request(Method::GET, url).send().await.map_err(broken)?;
                    if !response.status().is_success() {
                        return Err(failed(format!("HTTP {}", response.status())));
                    }
                    let size = response.content_length().unwrap_or(0);
                    engine.store_stream(user, label(part)?, size, response.bytes_stream().map_err(broken)).await?
                }
                PartContent::Text(_) | PartContent::Data(_) => continue,
            };
            files.push(Received::new(part, file));
        }
        Ok(files)
    }

    pub async fn run(&self, engine: &Engine, assignment: &Assignment) -> Result<Answer, Error> {
        let (user, input) = (FileUser::of(assignment), assignment.message.payload.json());
        let attachments = Attachments::of(engine, &user, &input).await?;
        let parts = with_files(&input, &attachments.files, |_| attachments.stand_in());
        let commission = self.connect(assignment).await?;
        let refused = |error: RpcError| self.error("refused", &error.message);
        let request = request(assignment, parts, commission.tenant.clone());
        let (mut commission, response) = commission.send(request, attachments).await.map_err(refused)?;
        let mut task = match response {
            SendMessageResponse::Message(message) => {
                let files = self.receive(&commission.endpoint, engine, &user, message.parts.iter().collect()).await?;
                return from_parts(&message.parts, &files).map(output);
            }
            SendMessageResponse::Task(task) => task,
        };
        let mut pause = FIRST_PAUSE;
        while matches!(task.status.state, TaskState::Submitted | TaskState::Working) {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
            let request = GetTaskRequest { id: task.id, history_length: Some(0), tenant: commission.tenant.clone() };
            task = commission.endpoint.call_until_answered(methods::GET_TASK, &request).await.map_err(refused)?;
        }
        commission.open.take_if(|_| task.status.state.is_terminal());
        let said = task.status.message.as_ref();
        let fail = |what, fatal| Answer::Failure {
            error: self.error(what, said.and_then(Message::text).unwrap_or("it gave no reason")),
            fatal,
        };
        Ok(match (task.status.state, task.artifacts.filter(|artifacts| !artifacts.is_empty())) {
            (TaskState::Completed, Some(artifacts)) => {
                let parts = artifacts.iter().flat_map(|artifact| &artifact.parts).collect();
                let files = self.receive(&commission.endpoint, engine, &user, parts).await?;
                output(from_artifacts(&artifacts, &files)?)
            }
            (TaskState::Completed, None) => {
                let parts = said.map_or(&[][..], |message| &message.parts);
                let files = self.receive(&commission.endpoint, engine, &user, parts.iter().collect()).await?;
                output(from_parts(parts, &files)?)
            }
            (TaskState::InputRequired | TaskState::AuthRequired, _) => fail("wants more than a step can give it", true),
            (TaskState::Rejected, _) => fail("rejected the task", true),
            _ => fail("failed", false),
        })
    }
}

fn output(json: Json) -> Answer {
    Answer::Output(json.text().into(), Default::default())
}

fn request(assignment: &Assignment, parts: Vec<Part>, tenant: Option<String>) -> SendMessageRequest {
    let mut metadata = HashMap::from([("idempotency_key".into(), assignment.idempotency_key.as_str().into())]);
    metadata.extend(assignment.feedback.as_ref().map(|feedback| ("feedback_json".into(), feedback.text().into())));
    let message = Message {
        message_id: format!("{}-{}-{:x}", assignment.idempotency_key, assignment.id.number, assignment.id.epoch.0),
        metadata: Some(metadata),
        ..Message::new(Role::User, parts)
    };
    let configuration = SendMessageConfiguration {
        accepted_output_modes: None,
        task_push_notification_config: None,
        history_length: Some(0),
        return_immediately: Some(true),
    };
    SendMessageRequest { message, configuration: Some(configuration), metadata: None, tenant }
}
