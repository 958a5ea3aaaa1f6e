//! Starting a task, or joining the one that an earlier copy of the request started.

use ripieno_core::{Code, Error, Json, Name, TaskId, TraceParent};
use ripieno_machine::{
    node::{Command, Enqueue, Handles, Submit, Submitted},
    rows::TaskRow,
    task,
};

use super::{Engine, Giver, HEAVY, NewIsolation, PlanSource, offload, plans::Chosen};

pub struct NewTask {
    pub id: TaskId,
    pub plan: PlanSource,
    /// Not yet known to be JSON.
    pub input: String,
    pub metadata: Option<Json>,
    pub traceparent: Option<TraceParent>,
    pub actor: Name,
    /// The actor has the role `client`, and not an admin's rights.
    pub is_client: bool,
    pub names: task::Names,
    /// What the names must still stand for, if a token sends it.
    pub handles: Option<Handles>,
    pub isolation: Option<NewIsolation>,
}

impl Engine {
    /// Returns the task, and whether it is new.
    pub async fn submit(&self, request: NewTask) -> Result<(TaskRow, bool), Error> {
        let Chosen { program, version, trials, .. } = self.choose_program(&request).await?;
        let NewTask { id, plan, input, metadata, traceparent, actor, is_client, names, handles, isolation } = request;
        if isolation.is_some() && names.conversation.is_some() {
            return Err(Code::InvalidArgument.error("an isolated task cannot be a turn of a conversation"));
        }
        let (limits, schema) = (self.limits.clone(), program.plan.header.input_schema.clone());
        let (input, refusal) = offload(input.len() + if schema.is_some() { HEAVY } else { 0 }, move || {
            let input = limits.admit("the task's input", input, Code::InvalidInput)?;
            let refusal = schema.and_then(|schema| {
                schema.require(&input, Code::InvalidInput, "the task's input does not match input_schema").err()
            });
            Ok((input, refusal))
        })
        .await?;
        let queue = match names.conversation {
            Some(_) => Some(Enqueue::Turn { refusal, trials, handles }),
            // A request that is sent again joins its task, whatever version it would get now.
            None if refusal.is_some() && version > 0 && self.store.task(&id).await?.is_some() => None,
            None => refusal.map_or(Ok(None), Err)?,
        };
        self.offer_files(&id, &input, Giver { name: &actor, is_admin: !is_client }).await?;
        let isolation = match isolation {
            Some(asked) => Some(self.isolate(&id, asked, Giver { name: &actor, is_admin: !is_client }).await?),
            None => None,
        };
        let confined = is_client && !self.is_offered(&plan).await?;
        let order = task::TaskInput { input, metadata, inheritance: None, traceparent, confined, names, isolation };
        let submit = Submit { program, version, input: order, actor, copy_of: None, queue };
        let (row, created) = self.start_task(id.clone(), submit).await?;
        let first = row.summary.submission.plan_version;
        if matches!(plan, PlanSource::Version(..)) && row.id == id && first != version {
            return Err(Code::AlreadyExists
                .error(format!("task {id} already exists, submitted with version {first}; choose another id")));
        }
        Ok((row, created))
    }

    /// A task that meets no trial needs no draw. Nor does an isolated one, as an eval must run one version.
    async fn choose_program(&self, request: &NewTask) -> Result<Chosen, Error> {
        let usual = self.program_of(request.plan.clone()).await?;
        if !usual.met_trial || request.isolation.is_some() {
            return Ok(usual);
        }
        self.draw_program(request.plan.clone(), &self.draw_for(request).await?).await
    }

    /// Whether an admin offers the plan to clients now. An earlier version may reach what they no longer should.
    async fn is_offered(&self, plan: &PlanSource) -> Result<bool, Error> {
        Ok(match plan {
            PlanSource::Text(_) => false,
            PlanSource::Stored(_) => true,
            PlanSource::Version(name, version) => self.in_use(name).await?.all().any(|each| each.version == *version),
        })
    }

    /// A task of that id that was submitted in the same way is joined.
    pub(super) async fn start_task(&self, id: TaskId, submit: Submit) -> Result<(TaskRow, bool), Error> {
        let (plan, version, actor) = (submit.program.plan.clone(), submit.version, submit.actor.clone());
        let (input, inherits) = (submit.input.input.clone(), submit.input.inheritance.is_some());
        let tools = submit.input.isolation.as_ref().map(|isolation| isolation.tools.clone());
        // A request that is sent again joins its task, even if it would not be admitted now.
        if let Err(error) = self.admit(&submit).await
            && self.store.task(&id).await?.is_none()
        {
            return Err(error);
        }
        let bytes = input.size() + submit.input.inheritance.iter().chain(&tools).map(Json::size).sum::<usize>();
        let names = Some(&submit.input.names).filter(|names| **names != task::Names::default()).map(Json::of);
        // Such a task is recorded by the writer itself, together with its user and its queue.
        if names.is_some() || submit.queue.is_some() {
            self.encode_ahead(&id, &input).await;
        }
        let Submitted { task: row, created } =
            self.try_ask((id.clone(), bytes), |reply| Command::Submit { submit: Box::new(submit), reply }).await?;
        // Another id is that of a turn whose question this has answered.
        if !created && row.id == id {
            let first = &row.summary.submission;
            let same_name = version > 0 && first.plan_version > 0 && first.plan_name == plan.name;
            let differs = if first.owner != actor {
                Some("another key")
            } else if !same_name && first.plan.digest != row.head.salt.digest(&plan.text) {
                Some("another plan")
            } else if first.names.as_ref().map(|it| it.digest) != names.map(|it| row.head.salt.digest(&it)) {
                Some("another conversation or user")
            } else if first.isolation.as_ref().map(|it| it.tools.digest) != tools.map(|it| row.head.salt.digest(&it)) {
                Some("another isolation")
            } else if first.inheritance.is_some() != inherits {
                Some("another origin")
            } else if first.input.digest != row.head.salt.digest(&input) {
                // Clients space their JSON differently.
                let stored = self.store.payload(&row.id, first.input.digest).await?;
                let compare = move || Ok(stored.is_some_and(|stored| is_same_value(&stored, &input)));
                (!offload(first.input.size, compare).await?).then_some("another input")
            } else {
                None
            };
            if let Some(difference) = differs {
                return Err(Code::AlreadyExists
                    .error(format!("task {} already exists, submitted with {difference}; choose another id", row.id)));
            }
        }
        Ok((row, created))
    }
}

/// Whatever their spacing, escapes and order of keys. Only small parts are ever parsed whole.
pub(super) fn is_same_value(a: &Json, b: &Json) -> bool {
    let value = |json: &Json| serde_json::from_str::<serde_json::Value>(json.text()).ok();
    if a.size().max(b.size()) < HEAVY || a.count().is_none() && b.count().is_none() {
        value(a).is_some_and(|a| Some(a) == value(b))
    } else if a.kind() != b.kind() || a.count() != b.count() {
        false
    } else if a.is_list() {
        a.elements().zip(b.elements()).all(|(a, b)| a == b || is_same_value(&a, &b))
    } else {
        a.fields().all(|(key, a)| b.field(&key).is_some_and(|b| a == b || is_same_value(&a, &b)))
    }
}
