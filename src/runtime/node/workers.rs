//! The workers whose streams are on this node: their slots, their attempts, and what each is to be told.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    mem,
    time::Duration,
};

use ripieno_core::{AttemptId, FrameId, LeaseOwner, Name, TaskId, Time};
use ripieno_machine::{
    rows::AgentRow,
    task::{AgentDefaults, Assignment, AttemptRef, Task, split_line},
};
use tokio::sync::mpsc;

use crate::runtime::{
    command::Session,
    link::{Delivery, Grant},
};

#[derive(Default)]
pub struct Workers {
    workers: HashMap<LeaseOwner, Worker>,
    /// For each agent, the workers that have a free slot, in the order of their turns.
    free: HashMap<Name, VecDeque<LeaseOwner>>,
    running: HashMap<TaskId, HashMap<FrameId, Running>>,
    /// Workers without a stream, by when they lose their attempts.
    away: BTreeSet<(Time, LeaseOwner)>,
    /// Those that have something to be told.
    addressed: HashSet<LeaseOwner>,
}

struct Worker {
    serial: u64,
    outbox: mpsc::UnboundedSender<Delivery>,
    agents: HashMap<Name, Slots>,
    /// False once it drains or goes away.
    takes_work: bool,
    next: Delivery,
}

struct Slots {
    defaults: AgentDefaults,
    input_schema_id: Name,
    /// Below zero if it came back with more attempts than slots.
    free: i64,
}

struct Running {
    number: u32,
    lease_owner: LeaseOwner,
    line: Name,
    /// It waits on a child, and has given its slot back.
    is_blocked: bool,
}

impl Workers {
    /// Replaces any earlier stream of the worker, and forgets its attempts, which the caller grants again.
    pub fn join(&mut self, session: &Session, agents: &[AgentRow], outbox: mpsc::UnboundedSender<Delivery>) {
        self.remove(&session.lease_owner);
        let slots = |agent: &AgentRow| {
            let defaults = AgentDefaults {
                version: agent.version.clone(),
                timeout: agent.timeout_ms.map(Duration::from_millis),
                retries: agent.retries,
                delegates: agent.delegates.clone(),
                roster: None,
            };
            self.free.entry(agent.name.clone()).or_default().push_back(session.lease_owner.clone());
            (agent.name.clone(), Slots { defaults, input_schema_id: agent.input_schema_id(), free: agent.slots.into() })
        };
        let worker = Worker {
            serial: session.serial,
            outbox,
            agents: agents.iter().map(slots).collect(),
            takes_work: true,
            next: Delivery::default(),
        };
        self.workers.insert(session.lease_owner.clone(), worker);
        self.addressed.insert(session.lease_owner.clone());
    }

