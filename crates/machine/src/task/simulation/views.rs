//! The tree of steps, held against the same random plans and faults.

use std::collections::BTreeMap;

use ripieno_core::FrameId;

use super::{Crashes, each_seed, simulate};
use crate::task::{Event, Task, Tree};

#[test]
fn a_client_that_asks_only_for_changes_has_the_whole_tree_after_every_event() {
    let (mut dropped, mut superseded) = (0, 0);
    each_seed(0..300, |seed| {
        let driver = simulate(seed, None, Crashes::Never).0.driver;
        let mut events = driver.log.iter().map(|text| serde_json::from_str::<Event>(text).unwrap());
        let mut tree = Tree::begin(driver.task.id.clone(), driver.task.salt, &events.next().unwrap()).unwrap();
        let mut known = BTreeMap::new();
        for event in events {
            tree.apply(&event).unwrap();
            for step in tree.steps(FrameId::ROOT, Some(event.sequence - 1)).map(|id| tree.step(id)) {
                (dropped, superseded) =
                    (dropped + u32::from(step.is_dropped), superseded + u32::from(step.is_superseded));
                _ = if step.is_dropped { known.remove(&step.id) } else { known.insert(step.id, step) };
            }
            let whole: BTreeMap<_, _> = tree.steps(FrameId::ROOT, None).map(|id| (id, tree.step(id))).collect();
            assert!(known == whole, "a change was missed at event {}", event.sequence);
            assert!(whole.values().all(|step| step.parent == FrameId::ROOT || whole.contains_key(&step.parent)));
        }
        let (path, root) = (tree.critical_path(), tree.step(FrameId::ROOT));
        assert!(path.steps.iter().all(|id| known.contains_key(id)));
        assert!(path.agents.values().sum::<std::time::Duration>() <= root.end.unwrap().since(root.start));
    });
    assert!(std::env::var("SEED").is_ok() || (dropped > 0 && superseded > 0));
}

#[test]
fn the_tree_offers_to_resume_a_task_exactly_when_the_flows_would() {
    let mut met = [0; 2];
    each_seed(0..1000, |seed| {
        let driver = simulate(seed, None, Crashes::Never).0.driver;
        let events = driver.stored();
        let mut tree = Tree::begin(driver.task.id.clone(), driver.task.salt, &events[0]).unwrap();
        let mut task = Task::begin(driver.task.id.clone(), driver.task.salt, &events[0]).unwrap();
        task.attach(driver.task.program.clone().unwrap());
        for event in &events[1..] {
            tree.apply(event).unwrap();
            task.apply(event).unwrap();
            if event.kind == "task.succeeded" {
                assert_eq!(tree.is_resumable(), task.is_owed(FrameId::ROOT));
                met[usize::from(tree.is_resumable())] += 1;
            }
        }
    });
    assert!(std::env::var("SEED").is_ok() || met.iter().all(|&count| count > 0), "it met {met:?}");
}
