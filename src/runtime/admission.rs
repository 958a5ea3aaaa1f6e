//! Refuses a task, or a person's edit, that is sure to fail on this server, before anything is paid for.

use async_trait::async_trait;
use ripieno_core::{Code, Error, Json, Layer, Name, TaskId};
use ripieno_machine::{
    node::Submit,
    rows::SpaceOwner,
    task::{PendingToolCall, Verdict},
};
use ripieno_plan::{Plan, Program, PromptAgent};

use super::Engine;

const PLANS_PER_QUERY: usize = 256;

/// What the engine cannot know by itself: the server's models and tools, and who is granted them.
#[async_trait]
pub trait AgentCheck: Send + Sync {
    fn check_agent(&self, name: &Name, agent: &PromptAgent) -> Result<(), Error>;
    fn check_model(&self, model: &Name) -> Result<(), Error>;
    fn check_tool_step(&self, tool: &Name) -> Result<(), Error>;
    async fn check_arguments(&self, call: &PendingToolCall, arguments: &Json) -> Result<(), Error>;
}

impl Engine {
    /// For the server's start, before it takes calls.
    pub fn set_agent_check(&self, check: impl AgentCheck + 'static) {
        _ = self.agent_check.set(Box::new(check));
    }

    pub(super) async fn admit(&self, submit: &Submit) -> Result<(), Error> {
        self.check_program(&submit.program)?;
        if submit.input.confined { self.check_space(&submit.program.plan, &submit.actor).await } else { Ok(()) }
    }

    pub(super) fn check_program(&self, program: &Program) -> Result<(), Error> {
        let checked = program.plans().try_for_each(|plan| self.check_agents(plan));
        checked.map_err(|error| Code::InvalidPlan.error(error.message))
    }

    /// Arguments that a person puts in place of an agent's must fit the tool, or the wait stays open.
    pub(super) async fn check_edit(&self, id: &TaskId, verdict: &Verdict, by: &Name) -> Result<(), Error> {
        let Some((check, arguments)) = self.agent_check.get().zip(verdict.value.as_ref()) else { return Ok(()) };
        let call = self.replay(self.task(id, None).await?.require_content()?).await?.tool_call_for(verdict, by);
        let Some(call) = call else { return Ok(()) };
        let still_waits =
            |error: Error| error.code.error(format!("{error}; nothing was decided, and the step still waits"));
        check.check_arguments(&call, arguments).await.map_err(still_waits)
    }

    fn check_agents(&self, plan: &Plan) -> Result<(), Error> {
        let Some(check) = self.agent_check.get() else { return Ok(()) };
        for (name, agent) in &plan.header.agents {
            check.check_agent(name, agent).map_err(|error| error.within(format_args!("agent {name:?}")))?;
        }
        plan.tools.iter().try_for_each(|tool| check.check_tool_step(tool))?;
        plan.supervisor_models
            .iter()
            .try_for_each(|model| check.check_model(model).map_err(|it| it.within("supervise")))
    }

    /// For a plan that a client wrote. The node checks each read and write again, as the owner may change.
    async fn check_space(&self, plan: &Plan, client: &Name) -> Result<(), Error> {
        let Some(space) = &plan.header.space else { return Ok(()) };
        let writes = plan.header.writers.get(&Layer::Knowledge).is_some_and(|writers| !writers.is_empty());
        let owner = self.store.space_owners(std::slice::from_ref(space)).await?.remove(space);
        if owner.is_none()
            && writes
            && let Some(stored) = self.stored_plan_with_space(space).await?
        {
            return Err(Code::PermissionDenied.error(format!(
                "the key {client:?} may not begin the space {space:?}, as the stored plan {stored:?} names it; \
                 use that plan, or another space"
            )));
        }
        SpaceOwner::require(owner.as_ref(), space, client, writes)
    }

    async fn stored_plan_with_space(&self, space: &Name) -> Result<Option<Name>, Error> {
        let mut after = Name::default();
        loop {
            let rows = self.store.list_plans(&after, PLANS_PER_QUERY).await?;
            let Some(last) = rows.last() else { return Ok(None) };
            after = last.current.name.clone();
            for name in rows.into_iter().map(|row| row.current.name) {
                match self.in_use(&name).await {
                    Ok(in_use) if in_use.all().any(|each| each.plan.header.space.as_ref() == Some(space)) => {
                        return Ok(Some(name));
                    }
                    Err(error) if error.code == Code::Unavailable => return Err(error),
                    _ => {}
                }
            }
        }
    }
}
