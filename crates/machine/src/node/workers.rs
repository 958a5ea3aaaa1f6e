//! The workers whose streams are on this node: their slots, their attempts, and what each is to be told.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    time::Duration,
};

use foldhash::HashMap;
use ripieno_core::{AttemptId, FrameId, Json, LeaseOwner, Name, TaskId, Time};

use super::{Action, Connect, Delivery, Grant, Session, SuspensionOffer, idle::IdleAttempts};
use crate::task::{AgentDefaults, AttemptRef, CodeTool, LARGE_INPUT_BYTES, Queue, SERVER, Task};

/// An attempt that waits for a child gives its slot back, but still costs memory and a stream. With this many for one
/// agent, a worker gets only the jobs that attempts have asked for.
const MAX_BLOCKED: usize = 1024;
/// A worker gets no further large input while this much is on its way to it.
const MAX_BYTES_IN_TRANSIT: usize = 8 << 20;
/// The server's own agents keep their inputs in its memory for as long as they run.
const MAX_BUILTIN_BYTES: usize = 24 << 20;

pub struct Workers {
    workers: HashMap<LeaseOwner, Worker>,
    /// For each agent, the workers that have a free slot, in the order of their turns.
    free: BTreeMap<Name, VecDeque<LeaseOwner>>,
    running: HashMap<TaskId, BTreeMap<FrameId, Running>>,
    /// Workers without a stream, by the steady time at which they lose their attempts.
    away: BTreeSet<(Time, LeaseOwner)>,
    /// Those that have something to be told.
    addressed: BTreeSet<LeaseOwner>,
    closed: Vec<u64>,
    idle: IdleAttempts,
}

struct Worker {
    serial: u64,
    agents: HashMap<Name, Slots>,
    /// False once it drains or goes away.
    takes_work: bool,
    /// Until this is over, it is told nothing and gets no work.
    reclaiming: Option<Reclaiming>,
    /// Of the large inputs that count against it, and of those whose attempts wait for a child.
    bytes: usize,
    blocked_bytes: usize,
    next: Delivery,
}

struct Reclaiming {
    tasks_left: usize,
    /// What the worker says it has, and the log has not yet confirmed.
    claimed: BTreeSet<AttemptId>,
}

struct Slots {
    defaults: AgentDefaults,
    input_schema_id: Name,
    total: usize,
    /// Below zero if attempts came back from their children, or the worker with more attempts than slots.
    free: i64,
    blocked: usize,
}

struct Running {
    id: AttemptId,
    lease_owner: LeaseOwner,
    agent: Name,
    /// It waits on a child, and has given its slot back.
    is_blocked: bool,
    bytes: usize,
}

/// A worker that can take a job of a queue now.
pub struct Offer<'a> {
    pub lease_owner: &'a LeaseOwner,
    pub defaults: &'a AgentDefaults,
    pub free: usize,
    /// No task that runs this many attempts here gets another.
    share: usize,
}

impl Workers {
    pub fn new(suspend_after: Duration) -> Self {
        let (workers, free, running, away, addressed, closed) = Default::default();
        Self { workers, free, running, away, addressed, closed, idle: IdleAttempts::new(suspend_after) }
    }

    /// Replaces any earlier stream of the worker, and forgets its attempts, which each of `tasks` is to grant again.
    pub fn join(&mut self, session: &Session, connect: &Connect, tasks: usize) {
        self.remove(&session.lease_owner);
        let mut agents = HashMap::default();
        for agent in &connect.agents {
            let defaults = AgentDefaults {
                version: agent.version.clone(),
                timeout: agent.timeout_ms.map(Duration::from_millis),
                retries: agent.retries,
                delegates: agent.delegates.clone(),
                tool: agent.is_tool.then(|| CodeTool {
                    confirm: agent.confirm,
                    schema: agent.confirm.then(|| Json::parse(agent.input_schema.clone()).ok()).flatten(),
                }),
                roster: None,
            };
            let (total, free) = (agent.slots as usize, agent.slots.into());
            agents.insert(
                agent.name.clone(),
                Slots { defaults, input_schema_id: agent.input_schema_id(), total, free, blocked: 0 },
            );
            self.free.entry(agent.name.clone()).or_default().push_back(session.lease_owner.clone());
        }
        let reclaiming =
            Some(Reclaiming { tasks_left: tasks + 1, claimed: connect.attempts.iter().cloned().collect() });
        let (serial, next) = (session.serial, Delivery::default());
        let worker = Worker { serial, agents, takes_work: true, reclaiming, bytes: 0, blocked_bytes: 0, next };
        self.workers.insert(session.lease_owner.clone(), worker);
        self.reclaimed(session);
    }

