//! Giving free slots to queued jobs. It shares a commit with the results that freed the one and readied the other, so
//! a hand-off costs one sync.

use ripieno_core::{LeaseOwner, Name, TaskId};

use super::{Blocked, Command, Node, sessions::describe_agents};
use crate::task::{self, AgentDefaults, Queue, SERVER};

const MAX_LOADS_PER_QUEUE: usize = 256;

struct Match {
    queue: Queue,
    task: TaskId,
    lease_owner: LeaseOwner,
    defaults: AgentDefaults,
}

impl Node {
    /// The task whose turn it is with this agent, among the queues that a worker here can serve.
    fn next_match(&self, agent: &Name) -> Option<Match> {
        let candidates = self.scheduler.queues_of(agent).filter_map(|queue| {
            let offer = self.workers.offers(queue).next()?;
            let (turn, task) = self.scheduler.first(queue, |task| self.workers.is_within_share(task, queue, &offer))?;
            Some((turn, queue, task, offer))
        });
        let (_, queue, task, offer) = candidates.min_by_key(|(turn, ..)| *turn)?;
        let (lease_owner, defaults) = (offer.lease_owner.clone(), offer.defaults.clone());
        Some(Match { queue: queue.clone(), task: task.clone(), lease_owner, defaults })
    }

    pub(super) fn can_dispatch(&self) -> bool {
        self.workers.available().any(|agent| self.next_match(agent).is_some())
    }

    pub(super) fn dispatch(&mut self) {
        for loaded in self.transaction.touched().filter_map(|id| self.tasks.get(id)) {
            self.scheduler.set(&loaded.task.id, &loaded.task.needs(), self.transaction.now.steady());
        }
        _ = self.release_stranded_jobs();
        let has_jobs = |agent: &&Name| self.scheduler.queues_of(agent).next().is_some();
        let mut agents: Vec<Name> = self.workers.available().filter(has_jobs).cloned().collect();
        while self.transaction.has_room_to_dispatch() && !agents.is_empty() {
            agents.retain(|agent| self.serve(agent));
        }
    }

    /// Gives away one slot of the agent. False if it has to stop for now.
    fn serve(&mut self, agent: &Name) -> bool {
        let Some(Match { queue, task: id, lease_owner, mut defaults }) = self.next_match(agent) else { return false };
        match self.load(&id, false) {
            Ok(true) => {}
            Ok(false) => return true,
            Err(Blocked::Task) => {
                self.scheduler.suspend(&id);
                return true;
            }
            Err(Blocked::Read) => {
                self.load_upcoming(&queue);
                return false;
            }
        }
        if self.tasks.get(&id).is_some_and(|loaded| loaded.task.wants_agent_list(&queue)) {
            let Ok(registered) = self.tables.registered(&self.transaction.batch) else { return false };
            defaults.roster = Some(describe_agents(&registered));
        }
        _ = self.decide_here(&id, task::Command::Assign { queue: queue.clone(), lease_owner, defaults }, &SERVER);
        let still = self.tasks.get(&id).and_then(|loaded| loaded.task.want(&queue));
        self.scheduler.served(&id, &queue, still, self.transaction.now.steady());
        true
    }

    /// So that the tasks which are about to be served share their queries.
    fn load_upcoming(&mut self, queue: &Queue) {
        let free: usize = self.workers.offers(queue).take(MAX_LOADS_PER_QUEUE).map(|offer| offer.free).sum();
        for id in self.scheduler.upcoming(queue, free.min(MAX_LOADS_PER_QUEUE)) {
            _ = self.tasks.load(id, false, &mut self.tables);
        }
    }

    /// Jobs that wait for a schema or a version whose last worker has gone go back to their agent's common queue.
    fn release_stranded_jobs(&mut self) -> Result<(), Blocked> {
        let is_routed = |queue: &&Queue| queue.schema.is_some() || queue.version.is_some();
        let mut routed: Vec<Queue> = self.scheduler.queues().filter(is_routed).cloned().collect();
        if routed.is_empty() {
            return Ok(());
        }
        let registered = self.tables.registered(&self.transaction.batch)?;
        routed.retain(|queue| {
            let mut workers = registered.iter().map(|it| it.agent).filter(|it| it.name == queue.agent).peekable();
            match &queue.version {
                // While the agent has no worker at all, the next to come may well be of that version.
                Some(version) => workers.peek().is_some() && workers.all(|agent| agent.version != *version),
                None => workers.all(|agent| Some(agent.input_schema_id()) != queue.schema),
            }
        });
        for queue in routed {
            for id in self.scheduler.upcoming(&queue, MAX_LOADS_PER_QUEUE).cloned().collect::<Vec<_>>() {
                self.scheduler.served(&id, &queue, None, self.transaction.now.steady());
                self.mailboxes.post(id, Command::Unroute(queue.clone()));
            }
        }
        Ok(())
    }
}
