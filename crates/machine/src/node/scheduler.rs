//! What every active task needs, indexed by time, by queue and by worker. It is small, so tasks can leave memory.
//!
//! The tasks that an agent has started on take turns. Those that it has not are one more member of that circle for
//! each priority, so a new task waits one turn at most, and a backlog is admitted only as fast as tasks finish.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ripieno_core::{LeaseOwner, Name, Priority, TaskId, Time};

use crate::task::{Needs, Queue, Want};

/// All times are steady.
#[derive(Default)]
pub struct Scheduler {
    tasks: HashMap<TaskId, Entry>,
    wakes: BTreeSet<(Time, TaskId)>,
    queues: BTreeMap<Name, BTreeMap<Queue, Waiting>>,
    leases: BTreeMap<LeaseOwner, BTreeSet<TaskId>>,
    turns: u64,
    pub held: super::queues::Held,
}

/// The lowest is served first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    /// Of arrival, plus the priority's handicap.
    time: Time,
    number: u64,
}

#[derive(Default)]
struct Entry {
    wake: Option<Time>,
    lease_owners: Vec<LeaseOwner>,
    wants: Vec<(Want, Turn)>,
}

#[derive(Default)]
struct Waiting {
    started: BTreeMap<Turn, TaskId>,
    /// By priority.
    fresh: [Fresh; 3],
    jobs: usize,
}

#[derive(Default)]
struct Fresh {
    tasks: BTreeMap<Turn, TaskId>,
    /// The first of them is served no sooner than this.
    next_admission: Turn,
}

impl Waiting {
    fn list(&mut self, want: &Want) -> &mut BTreeMap<Turn, TaskId> {
        if want.started { &mut self.started } else { &mut self.fresh[want.priority as usize].tasks }
    }
}

impl Scheduler {
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn set(&mut self, id: &TaskId, needs: &Needs, now: Time) {
        self.held.set(id, needs.place.as_ref());
        let mut old = self.tasks.remove(id).unwrap_or_default();
        let wake = match needs.wake_at.map(|time| time.shifted(-needs.skew)) {
            _ if needs.unfinished => Some(old.wake.map_or(now, |time| time.min(now))),
            wake => wake,
        };
        if wake != old.wake {
            old.wake.map(|time| self.wakes.remove(&(time, id.clone())));
            self.wakes.extend(wake.map(|time| (time, id.clone())));
        }
        if needs.lease_owners != old.lease_owners {
            for lease_owner in &old.lease_owners {
                if self.leases.get_mut(lease_owner).is_some_and(|tasks| tasks.remove(id) && tasks.is_empty()) {
                    self.leases.remove(lease_owner);
                }
            }
            for lease_owner in &needs.lease_owners {
                self.leases.entry(lease_owner.clone()).or_default().insert(id.clone());
            }
            old.lease_owners.clone_from(&needs.lease_owners);
        }
        let mut wants = Vec::with_capacity(needs.wants.len());
        for want in &needs.wants {
            let is_same = |(other, _): &(Want, Turn)| Want { count: other.count, ..want.clone() } == *other;
            let turn = match old.wants.iter().position(is_same).map(|place| old.wants.swap_remove(place)) {
                Some((before, turn)) => {
                    if before.count != want.count {
                        let waiting = self.waiting(want);
                        waiting.jobs = waiting.jobs + want.count - before.count;
                    }
                    turn
                }
                None => self.join(id, want, now),
            };
            wants.push((want.clone(), turn));
        }
        old.wants.iter().for_each(|(want, turn)| self.leave(want, turn));
        if !needs.is_empty() {
            self.tasks.insert(id.clone(), Entry { wake, lease_owners: old.lease_owners, wants });
        }
    }

    /// Takes a task out of its queues until the next `set`.
    pub fn suspend(&mut self, id: &TaskId) {
        let wants = self.tasks.get_mut(id).map(|entry| std::mem::take(&mut entry.wants));
        wants.iter().flatten().for_each(|(want, turn)| self.leave(want, turn));
    }

    fn waiting(&mut self, want: &Want) -> &mut Waiting {
        self.queues.entry(want.agent.clone()).or_default().entry(want.queue()).or_default()
    }

    fn next_turn(&mut self, priority: Priority, now: Time) -> Turn {
        self.turns += 1;
        Turn { time: now + priority.handicap(), number: self.turns }
    }

    fn join(&mut self, id: &TaskId, want: &Want, now: Time) -> Turn {
        let turn = self.next_turn(want.priority, now);
        let waiting = self.waiting(want);
        waiting.jobs += want.count;
        waiting.list(want).insert(turn, id.clone());
        turn
    }

    fn leave(&mut self, want: &Want, turn: &Turn) {
        let waiting = self.waiting(want);
        waiting.list(want).remove(turn);
        waiting.jobs -= want.count;
        if waiting.jobs == 0
            && let Some(queues) = self.queues.get_mut(&want.agent)
            && queues.remove(&want.queue()).is_some()
            && queues.is_empty()
        {
            self.queues.remove(&want.agent);
        }
    }

