//! Compiled plans, kept by their text so that a plan that runs often is read once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use quick_cache::{Weighter, unsync::Cache};
use ripieno_core::{Code, Digest, Error, Json, Limits, Name, Payload, nearest};
use ripieno_machine::{
    plans::{Draw, PlanRow, PlanVersions, Share, Trials},
    rows::TaskRow,
    task::Submission,
};
use ripieno_plan::{Plan, Program, Purpose};

use super::{Engine, HEAVY, offload};

/// Of text, in each of the two caches.
const CAPACITY_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub enum PlanSource {
    Text(String),
    /// Its current version, or the one on trial.
    Stored(Name),
    Version(Name, i64),
}

#[derive(Clone)]
pub struct Versioned {
    pub plan: Arc<Plan>,
    /// Zero unless it is a stored one.
    pub version: i64,
}

/// The versions of a stored plan that take new tasks.
#[derive(Clone)]
pub struct InUse {
    pub current: Versioned,
    pub trial: Option<(Versioned, Share)>,
}

impl InUse {
    pub fn all(&self) -> impl Iterator<Item = &Versioned> {
        [&self.current].into_iter().chain(self.trial.iter().map(|(trial, _)| trial))
    }
}

/// What a new task is to run.
pub(super) struct Chosen {
    pub program: Program,
    /// Of its own plan.
    pub version: i64,
    /// Those that it takes part in.
    pub trials: Trials,
    /// Whether any of its plans has a trial, so that another draw may choose otherwise.
    pub met_trial: bool,
}

/// Chooses one task's version of each stored plan.
struct Chooser<'a> {
    draw: &'a Draw,
    trials: Trials,
    met_trial: bool,
}

impl Chooser<'_> {
    fn choose(&mut self, InUse { current, trial }: InUse) -> Versioned {
        self.met_trial |= trial.is_some();
        match trial.filter(|(trial, share)| self.draw.takes_part(&trial.plan.name, trial.version, *share)) {
            Some((trial, _)) => {
                self.trials.insert(trial.plan.name.clone(), trial.version);
                trial
            }
            None => current,
        }
    }
}

#[derive(Clone)]
struct ByText;

fn weight(plan: &Plan) -> u64 {
    plan.text.size() as u64 + 1024
}

impl<K> Weighter<K, Arc<Plan>> for ByText {
    fn weight(&self, _: &K, plan: &Arc<Plan>) -> u64 {
        weight(plan)
    }
}

impl<K> Weighter<K, InUse> for ByText {
    fn weight(&self, _: &K, in_use: &InUse) -> u64 {
        in_use.all().map(|each| weight(&each.plan)).sum()
    }
}

pub struct PlanCache(Mutex<Cached>);

struct Cached {
    /// By text, and by why it was compiled. One that was admitted can also be loaded.
    plans: Cache<(Digest, Purpose), Arc<Plan>, ByText>,
    /// Only a node that has the store to itself can know these.
    in_use: Cache<Name, InUse, ByText>,
    /// Rises whenever `in_use` may have gone stale, so that a read from before then is not kept.
    epoch: u64,
}

impl Default for PlanCache {
    fn default() -> Self {
        Self(Mutex::new(Cached {
            plans: Cache::with_weighter(CAPACITY_BYTES, ByText),
            in_use: Cache::with_weighter(CAPACITY_BYTES, ByText),
            epoch: 0,
        }))
    }
}

impl PlanCache {
    /// For the writer, before it tells anyone that a plan is stored.
    pub fn forget_in_use(&self) {
        let mut cached = self.0.lock();
        cached.epoch += 1;
        cached.in_use.clear();
    }

    fn get(&self, text: &str, purpose: Purpose) -> Option<Arc<Plan>> {
        let (digest, cached) = (Digest::of(&[text.as_bytes()]), self.0.lock());
        let found = cached.plans.get(&(digest, Purpose::Admit)).or_else(|| cached.plans.get(&(digest, purpose)));
        found.cloned()
    }

    fn compile(&self, text: &str, limits: &Limits, purpose: Purpose) -> Result<Arc<Plan>, Error> {
        let plan = Arc::new(
            ripieno_plan::compile_for(purpose, text, limits, None).map_err(|problems| problems.into_error(text))?,
        );
        plan.text.hash();
        let key = (Digest::of(&[text.as_bytes()]), purpose);
        self.0.lock().plans.insert(key, plan.clone());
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
    pub async fn in_use(&self, name: &Name) -> Result<InUse, Error> {
        let epoch = self.plans.0.lock().epoch;
        if let Some(in_use) = self.plans.0.lock().in_use.get(name) {
            return Ok(in_use.clone());
        }
        let versions = self.plan_versions(name).await?;
        let trial = match versions.trial() {
            Some((row, share)) => Some((self.versioned(row.clone()).await?, share)),
            None => None,
        };
        let in_use = InUse { current: self.versioned(versions.current).await?, trial };
        let mut cached = self.plans.0.lock();
        if cached.epoch == epoch && !self.feed.is_shared() {
            cached.in_use.insert(name.clone(), in_use.clone());
        }
        Ok(in_use)
    }

    pub async fn versioned(&self, row: PlanRow) -> Result<Versioned, Error> {
        Ok(Versioned { plan: self.compiled(row.text).await?, version: row.version })
    }

    pub async fn compiled(&self, text: String) -> Result<Arc<Plan>, Error> {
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

    /// The plan with every stored plan that it reaches, outside any trial.
    pub(super) async fn program_of(&self, source: PlanSource) -> Result<Chosen, Error> {
        self.draw_program(source, &Draw::Fixed(Trials::new())).await
    }

    pub(super) async fn draw_program(&self, source: PlanSource, draw: &Draw) -> Result<Chosen, Error> {
        let mut chooser = Chooser { draw, trials: Trials::new(), met_trial: false };
        let Versioned { plan, version } = match source {
            PlanSource::Text(text) => Versioned { plan: self.compiled(text).await?, version: 0 },
            PlanSource::Stored(name) => chooser.choose(self.in_use(&name).await?),
            PlanSource::Version(name, version) => self.versioned(self.plan_version(&name, version).await?).await?,
        };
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
                    library.insert(name.clone(), chooser.choose(self.in_use(&name).await?).plan);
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
        Ok(Chosen { program, version, trials: chooser.trials, met_trial: chooser.met_trial })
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

    pub async fn plan_versions(&self, name: &Name) -> Result<PlanVersions, Error> {
        if let Some(versions) = self.store.plan_versions(name).await? {
            return Ok(versions);
        }
        let plans = self.store.list_plans("", 1000).await?;
        Err(Code::NotFound.error(match nearest(name, plans.iter().map(|plan| plan.current.name.as_str())) {
            Some(near) => format!("no plan is stored under the name {name:?}; did you mean {near:?}?"),
            None => format!("no plan is stored under the name {name:?}"),
        }))
    }

    pub async fn plan_version(&self, name: &Name, version: i64) -> Result<PlanRow, Error> {
        if let Some(row) = self.store.plan(name, version).await? {
            return Ok(row);
        }
        self.plan_versions(name).await?;
        Err(Code::NotFound.error(format!("plan {name:?} has no version {version}")))
    }
}
