//! Compiled plans, kept by their text so that a plan that runs often is read once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use quick_cache::{Weighter, unsync::Cache};
use ripieno_core::{Code, Digest, Error, Json, Limits, Name, Payload, nearest};
use ripieno_machine::{rows::TaskRow, task::Submission};
use ripieno_plan::{Plan, Program, Purpose};

use super::{Engine, HEAVY, offload};

/// Of text, in each of the two caches.
const CAPACITY_BYTES: u64 = 4 << 20;

pub enum PlanSource {
    Text(String),
    Stored(Name),
}

#[derive(Clone)]
struct ByText;

/// With its version, if it is a stored one.
type Versioned = (Arc<Plan>, i64);

impl<K> Weighter<K, Versioned> for ByText {
    fn weight(&self, _: &K, (plan, _): &Versioned) -> u64 {
        plan.text.size() as u64 + 1024
    }
}

pub struct PlanCache(Mutex<Cached>);

struct Cached {
    /// By text, and by why it was compiled. One that was admitted can also be loaded.
    plans: Cache<(Digest, Purpose), Versioned, ByText>,
    /// The newest version of stored plans. Only a node that has the store to itself can know that.
    newest: Cache<Name, Versioned, ByText>,
    /// Rises whenever `newest` may have gone stale, so that a read from before then is not kept.
    epoch: u64,
}

impl Default for PlanCache {
    fn default() -> Self {
        Self(Mutex::new(Cached {
            plans: Cache::with_weighter(CAPACITY_BYTES, ByText),
            newest: Cache::with_weighter(CAPACITY_BYTES, ByText),
            epoch: 0,
        }))
    }
}

impl PlanCache {
    /// For the writer, before it tells anyone that a plan is stored.
    pub fn forget_newest(&self) {
        let mut cached = self.0.lock();
        cached.epoch += 1;
        cached.newest.clear();
    }

    fn get(&self, text: &str, purpose: Purpose) -> Option<Arc<Plan>> {
        let (digest, cached) = (Digest::of(&[text.as_bytes()]), self.0.lock());
        let found = cached.plans.get(&(digest, Purpose::Admit)).or_else(|| cached.plans.get(&(digest, purpose)));
        found.map(|(plan, _)| plan.clone())
    }

    fn compile(&self, text: &str, limits: &Limits, purpose: Purpose) -> Result<Arc<Plan>, Error> {
        let plan = Arc::new(
            ripieno_plan::compile_for(purpose, text, limits, None).map_err(|problems| problems.into_error(text))?,
        );
        plan.text.hash();
        let key = (Digest::of(&[text.as_bytes()]), purpose);
        self.0.lock().plans.insert(key, (plan.clone(), 0));
        Ok(plan)
    }

    /// A plan that a task has already started with.
    fn accepted(&self, text: &Json, limits: &Limits) -> Result<Arc<Plan>, Error> {
        let text = text.as_str().unwrap_or_default();
        self.get(text, Purpose::Load).map_or_else(|| self.compile(text, limits, Purpose::Load), Ok)
    }

    pub fn program(&self, submission: &Submission, limits: &Limits) -> Result<Program, Error> {
        let texts = submission.library.as_ref().map(Payload::json);
        let library = texts
            .iter()
            .filter_map(Json::as_map)
            .flatten()
            .map(|(name, text)| Ok((name.into(), self.accepted(text, limits)?)));
        Ok(Program {
            plan: self.accepted(&submission.plan.json(), limits)?,
            library: library.collect::<Result<_, Error>>()?,
        })
    }
}

impl Engine {
    /// The plan, and its version if it is a stored one.
    pub async fn resolve(&self, source: PlanSource) -> Result<(Arc<Plan>, i64), Error> {
        let name = match source {
            PlanSource::Text(text) => return Ok((self.compiled(text).await?, 0)),
            PlanSource::Stored(name) => name,
        };
        let epoch = self.plans.0.lock().epoch;
        if let Some(newest) = self.plans.0.lock().newest.get(&name) {
            return Ok(newest.clone());
        }
        let row = self.stored_plan(&name, None).await?;
        let newest = (self.compiled(row.text).await?, row.version);
        let mut cached = self.plans.0.lock();
        if cached.epoch == epoch && !self.feed.is_shared() {
            cached.newest.insert(name, newest.clone());
        }
        Ok(newest)
    }

