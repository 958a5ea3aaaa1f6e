use std::time::{Duration, SystemTime};

use ripieno_core::{Code, Error, Name, Payload, TaskId, Time, check_name};
use ripieno_machine::{
    node::{Admin, Introduction},
    rows::{Expiry, SubjectKind, SubjectRow, TaskRow},
    task::Names,
};
use ripieno_plan::About;
use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{
        Api,
        auth::{Caller, ConversationToken},
        convert::{self, Paging},
    },
    proto::{conversation_service_server::ConversationService, *},
    runtime::{Subject, stopping},
    store::TaskFilter,
};

/// How many of a turn's waits are looked through for a question.
const MAX_WAITS: usize = 100;

impl From<SubjectRow> for ConversationInfo {
    fn from(row: SubjectRow) -> Self {
        Self {
            expire_time: row.expires().map(timestamp),
            conversation: row.key.name.into(),
            owner: row.key.owner.into(),
            plan_name: row.plan.into(),
            turns: row.tasks,
            create_time: Some(timestamp(row.created)),
            update_time: Some(timestamp(row.updated)),
        }
    }
}

/// The conversation that a request names, among those that its caller may see.
fn subject(caller: &Caller, conversation: &str, owner: &str) -> Result<Subject, Error> {
    let own = caller.token().map(|token| token.conversation.clone());
    let name = Names::parse(conversation, "")?.conversation.or(own.clone());
    let name = name.ok_or_else(|| Code::InvalidArgument.error("name the conversation"))?;
    let owner = (!owner.is_empty()).then(|| check_name("key name", owner, &['-'])).transpose()?;
    let is_foreign = caller.confinement().zip(owner.as_ref()).is_some_and(|(key, owner)| key != owner);
    if is_foreign || own.is_some_and(|own| own != name) {
        return Err(Code::PermissionDenied.error("the conversation is not the caller's own"));
    }
    Ok(Subject { kind: SubjectKind::Conversation, name, owner: caller.confinement().cloned().or(owner) })
}

fn shown_bytes(row: &TaskRow) -> usize {
    let output = row.summary.end.as_ref().and_then(|(_, outcome)| outcome.output());
    row.summary.submission.input.size + output.map_or(0, |output| output.size)
}

impl Api {
    /// As [`crate::runtime::Engine::task`]. A token sees only the turns of its own plan, conversation and user. It may
    /// name one by the id that it sent the message with, so the row's id need not be `id`.
    pub(in crate::api) async fn visible_task(&self, caller: &Caller, id: &TaskId) -> Result<TaskRow, Error> {
        let Some(token) = caller.token() else { return self.engine.task(id, caller.confinement()).await };
        for id in [id.clone(), token.task_id(id)] {
            match self.engine.task(&id, caller.confinement()).await {
                Ok(row) if token.reaches(&row.summary.submission) => return Ok(row),
                Err(error) if !matches!(error.code, Code::NotFound | Code::Pruned) => return Err(error),
                _ => {}
            }
        }
        Err(Code::NotFound.error(format!("there is no task {id}")))
    }

    async fn whole(&self, task: &TaskId, payload: &Payload) -> Result<Option<ripieno_core::Json>, Error> {
        if payload.body.is_some() {
            Ok(payload.body.clone())
        } else {
            self.engine.store.payload(task, payload.digest).await
        }
    }

    /// The caller has reserved `shown_bytes`.
    async fn turn(&self, caller: &Caller, row: TaskRow) -> Result<Turn, Error> {
        let (mut question, mut awaits_approval) = (String::new(), false);
        if row.summary.approvals > 0 {
            for wait in self.engine.store.approvals(Some(&row.id), None, 0, MAX_WAITS).await? {
                if wait.question.about != About::Question {
                    awaits_approval = true;
                } else if question.is_empty() {
                    let text = self.whole(&row.id, &wait.question.text).await?;
                    question = text.as_ref().and_then(|text| text.as_str()).unwrap_or_default().into();
                }
            }
        }
        let input =
            if row.head.is_erased() { None } else { self.whole(&row.id, &row.summary.submission.input).await? };
        let Task { task_id, status, output_json, error, create_time, end_time, .. } = self.describe(row).await?;
        let (input_json, error) =
            (input.map(|input| input.text().into()).unwrap_or_default(), error.map(|error| caller.shown_error(error)));
        Ok(Turn { task_id, status, input_json, output_json, error, create_time, end_time, question, awaits_approval })
    }

