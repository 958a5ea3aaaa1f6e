//! Compiled plans, kept by their text so that a plan that runs often is read once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{Engine, HEAVY, PlanSource, aside};
use crate::{
    plan::{self, Plan},
    types::{Code, Digest, Fault, Limits, Name, nearest},
};

/// Of text. When it is full, it starts again from empty.
const CAPACITY_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct PlanCache(Mutex<Cached>);

#[derive(Default)]
struct Cached {
    /// By text, and by whether it was read under the limits on new plans.
    plans: HashMap<(Digest, bool), Arc<Plan>>,
    bytes: usize,
}

impl PlanCache {
    fn lock(&self) -> MutexGuard<'_, Cached> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, text: &str, is_new: bool) -> Option<Arc<Plan>> {
        let (digest, cached) = (Digest::of(&[text.as_bytes()]), self.lock());
        cached.plans.get(&(digest, true)).or_else(|| cached.plans.get(&(digest, is_new))).cloned()
    }

    fn compile(&self, text: &str, limits: &Limits, is_new: bool) -> Result<Arc<Plan>, Fault> {
        let plan = Arc::new(plan::compile(text, limits).map_err(|problems| problems.into_fault(text))?);
        plan.text.hash();
        let mut cached = self.lock();
        cached.bytes += text.len() + 1024;
        if cached.bytes > CAPACITY_BYTES {
            *cached = Cached::default();
        }
        cached.plans.insert((Digest::of(&[text.as_bytes()]), is_new), plan.clone());
        Ok(plan)
    }

    /// A plan that a task has already started with.
    pub fn accepted(&self, text: &str, limits: &Limits) -> Result<Arc<Plan>, Fault> {
        self.get(text, false).map_or_else(|| self.compile(text, &limits.for_accepted_plans(), false), Ok)
    }
}

impl Engine {
    /// The plan, and its version if it is a stored one.
    pub(super) async fn resolve(&self, source: PlanSource) -> Result<(Arc<Plan>, i64), Fault> {
        let (text, version) = match source {
            PlanSource::Text(text) => (text, 0),
            PlanSource::Stored(name) => self.stored_plan(&name, None).await.map(|row| (row.text, row.version))?,
        };
        if let Some(plan) = self.plans.get(&text, true) {
            return Ok((plan, version));
        }
        let engine = self.clone();
        aside(HEAVY, move || Ok((engine.plans.compile(&text, &engine.limits, true)?, version))).await
    }

    pub async fn stored_plan(&self, name: &Name, version: Option<i64>) -> Result<crate::store::PlanRow, Fault> {
        if let Some(row) = self.store.plan(name, version).await? {
            return Ok(row);
        }
        let plans = self.store.list_plans("", 1000).await?;
        Err(Code::NotFound.because(match (nearest(name, plans.iter().map(|plan| plan.name.as_str())), version) {
            (Some(near), Some(version)) if near == name => format!("plan {name:?} has no version {version}"),
            (Some(near), _) => format!("no plan is stored under the name {name:?}; did you mean {near:?}?"),
            (None, _) => format!("no plan is stored under the name {name:?}"),
        }))
    }
}