    async fn compiled(&self, text: String) -> Result<Arc<Plan>, Error> {
        if let Some(plan) = self.plans.get(&text, Purpose::Admit) {
            return Ok(plan);
        }
        let engine = self.clone();
        offload(HEAVY, move || engine.plans.compile(&text, &engine.limits, Purpose::Admit)).await
    }

    /// The plans that a task began with.
    pub async fn program_of_task(&self, row: &TaskRow) -> Result<Program, Error> {
        let (engine, mut submission) = (self.clone(), row.summary.submission.clone());
        let texts = submission.library.iter_mut().chain([&mut submission.plan]);
        self.store.fetch(texts.map(|text| (&row.id, text)).collect()).await?;
        if submission.library.iter().chain([&submission.plan]).any(|text| text.body.is_none()) {
            return Err(Code::Unavailable.error(format!("task {} is being erased; try again", row.id)));
        }
        offload(HEAVY, move || engine.plans.program(&submission, &engine.limits)).await
    }

    /// As `resolve`, with the newest version of every stored plan that it reaches.
    pub(super) async fn program_of(&self, source: PlanSource) -> Result<(Program, i64), Error> {
        let (plan, version) = self.resolve(source).await?;
        let mut library: BTreeMap<Name, Arc<Plan>> = BTreeMap::new();
        let mut level = plan.uses.clone();
        for depth in 1.. {
            let Some(first) = level.first() else { break };
            if depth > self.limits.plan_depth {
                let found = format_args!("stored plans such as {first:?} run each other in a cycle, or {depth} deep");
                return Err(Limits::exceeded(found, "plan_depth", self.limits.plan_depth));
            }
            let mut next = BTreeSet::new();
            for name in level {
                if !library.contains_key(&name) {
                    library.insert(name.clone(), self.resolve(PlanSource::Stored(name.clone())).await?.0);
                }
                next.extend(library[&name].uses.iter().cloned());
            }
            level = next;
        }
        let program = Program { plan, library };
        self.limits.check_payload_size(
            "the text of its stored plans",
            program.library.values().map(|plan| plan.text.size()).sum(),
        )?;
        self.check_new_agents(program.plans().flat_map(|plan| plan.header.agents.keys()).collect()).await?;
        Ok((program, version))
    }

    /// A plan's own agent must not pass for another, whose budget, tools and rights go by its name.
    pub async fn check_new_agents(&self, names: Vec<&Name>) -> Result<(), Error> {
        let workers = if names.is_empty() { Vec::new() } else { self.store.workers().await? };
        let taken = workers.iter().flat_map(|worker| &worker.agents).find(|agent| names.contains(&&agent.name));
        taken.map_or(Ok(()), |agent| {
            let message = format!(
                "a plan cannot define the agent {:?}, as a worker or the server's config already does; rename it",
                agent.name
            );
            Err(Code::InvalidPlan.error(message))
        })
    }

    pub async fn stored_plan(
        &self,
        name: &Name,
        version: Option<i64>,
    ) -> Result<ripieno_machine::rows::PlanRow, Error> {
        if let Some(row) = self.store.plan(name, version).await? {
            return Ok(row);
        }
        let plans = self.store.list_plans("", 1000).await?;
        Err(Code::NotFound.error(match (nearest(name, plans.iter().map(|plan| plan.name.as_str())), version) {
            (Some(near), Some(version)) if near == name => format!("plan {name:?} has no version {version}"),
            (Some(near), _) => format!("no plan is stored under the name {name:?}; did you mean {near:?}?"),
            (None, _) => format!("no plan is stored under the name {name:?}"),
        }))
    }
}