    fn remove(&mut self, lease_owner: &LeaseOwner) {
        self.withdraw(lease_owner);
        if self.workers.remove(lease_owner).is_some() {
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

    fn is_current(&self, session: &Session) -> bool {
        self.workers.get(&session.lease_owner).is_some_and(|worker| worker.serial == session.serial)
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
        self.away.first().map(|(time, _)| *time)
    }

    pub fn take_expired(&mut self, now: Time) -> HashSet<LeaseOwner> {
        let expired: HashSet<LeaseOwner> =
            self.away.iter().take_while(|(time, _)| *time <= now).map(|(_, lease_owner)| lease_owner.clone()).collect();
        expired.iter().for_each(|lease_owner| self.remove(lease_owner));
        expired
    }

    pub fn knows(&self, lease_owner: &LeaseOwner) -> bool {
        self.workers.contains_key(lease_owner)
    }

    pub fn serves(&self, lease_owner: &LeaseOwner, agent: &Name) -> bool {
        self.workers.get(lease_owner).is_some_and(|worker| worker.agents.contains_key(agent))
    }

    pub fn runs(&self, task: &TaskId) -> bool {
        self.running.contains_key(task)
    }

    pub fn available(&self) -> impl Iterator<Item = &Name> {
        self.free.keys()
    }

    /// The workers that serve a line and have a free slot, in the order of their turns.
    fn free_in<'a>(&'a self, line: &'a str) -> impl Iterator<Item = (&'a LeaseOwner, &'a Slots)> {
        let (agent, schema) = split_line(line);
        let lease_owners = self.free.get(agent).into_iter().flatten();
        lease_owners
            .filter_map(move |lease_owner| Some((lease_owner, self.workers.get(lease_owner)?.agents.get(agent)?)))
            .filter(move |(_, slots)| schema.is_none_or(|schema| slots.input_schema_id == schema))
    }

    pub fn free_slots(&self, line: &Name, most: usize) -> usize {
        self.free_in(line).take(most).map(|(_, slots)| slots.free as usize).sum::<usize>().min(most)
    }

    pub fn next_free(&self, line: &Name) -> Option<(LeaseOwner, AgentDefaults)> {
        self.free_in(line).next().map(|(lease_owner, slots)| (lease_owner.clone(), slots.defaults.clone()))
    }

    /// Takes a slot for an attempt, and sends the worker to the back of the agent's turns.
    pub fn grant(&mut self, lease_owner: &LeaseOwner, task: &Task, attempt: AttemptRef, position: i64) {
        let frame = &task[attempt.frame];
        let Some(job) = &frame.job else { return };
        let running = Running {
            number: attempt.number,
            lease_owner: lease_owner.clone(),
            line: job.line.clone(),
            is_blocked: true,
        };
        self.running.entry(task.id.clone()).or_default().insert(attempt.frame, running);
        self.follow(task, attempt.frame);
        let id = AttemptId { task: task.id.clone(), frame: attempt.frame, number: attempt.number };
        let declared = task.declared(attempt.frame, &job.agent).and_then(|agent| agent.output_schema.clone());
        let grant = Grant {
            agent: job.agent.clone(),
            step: frame.step.clone(),
            owner: task.submission.owner.clone(),
            schemas: [task.output_schema(attempt), declared],
            position,
        };
        self.tell(lease_owner, |next| next.granted.push((id, grant)));
    }

    /// An attempt has no slot while it waits on a child, and takes one afterwards even if none is free.
    pub fn follow(&mut self, task: &Task, frame: FrameId) {
        let is_blocked = task[frame].is_blocked();
        let running = self.running.get_mut(&task.id).and_then(|attempts| attempts.get_mut(&frame));
        let Some(running) = running.filter(|running| running.is_blocked != is_blocked) else { return };
        running.is_blocked = is_blocked;
        let (lease_owner, line) = (running.lease_owner.clone(), running.line.clone());
        if is_blocked {
            self.change_slots(&lease_owner, &line, 1, |free| free == 1);
        } else {
            unlist(&mut self.free, &line, &lease_owner);
            self.change_slots(&lease_owner, &line, -1, |free| free > 0);
        }
    }

    pub fn follow_all(&mut self, task: &Task) {
        let frames: Vec<FrameId> = self.running.get(&task.id).into_iter().flat_map(HashMap::keys).copied().collect();
        frames.into_iter().for_each(|frame| self.follow(task, frame));
    }

    fn change_slots(&mut self, lease_owner: &LeaseOwner, agent: &Name, change: i64, should_list: impl Fn(i64) -> bool) {
        let Some(Worker { agents, takes_work, .. }) = self.workers.get_mut(lease_owner) else { return };
        let Some(slots) = agents.get_mut(agent) else { return };
        slots.free += change;
        if *takes_work && should_list(slots.free) {
            self.free.entry(agent.clone()).or_default().push_back(lease_owner.clone());
        }
    }

    pub fn send(&mut self, lease_owner: &LeaseOwner, assignment: Assignment) {
        self.tell(lease_owner, |next| next.frame.assignments.push(assignment));
    }

    pub fn tell(&mut self, lease_owner: &LeaseOwner, write: impl FnOnce(&mut Delivery)) {
        if let Some(worker) = self.workers.get_mut(lease_owner) {
            write(&mut worker.next);
            self.addressed.insert(lease_owner.clone());
        }
    }

    /// Frees the slot of whatever attempt a frame has here.
    fn release(&mut self, task: &TaskId, frame: FrameId) -> Option<Running> {
        let attempts = self.running.get_mut(task)?;
        let running = attempts.remove(&frame)?;
        if attempts.is_empty() {
            self.running.remove(task);
        }
        if !running.is_blocked {
            self.change_slots(&running.lease_owner, &running.line, 1, |free| free == 1);
        }
        Some(running)
    }

    /// The worker has sent its result, so it need not be told to stop.
    pub fn finish(&mut self, lease_owner: &LeaseOwner, id: &AttemptId) {
        let running = self.running.get(&id.task).and_then(|attempts| attempts.get(&id.frame));
        if running.is_some_and(|running| running.number == id.number && running.lease_owner == *lease_owner) {
            self.release(&id.task, id.frame);
        }
    }

    pub fn revoke(&mut self, task: &TaskId, frame: FrameId, reason: &str) {
        if let Some(Running { number, lease_owner, .. }) = self.release(task, frame) {
            self.tell(&lease_owner, |next| {
                next.frame.cancellations.push((AttemptId { task: task.clone(), frame, number }, reason.into()))
            });
        }
    }

    /// Revokes those of a task's attempts that are no longer their workers'.
    pub fn reconcile(&mut self, task: &TaskId, still_holds: impl Fn(AttemptRef, &LeaseOwner) -> bool) {
        let attempts = self.running.get(task).into_iter().flatten();
        let gone = attempts.filter(|&(&frame, running)| {
            !still_holds(AttemptRef { frame, number: running.number }, &running.lease_owner)
        });
        for frame in gone.map(|(&frame, _)| frame).collect::<Vec<_>>() {
            self.revoke(task, frame, "the attempt has ended");
        }
    }

    pub fn deliver(&mut self) {
        for lease_owner in self.addressed.drain() {
            if let Some(worker) = self.workers.get_mut(&lease_owner) {
                // If the stream is gone, the worker's next hello or the end of its lease puts that right.
                _ = worker.outbox.send(mem::take(&mut worker.next));
            }
        }
    }
}

fn unlist(free: &mut HashMap<Name, VecDeque<LeaseOwner>>, agent: &Name, lease_owner: &LeaseOwner) {
    let Some(turns) = free.get_mut(agent) else { return };
    turns.iter().position(|listed| listed == lease_owner).map(|place| turns.remove(place));
    if turns.is_empty() {
        free.remove(agent);
    }
}
