//! Storing a plan, perhaps on trial beside its current version, and ending such a trial.

use ripieno_core::{Code, Error, Name};
use ripieno_machine::{
    node::{Admin, EndTrial, NewTrial, PutPlan, StoredVersion},
    plans::{Draw, PlanVersions, Share},
    rows::{SubjectKey, SubjectKind},
};
use ripieno_plan::Plan;

use super::{Engine, NewTask, PlanSource, submit::is_same_value};

/// Either version may get any request, so both must take the same ones.
fn difference(current: &Plan, trial: &Plan) -> Option<&'static str> {
    let has_same_inputs = match (&current.header.input_schema, &trial.header.input_schema) {
        (Some(current), Some(trial)) => is_same_value(current.source(), trial.source()),
        (current, trial) => current.is_none() && trial.is_none(),
    };
    let [current, trial] = [current, trial].map(|plan| plan.triggers.iter().map(|trigger| &trigger.source));
    if !has_same_inputs {
        Some("`input_schema`")
    } else {
        current.ne(trial).then_some("schedules and topics, in their order")
    }
}

impl Engine {
    /// `expected` is as in [`PutPlan`]. With a `share`, the plan goes on trial.
    pub async fn put_plan(
        &self,
        text: String,
        expected: Option<i64>,
        share: Option<Share>,
        actor: Name,
    ) -> Result<StoredVersion, Error> {
        let plan = self.compiled(text).await?;
        if plan.name.is_empty() {
            return Err(Code::InvalidPlan.error("a plan needs a `name` to be stored under"));
        }
        let trial = match share {
            Some(share) => Some(NewTrial { share, beside: self.check_trial(&plan).await? }),
            None => None,
        };
        self.administer((actor, plan.text.size()), |reply| Admin::PutPlan(PutPlan { plan, expected, trial }, reply))
            .await
    }

    /// Returns the current version. A request that the trial refused would be no task, and so show in no figure.
    async fn check_trial(&self, plan: &Plan) -> Result<i64, Error> {
        let current = match self.in_use(&plan.name).await {
            Err(error) if error.code == Code::NotFound => {
                let why = format!("a trial needs a current version to run beside, and {}", error.message);
                return Err(Code::FailedPrecondition.error(why));
            }
            in_use => in_use?.current,
        };
        if let Some(what) = difference(&current.plan, plan) {
            return Err(Code::FailedPrecondition.error(format!(
                "a trial must have the current version's {what}, as either may get any request; \
                 store that change by itself first"
            )));
        }
        let text = PlanSource::Text(plan.text.as_str().unwrap_or_default().into());
        self.check_program(&self.program_of(text).await?.program)?;
        Ok(current.version)
    }

    pub async fn end_trial(&self, end: EndTrial, actor: Name) -> Result<PlanVersions, Error> {
        // Its error suggests a name.
        self.plan_versions(&end.plan).await?;
        self.administer((actor, 0), |reply| Admin::EndTrial(end, reply)).await
    }

    /// A conversation is drawn once, at its first turn.
    pub(super) async fn draw_for(&self, task: &NewTask) -> Result<Draw, Error> {
        let Some(name) = task.names.conversation.clone() else { return Ok(Draw::ByKey(task.id.to_string())) };
        let key = SubjectKey { kind: SubjectKind::Conversation, name, owner: task.actor.clone() };
        Ok(match self.store.subjects(std::slice::from_ref(&key)).await?.pop().filter(|row| row.tasks > 0) {
            Some(row) => Draw::Fixed(row.trials),
            None => Draw::ByKey(format!("{}/{}", key.owner, key.name)),
        })
    }
}