    pub(in crate::api) async fn show_turn(&self, caller: &Caller, row: TaskRow) -> Result<Turn, Error> {
        self.budgets.reserve_reply(shown_bytes(&row)).await;
        self.turn(caller, row).await
    }

    /// Waits for the turn to end or to ask a question, for ever if `wait` is `None`.
    pub(in crate::api) async fn await_turn(
        &self,
        caller: &Caller,
        id: &TaskId,
        wait: Option<Duration>,
    ) -> Result<Turn, Error> {
        let own = if caller.token().is_some() { Some(self.visible_task(caller, id).await?.id) } else { None };
        let id = own.as_ref().unwrap_or(id);
        let mut subscription = self.engine.feed.subscribe(Some(id.clone()));
        let mut patience = std::pin::pin!(tokio::time::sleep(wait.unwrap_or(Duration::MAX)));
        let mut row = self.visible_task(caller, id).await?;
        while row.summary.end.is_none() && !row.summary.has_question {
            tokio::select! {
                _ = subscription.news.changed() => {}
                () = &mut patience => break,
                () = self.engine.stopping.cancelled() => return Err(stopping()),
            }
            row = self.engine.task(id, None).await?;
        }
        self.show_turn(caller, row).await
    }
}

serve! {
    ConversationService:
    fn list_conversations(ListConversationsRequest) -> ListConversationsResponse;
    fn get_conversation(GetConversationRequest) -> GetConversationResponse;
    fn create_conversation_token(CreateConversationTokenRequest) -> CreateConversationTokenResponse;
    fn submit_turn(SubmitTurnRequest) -> SubmitTurnResponse;
    fn get_turn(GetTurnRequest) -> GetTurnResponse;
    fn list_turns(ListTurnsRequest) -> ListTurnsResponse;
}

impl Api {
    async fn list_conversations(&self, request: Request<ListConversationsRequest>) -> Reply<ListConversationsResponse> {
        let (caller, request) = open(request)?;
        let paging = Paging::new(request.page_size, &request.page_token)?;
        let before = paging.number()?.unwrap_or(i64::MAX);
        let rows = self.engine.store.list_conversations(caller.confinement(), before, paging.limit()).await?;
        let (conversations, next_page_token) =
            paging.cut(rows.into_iter().map(|row| (row.position.to_string(), ConversationInfo::from(row))));
        Ok(Response::new(ListConversationsResponse { conversations, next_page_token }))
    }

    async fn get_conversation(&self, request: Request<GetConversationRequest>) -> Reply<GetConversationResponse> {
        let (caller, request) = open(request)?;
        let subject = subject(&caller, &request.conversation, &request.owner)?;
        let row = self.engine.find_subject(&subject).await?.ok_or_else(|| subject.missing())?;
        Ok(Response::new(GetConversationResponse { conversation: Some(row.into()) }))
    }