    fn current(&mut self, session: &Session) -> Option<&mut Worker> {
        self.workers.get_mut(&session.lease_owner).filter(|worker| worker.serial == session.serial)
    }

    pub fn is_current(&self, session: &Session) -> bool {
        self.workers.get(&session.lease_owner).is_some_and(|worker| worker.serial == session.serial)
    }

    /// Whether the worker came back with this attempt, and still serves its agent.
    pub fn confirm_claim(&mut self, session: &Session, id: &AttemptId, agent: &Name) -> bool {
        let Some(Worker { agents, reclaiming: Some(reclaiming), .. }) = self.current(session) else { return false };
        agents.contains_key(agent) && reclaiming.claimed.remove(id)
    }

    /// One more of its tasks has been gone through. After the last, what it still claims is cancelled.
    pub fn reclaimed(&mut self, session: &Session) {
        let Some(worker) = self.current(session) else { return };
        let is_last = |reclaiming: &mut Reclaiming| {
            reclaiming.tasks_left -= 1;
            reclaiming.tasks_left == 0
        };
        if let Some(Reclaiming { claimed, .. }) = worker.reclaiming.take_if(is_last) {
            let ended = claimed.into_iter().map(|id| (id, "the attempt has ended".to_owned()));
            self.tell(&session.lease_owner, |next| next.frame.cancellations.extend(ended));
        }
    }

    fn remove(&mut self, lease_owner: &LeaseOwner) {
        self.withdraw(lease_owner);
        if let Some(worker) = self.workers.remove(lease_owner) {
            self.closed.push(worker.serial);
            self.away.retain(|(_, away)| away != lease_owner);
            self.running.retain(|_, attempts| {
                attempts.retain(|_, running| running.lease_owner != *lease_owner);
                !attempts.is_empty()
            });
        }
    }

    fn withdraw(&mut self, lease_owner: &LeaseOwner) {
        let Some(worker) = self.workers.get_mut(lease_owner) else { return };
        worker.takes_work = false;
        worker.agents.keys().for_each(|agent| unlist(&mut self.free, agent, lease_owner));
    }

    pub fn drain(&mut self, session: &Session) {
        if self.is_current(session) {
            self.withdraw(&session.lease_owner);
            self.tell(&session.lease_owner, |next| next.frame.drained = true);
        }
    }

    /// False if the worker is already back on a newer stream.
    pub fn leave(&mut self, session: &Session, until: Time) -> bool {
        let is_current = self.is_current(session);
        if is_current {
            self.withdraw(&session.lease_owner);
            self.away.insert((until, session.lease_owner.clone()));
        }
        is_current
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.away.first().map(|(time, _)| *time).into_iter().chain(self.idle.next_due()).min()
    }

    pub fn offer_suspensions(&mut self, now: Time) {
        for ((task, frame), idle) in self.idle.take_due(now) {
            match self.find(&task, frame).map(|running| (running.lease_owner.clone(), running.id.clone())) {
                Some((owner, attempt)) => {
                    self.tell(&owner, |next| next.frame.offers.push(SuspensionOffer { attempt, idle }))
                }
                None => self.idle.set(&task, frame, None, 0),
            }
        }
    }

    pub fn take_expired(&mut self, now: Time) -> Vec<LeaseOwner> {
        let due = self.away.iter().take_while(|(time, _)| *time <= now);
        let expired: Vec<LeaseOwner> = due.map(|(_, lease_owner)| lease_owner.clone()).collect();
        expired.iter().for_each(|lease_owner| self.remove(lease_owner));
        expired
    }

    pub fn knows(&self, lease_owner: &LeaseOwner) -> bool {
        self.workers.contains_key(lease_owner)
    }

    pub fn runs(&self, task: &TaskId) -> bool {
        self.running.contains_key(task)
    }

    /// The agents that have a free slot.
    pub fn available(&self) -> impl Iterator<Item = &Name> {
        self.free.keys()
    }