    /// The task has had its turn in a queue. It goes to the back, if it still has jobs there.
    pub fn served(&mut self, id: &TaskId, queue: &Queue, still: Option<Want>, now: Time) {
        let Some(entry) = self.tasks.get_mut(id) else { return };
        let Some(place) = entry.wants.iter().position(|(want, _)| want.queue() == *queue) else { return };
        let (want, turn) = entry.wants.swap_remove(place);
        // Before its own next turn, so that a new task and a large one alternate.
        let next_admission = self.next_turn(want.priority, now);
        if !want.started {
            self.waiting(&want).fresh[want.priority as usize].next_admission = next_admission;
        }
        let again = still.map(|want| (self.join(id, &want, now), want));
        self.leave(&want, &turn);
        if let Some((entry, (turn, want))) = self.tasks.get_mut(id).zip(again) {
            entry.wants.push((want, turn));
        }
    }

    pub fn queues_of(&self, agent: &Name) -> impl Iterator<Item = &Queue> {
        self.queues.get(agent).into_iter().flat_map(BTreeMap::keys)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.values().flat_map(BTreeMap::keys)
    }

    /// The task that is to be served next in a queue, among those that `admits`.
    pub fn first(&self, queue: &Queue, admits: impl Fn(&TaskId) -> bool) -> Option<(Turn, &TaskId)> {
        let waiting = self.queues.get(&queue.agent)?.get(queue)?;
        let fresh = waiting.fresh.iter().map(|fresh| (&fresh.tasks, fresh.next_admission));
        let lists = fresh.chain([(&waiting.started, Turn::default())]);
        let heads = lists.filter_map(|(tasks, earliest)| {
            tasks.iter().find(|(_, id)| admits(id)).map(|(turn, id)| (earliest.max(*turn), id))
        });
        heads.min()
    }

    /// Up to `most` from the front of each of a queue's lists, which include the next `most` to be served.
    pub fn upcoming(&self, queue: &Queue, most: usize) -> impl Iterator<Item = &TaskId> {
        let waiting = self.queues.get(&queue.agent).and_then(|queues| queues.get(queue));
        let lists = waiting.into_iter().flat_map(|it| it.fresh.iter().map(|fresh| &fresh.tasks).chain([&it.started]));
        lists.flat_map(move |tasks| tasks.values().take(most))
    }

    pub fn queued_jobs(&self) -> BTreeMap<Name, usize> {
        let jobs = |queues: &BTreeMap<Queue, Waiting>| queues.values().map(|waiting| waiting.jobs).sum();
        self.queues.iter().map(|(agent, queues)| (agent.clone(), jobs(queues))).collect()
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
            if let Some(entry) = self.tasks.get_mut(&id) {
                entry.wake = None;
            }
            due.push(id);
        }
        due
    }

    pub fn leased_to(&self, lease_owner: &LeaseOwner) -> impl Iterator<Item = &TaskId> {
        self.leases.get(lease_owner).into_iter().flatten()
    }

    pub fn lease_owners(&self) -> impl Iterator<Item = &LeaseOwner> {
        self.leases.keys()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn want(count: usize, started: bool) -> Want {
        let (priority, schema, version, nested, large) = Default::default();
        Want { agent: "a".into(), priority, count, schema, version, nested, large, started }
    }

    fn needs(want: Option<Want>) -> Needs {
        Needs { wants: Vec::from_iter(want), ..Needs::default() }
    }

    fn serve(scheduler: &mut Scheduler, still: impl FnOnce(&TaskId) -> Option<Want>) -> TaskId {
        let queue = want(1, false).queue();
        let id = scheduler.first(&queue, |_| true).unwrap().1.clone();
        scheduler.served(&id, &queue, still(&id), Time(0));
        id
    }

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn under_a_backlog_no_more_tasks_are_half_done_than_one_has_steps(length in 1..20usize, turns in 0..300usize) {
            let (mut scheduler, mut done) = (Scheduler::default(), HashMap::default());
            (0..400).for_each(|n| scheduler.set(&TaskId::trusted(n.to_string()), &needs(Some(want(1, false))), Time(0)));
            for _ in 0..turns {
                let id = serve(&mut scheduler, |_| None);
                let steps = done.entry(id.clone()).and_modify(|steps| *steps += 1).or_insert(1);
                scheduler.set(&id, &needs((*steps < length).then(|| want(1, true))), Time(0));
                prop_assert!(done.values().filter(|&&steps| steps < length).count() <= length);
            }
        }
    }

    #[test]
    fn a_large_task_and_new_ones_take_turns() {
        let (mut scheduler, large) = (Scheduler::default(), TaskId::trusted("large"));
        scheduler.set(&large, &needs(Some(want(999, true))), Time(0));
        for name in ["a", "b"] {
            scheduler.set(&TaskId::trusted(name), &needs(Some(want(1, false))), Time(0));
        }
        let order = [(); 5].map(|()| serve(&mut scheduler, |id| (*id == large).then(|| want(999, true))));
        assert_eq!(order.each_ref().map(TaskId::as_str), ["large", "a", "large", "b", "large"]);
        assert_eq!(scheduler.queued_jobs()["a"], 999);
    }
}
