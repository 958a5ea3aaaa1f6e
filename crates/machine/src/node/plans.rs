//! Storing plans, and beginning and ending their trials. Each act is safe to repeat.

use std::sync::Arc;

use ripieno_core::{Code, Error, Name};
use ripieno_plan::Plan;
use serde_json::json;

use super::{Action, Blocked, admin::AdminContext};
use crate::plans::{PlanRow, PlanState, PlanVersions, Share};

pub struct PutPlan {
    pub plan: Arc<Plan>,
    /// The version that it was edited from, or zero if the name must be free.
    pub expected: Option<i64>,
    pub trial: Option<NewTrial>,
}

#[derive(Clone, Copy)]
pub struct NewTrial {
    pub share: Share,
    /// The current version, whose inputs and triggers the plan has been found to share.
    pub beside: i64,
}

pub struct EndTrial {
    pub plan: Name,
    /// The version that the caller takes to be the newest.
    pub version: Option<i64>,
    pub promote: bool,
}

/// The version that an act was about, and how the plan stands afterwards.
pub struct StoredVersion {
    pub row: PlanRow,
    pub versions: PlanVersions,
}

impl PutPlan {
    /// For a text that would be a new version.
    fn check(&self, versions: Option<&PlanVersions>) -> Result<(), Error> {
        let name = &self.plan.name;
        let trial = versions.and_then(PlanVersions::trial).map(|(row, _)| row.version);
        let current = versions.map_or(0, |versions| versions.current.version);
        // Nobody's work is lost by passing over versions that were rolled back.
        let (in_use, newest) = (trial.unwrap_or(current), versions.map_or(0, |versions| versions.newest().version));
        if let Some(expected) = self.expected.filter(|expected| !(in_use..=newest).contains(expected)) {
            return Err(Code::Conflict.error(match expected {
                0 => format!("a plan is already stored under the name {name:?}; choose another name"),
                _ if expected > newest => format!("plan {name:?} has no version {expected}"),
                _ => format!(
                    "plan {name:?} has changed since version {expected}: version {in_use} is {}; \
                     make your edit to that one",
                    if trial.is_some() { "on trial" } else { "current" }
                ),
            }));
        }
        match (trial, self.trial) {
            (Some(trial), None) => Err(Code::FailedPrecondition.error(format!(
                "version {trial} of plan {name:?} is on trial; promote it or roll it back first, \
                 or give a share to try this text in its place"
            ))),
            (_, Some(new)) if new.beside != current => {
                Err(Code::Conflict.error(format!("version {current} of plan {name:?} was stored meanwhile; try again")))
            }
            _ => Ok(()),
        }
    }
}

impl AdminContext<'_> {
    /// Whichever of these blocks, both are read in one round.
    fn plan_versions(&mut self, name: &Name) -> Result<Option<PlanVersions>, Blocked> {
        let (triggers, versions) = (self.tables.triggers.require([name]), self.tables.plans.get(name));
        triggers.and(versions).cloned()
    }

    pub(super) fn put_plan(&mut self, put: &PutPlan) -> Result<Result<StoredVersion, Error>, Blocked> {
        let (plan, text) = (&put.plan, put.plan.text.as_str().unwrap_or_default());
        let earlier = self.plan_versions(&plan.name)?;
        if let Some(versions) = earlier.as_ref().filter(|versions| versions.current.text == text) {
            if put.trial.is_some() {
                let why =
                    format!("this is the text of the current version of {:?}, so there is nothing to try", plan.name);
                return Ok(Err(Code::FailedPrecondition.error(why)));
            }
            self.set_triggers(plan, versions.current.version)?;
            return Ok(Ok(StoredVersion { row: versions.current.clone(), versions: versions.clone() }));
        }
        let trial = earlier.as_ref().and_then(|versions| Some((versions, versions.trial()?)));
        if let Some((versions, (row, share))) = trial.filter(|(_, (row, _))| row.text == text) {
            let Some(new) = put.trial.filter(|new| new.share != share) else {
                return Ok(Ok(StoredVersion { row: row.clone(), versions: versions.clone() }));
            };
            let row = PlanRow { state: PlanState::Trial(new.share), ..row.clone() };
            return self.save_plan("plan.shared", row, Some(versions)).map(Ok);
        }
        if let Err(error) = put.check(earlier.as_ref()) {
            return Ok(Err(error));
        }
        if let Some((versions, (row, _))) = trial {
            self.save_plan(
                "plan.rolled_back",
                PlanRow { state: PlanState::RolledBack, ..row.clone() },
                Some(versions),
            )?;
        }
        let row = PlanRow {
            name: plan.name.clone(),
            version: earlier.as_ref().map_or(1, |versions| versions.newest().version + 1),
            created: self.transaction.now.wall,
            description: plan.description.clone(),
            text: text.into(),
            state: put.trial.map_or(PlanState::Released, |trial| PlanState::Trial(trial.share)),
        };
        let stored = self.save_plan("plan.stored", row, earlier.as_ref())?;
        if put.trial.is_none() {
            self.set_triggers(plan, stored.row.version)?;
        }
        Ok(Ok(stored))
    }

    pub(super) fn end_trial(&mut self, end: &EndTrial) -> Result<Result<PlanVersions, Error>, Blocked> {
        let name = &end.plan;
        let Some(versions) = self.plan_versions(name)? else {
            return Ok(Err(Code::NotFound.error(format!("no plan is stored under the name {name:?}"))));
        };
        let (newest, version) = (versions.newest(), versions.newest().version);
        if let Some(expected) = end.version.filter(|expected| *expected != version) {
            let why = format!("the newest version of plan {name:?} is {version}, not {expected}");
            return Ok(Err(Code::Conflict.error(why)));
        }
        let (kind, state) = if end.promote {
            ("plan.promoted", PlanState::Released)
        } else {
            ("plan.rolled_back", PlanState::RolledBack)
        };
        let why = match newest.state {
            PlanState::Trial(_) => {
                let stored = self.save_plan(kind, PlanRow { state, ..newest.clone() }, Some(&versions))?;
                self.move_triggers(name, stored.versions.current.version)?;
                return Ok(Ok(stored.versions));
            }
            already if already == state => return Ok(Ok(versions)),
            PlanState::Released => "is current; to go back, store an earlier version's text again",
            PlanState::RolledBack => "was rolled back; to use it, store its text again",
        };
        Ok(Err(Code::FailedPrecondition.error(format!("plan {name:?} has no trial: version {version} {why}"))))
    }

    /// `row` is the plan's newest version.
    fn save_plan(
        &mut self,
        kind: &'static str,
        row: PlanRow,
        earlier: Option<&PlanVersions>,
    ) -> Result<StoredVersion, Blocked> {
        let mut detail = json!({"name": row.name, "version": row.version});
        if let PlanState::Trial(share) = row.state {
            detail["share"] = share.fraction().into();
        }
        self.note(kind, detail)?;
        let versions = match earlier.filter(|_| row.state != PlanState::Released) {
            Some(earlier) => PlanVersions { current: earlier.current.clone(), later: Some(row.clone()) },
            None => PlanVersions { current: row.clone(), later: None },
        };
        self.tables.plans.set(row.name.clone(), Some(versions.clone()));
        self.transaction.count_bytes(row.text.len());
        self.transaction.batch.plans.insert((row.name.clone(), row.version), row.clone());
        self.transaction.signal(Action::PlanStored);
        Ok(StoredVersion { row, versions })
    }
}