    async fn create_conversation_token(
        &self,
        request: Request<CreateConversationTokenRequest>,
    ) -> Reply<CreateConversationTokenResponse> {
        let (caller, request) = open(request)?;
        let Names { conversation, user } = Names::parse(&request.conversation, &request.user)?;
        let conversation = conversation.ok_or_else(|| Code::InvalidArgument.error("name the conversation"))?;
        let plan: Name = check_name("plan name", &request.plan_name, &['-'])?;
        self.engine.plan_versions(&plan).await?;
        let lifetime = convert::duration("expires_in", request.expires_in)?.unwrap_or(ConversationToken::LIFETIME);
        if lifetime.is_zero() || lifetime > ConversationToken::MAX_LIFETIME {
            return Err(Code::InvalidArgument.error("expires_in must be more than zero, and at most 30 days").into());
        }
        let expires = Time::from(SystemTime::now()) + lifetime;
        let expiry = Expiry { plan: plan.clone(), after: lifetime };
        let names = Box::new(Introduction { conversation: conversation.clone(), user: user.clone(), expiry });
        let handles = self.engine.perform(&caller.name, |reply| Admin::Introduce(names, reply)).await?;
        let token = ConversationToken { owner: caller.name, plan, conversation, user, handles, expires };
        let token = self.auth.issue_token(&token).await?;
        Ok(Response::new(CreateConversationTokenResponse { token, expire_time: Some(timestamp(expires)) }))
    }

    async fn submit_turn(&self, request: Request<SubmitTurnRequest>) -> Reply<SubmitTurnResponse> {
        use submit_task_request::{Argument, Source};
        let traceparent = convert::traceparent(request.metadata().as_ref());
        let (caller, SubmitTurnRequest { conversation, plan_name, user, input_json, task_id }) = open(request)?;
        let request = SubmitTaskRequest {
            task_id,
            source: (!plan_name.is_empty()).then_some(Source::PlanName(plan_name)),
            argument: Some(Argument::InputJson(input_json)),
            conversation: subject(&caller, &conversation, "")?.name.into(),
            user,
            ..Default::default()
        };
        let task = convert::new_task(request, &caller, traceparent)?;
        let id = task.id.clone();
        let (row, created) = self.engine.submit(task).await?;
        let answered = row.id != id;
        Ok(Response::new(SubmitTurnResponse { turn: Some(self.show_turn(&caller, row).await?), created, answered }))
    }

    async fn get_turn(&self, request: Request<GetTurnRequest>) -> Reply<GetTurnResponse> {
        let (caller, request) = open(request)?;
        let wait = convert::duration("wait", request.wait)?.unwrap_or_default();
        let turn = self.await_turn(&caller, &TaskId::parse(&request.task_id)?, Some(wait)).await?;
        Ok(Response::new(GetTurnResponse { turn: Some(turn) }))
    }

    async fn list_turns(&self, request: Request<ListTurnsRequest>) -> Reply<ListTurnsResponse> {
        let (caller, request) = open(request)?;
        let mut paging = Paging::new(request.page_size, &request.page_token)?;
        let before = paging.number()?.unwrap_or(i64::MAX);
        let found = self.engine.find_subject(&subject(&caller, &request.conversation, &request.owner)?).await?;
        let Some(conversation) = found else { return Ok(Response::new(ListTurnsResponse::default())) };
        let plan = caller.token().map(|token| token.plan.clone());
        let users = Vec::from_iter(caller.token().and_then(|token| token.handles.user.clone()));
        let filter = TaskFilter { conversations: vec![conversation.handle], users, plan, ..TaskFilter::default() };
        let mut rows = self.engine.store.list_tasks(&filter, before, paging.limit()).await?;
        paging.fit(&mut rows, shown_bytes);
        let next_page_token = rows.get(paging.size).map(|_| Paging::token(&rows[paging.size - 1].created.to_string()));
        rows.truncate(paging.size);
        rows.retain(|row| caller.token().is_none_or(|token| token.reaches(&row.summary.submission)));
        self.budgets.reserve_reply(rows.iter().map(shown_bytes).sum()).await;
        let mut turns = Vec::new();
        for row in rows {
            turns.push((row.created.to_string(), self.turn(&caller, row).await?));
        }
        let (turns, cut) = paging.cut(turns);
        let next_page_token = if cut.is_empty() { next_page_token.unwrap_or_default() } else { cut };
        Ok(Response::new(ListTurnsResponse { turns, next_page_token }))
    }
}