    /// In the order of their turns.
    pub fn offers<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = Offer<'a>> {
        self.free.get(&queue.agent).into_iter().flatten().filter_map(move |lease_owner| {
            let worker = self.workers.get(lease_owner).filter(|worker| worker.reclaiming.is_none())?;
            let (slots, is_builtin) = (worker.agents.get(&queue.agent)?, lease_owner.key == SERVER);
            // Callers must not keep out the jobs that they wait for.
            let bytes = worker.bytes - if queue.nested { worker.blocked_bytes } else { 0 };
            let fits = queue.schema.as_ref().is_none_or(|schema| *schema == slots.input_schema_id)
                && queue.version.as_ref().is_none_or(|version| *version == slots.defaults.version)
                && (queue.nested || slots.blocked < MAX_BLOCKED)
                && (!queue.large || bytes < if is_builtin { MAX_BUILTIN_BYTES } else { MAX_BYTES_IN_TRANSIT });
            let share = if is_builtin && !queue.nested { slots.total - slots.total / 8 } else { usize::MAX };
            fits.then_some(Offer { lease_owner, defaults: &slots.defaults, free: slots.free as usize, share })
        })
    }

    /// The server's agents run for long and have many slots, so some of those are kept for tasks that come later.
    pub fn is_within_share(&self, task: &TaskId, queue: &Queue, offer: &Offer) -> bool {
        let Some(attempts) = self.running.get(task).filter(|attempts| attempts.len() >= offer.share) else {
            return true;
        };
        attempts.values().filter(|running| running.agent == queue.agent && !running.is_blocked).count() < offer.share
    }

    /// Takes a slot for an attempt, and sends the worker to the back of the agent's turns. `is_sent` if the worker has
    /// its input already.
    pub fn grant(&mut self, lease_owner: &LeaseOwner, task: &Task, attempt: AttemptRef, position: i64, is_sent: bool) {
        let frame = &task[attempt.frame];
        let (Some(job), id) = (&frame.job, task.attempt_id(attempt)) else { return };
        let counts = frame.input_size() >= LARGE_INPUT_BYTES && (!is_sent || lease_owner.key == SERVER);
        let running = Running {
            id: id.clone(),
            lease_owner: lease_owner.clone(),
            agent: job.line.clone(),
            is_blocked: frame.is_blocked(),
            bytes: if counts { frame.input_size() } else { 0 },
        };
        self.release(&task.id, attempt.frame);
        self.count(&running, 1);
        self.running.entry(task.id.clone()).or_default().insert(attempt.frame, running);
        let grant = Grant {
            agent: job.agent.clone(),
            step: frame.step.clone(),
            owner: task.submission.owner.clone(),
            step_schema: task.output_schema(attempt),
            declared_schema: task.declared(attempt.frame, &job.agent).and_then(|agent| agent.output_schema.clone()),
            position,
            log_bytes: 0,
            streamed_bytes: (!is_sent).then_some(0),
        };
        self.tell(lease_owner, |next| next.granted.push((id, grant)));
        if frame.is_blocked() {
            self.follow(task, attempt.frame);
        }
    }

    /// Adds an attempt to its worker's totals, or with a `sign` of -1 takes it away.
    fn count(&mut self, running: &Running, sign: isize) {
        let Some(worker) = self.workers.get_mut(&running.lease_owner) else { return };
        let Some(slots) = worker.agents.get_mut(&running.agent) else { return };
        worker.bytes = worker.bytes.saturating_add_signed(sign * running.bytes as isize);
        if running.is_blocked {
            worker.blocked_bytes = worker.blocked_bytes.saturating_add_signed(sign * running.bytes as isize);
            slots.blocked = slots.blocked.saturating_add_signed(sign);
            return;
        }
        slots.free -= sign as i64;
        if sign > 0 {
            unlist(&mut self.free, &running.agent, &running.lease_owner);
        }
        if worker.takes_work && if sign > 0 { slots.free > 0 } else { slots.free == 1 } {
            self.free.entry(running.agent.clone()).or_default().push_back(running.lease_owner.clone());
        }
    }

    fn change(&mut self, task: &TaskId, frame: FrameId, change: impl FnOnce(&mut Running)) {
        if let Some(mut running) = self.release(task, frame) {
            change(&mut running);
            self.count(&running, 1);
            self.running.entry(task.clone()).or_default().insert(frame, running);
        }
    }

    fn find(&self, task: &TaskId, frame: FrameId) -> Option<&Running> {
        self.running.get(task)?.get(&frame)
    }

    /// An attempt has no slot while it waits on a child, and takes one afterwards even if none is free.
    pub fn follow(&mut self, task: &Task, frame: FrameId) {
        let is_blocked = task[frame].is_blocked();
        if self.find(&task.id, frame).is_some_and(|running| running.is_blocked != is_blocked) {
            self.change(&task.id, frame, |running| running.is_blocked = is_blocked);
        }
        let running = self.find(&task.id, frame).filter(|_| is_blocked);
        let slots = running.and_then(|running| self.workers.get(&running.lease_owner)?.agents.get(&running.agent));
        let (idle, blocked) = slots.map_or((None, 0), |slots| (task.idleness(frame), slots.blocked));
        self.idle.set(&task.id, frame, idle, blocked);
    }

    pub fn sent(&mut self, session: &Session, id: &AttemptId) {
        if self.holds(&session.lease_owner, id) {
            self.change(&id.task, id.frame, |running| running.bytes = 0);
        }
    }

    fn holds(&self, lease_owner: &LeaseOwner, id: &AttemptId) -> bool {
        self.find(&id.task, id.frame).is_some_and(|running| running.id == *id && running.lease_owner == *lease_owner)
    }

    pub fn tell(&mut self, lease_owner: &LeaseOwner, write: impl FnOnce(&mut Delivery)) {
        if let Some(worker) = self.workers.get_mut(lease_owner) {
            write(&mut worker.next);
            if !self.addressed.contains(lease_owner) {
                self.addressed.insert(lease_owner.clone());
            }
        }
    }

    /// Frees the slot of whatever attempt a frame has here.
    fn release(&mut self, task: &TaskId, frame: FrameId) -> Option<Running> {
        let attempts = self.running.get_mut(task)?;
        let running = attempts.remove(&frame)?;
        if attempts.is_empty() {
            self.running.remove(task);
        }
        self.count(&running, -1);
        Some(running)
    }

    /// The worker has sent its result, so it need not be told to stop.
    pub fn finish(&mut self, lease_owner: &LeaseOwner, id: &AttemptId) {
        if self.holds(lease_owner, id) {
            self.release(&id.task, id.frame);
            self.idle.set(&id.task, id.frame, None, 0);
        }
    }

    pub fn revoke(&mut self, task: &TaskId, frame: FrameId, reason: &str) {
        if let Some(Running { id, lease_owner, .. }) = self.release(task, frame) {
            self.idle.set(task, frame, None, 0);
            self.tell(&lease_owner, |next| next.frame.cancellations.push((id, reason.into())));
        }
    }

    /// Brings a task's attempts here into line with its state, or without one revokes them all.
    pub fn reconcile(&mut self, id: &TaskId, task: Option<&Task>) {
        let still_runs = |task: &&Task, running: &Running| {
            task.attempt(&running.id).is_ok_and(|attempt| task.lease_owner(attempt) == Some(&running.lease_owner))
        };
        let attempts = self.running.get(id).into_iter().flatten();
        let attempts: Vec<_> =
            attempts.map(|(frame, running)| (*frame, task.filter(|task| still_runs(task, running)))).collect();
        for (frame, task) in attempts {
            match task {
                Some(task) => self.follow(task, frame),
                None => self.revoke(id, frame, "the attempt has ended"),
            }
        }
    }

    pub fn take_deliveries(&mut self) -> Vec<Action> {
        let mut actions: Vec<Action> = self.closed.drain(..).map(Action::Close).collect();
        for lease_owner in mem::take(&mut self.addressed) {
            if let Some(worker) = self.workers.get_mut(&lease_owner).filter(|worker| worker.reclaiming.is_none()) {
                actions.push(Action::Deliver(worker.serial, mem::take(&mut worker.next)));
            }
        }
        actions
    }
}

fn unlist(free: &mut BTreeMap<Name, VecDeque<LeaseOwner>>, agent: &Name, lease_owner: &LeaseOwner) {
    let Some(turns) = free.get_mut(agent) else { return };
    turns.iter().position(|listed| listed == lease_owner).map(|place| turns.remove(place));
    if turns.is_empty() {
        free.remove(agent);
    }
}
