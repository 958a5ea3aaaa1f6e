//! What every active task needs, indexed by when and by agent. It is small, so tasks themselves can leave memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ripieno_core::{LeaseOwner, Name, Priority, TaskId, Time};
use ripieno_machine::task::{Needs, split_line};

#[derive(Default)]
pub struct Scheduler {
    tasks: HashMap<TaskId, Item>,
    wakes: BTreeSet<(Time, TaskId)>,
    lines: HashMap<Name, BTreeMap<Place, TaskId>>,
    /// Those of `lines` that only workers with one input schema serve.
    routed: BTreeSet<Name>,
    arrivals: u64,
}

/// A task goes to the back of a line each time it is served, so a large one takes turns with small ones.
type Place = (Time, u64);

#[derive(Default)]
struct Item {
    wake: Option<Time>,
    lease_owners: Vec<LeaseOwner>,
    places: BTreeMap<Name, (Priority, Place)>,
}

impl Scheduler {
    pub fn set(&mut self, id: &TaskId, needs: &Needs, now: Time) {
        let mut old = self.tasks.remove(id).unwrap_or_default();
        let wake = if needs.unfinished { Some(now) } else { needs.wake_at };
        if wake != old.wake {
            old.wake.map(|time| self.wakes.remove(&(time, id.clone())));
            self.wakes.extend(wake.map(|time| (time, id.clone())));
        }
        let mut places = BTreeMap::new();
        for want in &needs.wants {
            let line = want.line();
            let place = match old.places.remove(&line) {
                Some((priority, place)) if priority == want.priority => place,
                changed => {
                    changed.inspect(|(_, place)| self.leave(&line, place));
                    self.join(&line, id, want.priority, now)
                }
            };
            places.insert(line, (want.priority, place));
        }
        old.places.iter().for_each(|(agent, (_, place))| self.leave(agent, place));
        if !needs.is_empty() {
            self.tasks.insert(id.clone(), Item { wake, lease_owners: needs.lease_owners.clone(), places });
        }
    }

    fn join(&mut self, agent: &Name, id: &TaskId, priority: Priority, now: Time) -> Place {
        self.arrivals += 1;
        if split_line(agent).1.is_some() {
            self.routed.insert(agent.clone());
        }
        let place = (now + priority.handicap(), self.arrivals);
        self.lines.entry(agent.clone()).or_default().insert(place, id.clone());
        place
    }

    fn leave(&mut self, agent: &Name, place: &Place) {
        if self.lines.get_mut(agent).is_some_and(|line| line.remove(place).is_some() && line.is_empty()) {
            self.lines.remove(agent);
            self.routed.remove(agent);
        }
    }

    /// The task has had its turn with the agent. `wants` is the priority of its next job, if it has one.
    pub fn served(&mut self, agent: &Name, id: &TaskId, wants: Option<Priority>, now: Time) {
        let Some((_, place)) = self.tasks.get_mut(id).and_then(|item| item.places.remove(agent)) else { return };
        self.leave(agent, &place);
        let again = wants.map(|priority| (agent.clone(), (priority, self.join(agent, id, priority, now))));
        self.tasks.get_mut(id).into_iter().for_each(|item| item.places.extend(again.clone()));
    }

    /// The tasks that wait for an agent, the first to be served first.
    pub fn line(&self, agent: &Name) -> impl Iterator<Item = &TaskId> {
        self.lines.get(agent).into_iter().flat_map(BTreeMap::values)
    }

    pub fn routed_lines(&self) -> impl Iterator<Item = &Name> {
        self.routed.iter()
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.wakes.first().map(|(time, _)| *time)
    }

    /// The caller owes each a tick, which sets its next wake.
    pub fn take_due(&mut self, now: Time, most: usize) -> Vec<TaskId> {
        let mut due = Vec::new();
        while due.len() < most
            && self.next_wake().is_some_and(|time| time <= now)
            && let Some((_, id)) = self.wakes.pop_first()
        {
            self.tasks.get_mut(&id).into_iter().for_each(|item| item.wake = None);
            due.push(id);
        }
        due
    }

    pub fn held_by(&self, matches: impl Fn(&LeaseOwner) -> bool) -> Vec<(TaskId, LeaseOwner)> {
        let lease_owners =
            self.tasks.iter().flat_map(|(id, item)| item.lease_owners.iter().map(move |lease_owner| (id, lease_owner)));
        lease_owners
            .filter(|(_, lease_owner)| matches(lease_owner))
            .map(|(id, lease_owner)| (id.clone(), lease_owner.clone()))
            .collect()
    }
}
