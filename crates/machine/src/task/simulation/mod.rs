//! Random plans under random faults, held to the promises in `docs/guarantees.md`. `SEED=n` runs one seed alone.

mod checker;
pub(super) mod driver;
mod plans;
mod views;
mod world;

use std::{collections::BTreeSet, ops::Range, panic, sync::Arc};

use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
use ripieno_core::{Json, Limits, object};
use ripieno_plan::{Program, compile};

use self::{
    driver::Driver,
    plans::Generated,
    world::{Crashes, EXACT, World},
};
use super::{Event, EventData, Support, TaskInput, Trace};

fn program(text: &str) -> Program {
    let plan =
        |text| Arc::new(compile(text, &Limits::default()).map_err(|problems| problems.into_error(text)).unwrap());
    Program { plan: plan(text), library: [("inner".into(), plan(plans::INNER))].into() }
}

/// To its end, and once more after a resumption.
fn simulate(seed: u64, first: Option<&str>, crashes: Crashes) -> (World, Generated) {
    let mut dice = StdRng::seed_from_u64(seed);
    let plan = plans::generate(&mut dice, first);
    let order = TaskInput {
        isolation: None,
        confined: false,
        input: object! {"exact": Json::trusted(EXACT.into())},
        metadata: None,
        inheritance: None,
        traceparent: None,
        names: Default::default(),
    };
    let mut world = World::new(Driver::submit(program(&plan.text), order), dice, crashes);
    world.run(true);
    world.driver.checker.settled = world.driver.checker.clean(&plan.reach).map(|(name, _)| name.clone()).collect();
    world.resume();
    world.run(false);
    (world, plan)
}

fn each_seed(seeds: Range<u64>, mut test: impl FnMut(u64)) {
    let chosen = std::env::var("SEED").ok().map(|seed| seed.parse().unwrap());
    for seed in chosen.map_or(seeds, |seed| seed..seed + 1) {
        assert!(panic::catch_unwind(panic::AssertUnwindSafe(|| test(seed))).is_ok(), "it fails with SEED={seed}");
    }
}

#[test]
fn random_plans_keep_the_promises_under_random_faults() {
    let mut types = BTreeSet::new();
    each_seed(0..2000, |seed| types.append(&mut simulate(seed, None, Crashes::AtRandom).0.driver.checker.types));
    let rare = [
        "task.cancelled",
        "task.resumed",
        "step.reused",
        "call.reused",
        "approval.rejected",
        "budget.warning",
        "attempt.suspended",
        "attempt.answered",
        "journal.dropped",
        "signal.taken",
        "question.answered",
    ];
    assert!(std::env::var("SEED").is_ok() || rare.iter().all(|&kind| types.contains(kind)), "it met only {types:?}");
}

#[test]
fn a_crash_at_every_commit_changes_nothing_in_any_kind_of_step() {
    each_seed(0..90, |seed| {
        let log =
            |crashes| simulate(seed, Some(plans::KINDS[seed as usize % plans::KINDS.len()]), crashes).0.driver.log;
        assert_eq!(log(Crashes::Always), log(Crashes::Never));
    });
}

#[test]
fn any_step_can_be_traced_and_a_fork_from_it_repeats_nothing_upstream() {
    each_seed(0..300, |seed| {
        let ((world, plan), mut dice) = (simulate(seed, None, Crashes::Never), StdRng::seed_from_u64(seed));
        let (history, task) = (world.driver.history(), &world.driver.task);
        let steps: Vec<_> = task.frames().iter().skip(1).map(|frame| frame.step.as_str()).collect();
        let step = *steps.choose(&mut dice).unwrap();
        for Trace { hops, .. } in
            [history.trace(Some(step), None), history.trace(None, Some("4711"))].into_iter().flatten()
        {
            let uris: BTreeSet<_> = hops.iter().map(|hop| &hop.uri).collect();
            assert!(hops.iter().flat_map(|hop| &hop.sources).all(|source| uris.contains(source)), "a source is no hop");
        }
        if let Ok((order, text, _)) = history.replay(step, &Default::default()) {
            World::new(Driver::submit(program(&text), order), StdRng::seed_from_u64(seed), Crashes::Never).run(false);
        }
        let Ok(order) = history.fork(step, None, &Default::default()) else { return };
        let mut fork = Driver::submit(program(&plan.text), order);
        // What a board holds at a turn depends on how steps that run side by side are interleaved.
        let is_steady = !plan.text.contains("blackboard");
        let upstream = world
            .driver
            .checker
            .clean(&plan.reach)
            .filter(|(_, rests)| is_steady && !rests.contains(checker::top(step)));
        fork.checker.settled = upstream.map(|(name, _)| name.clone()).collect();
        World::new(fork, dice, Crashes::AtRandom).run(false);
    });
}

#[test]
fn a_sentence_is_supported_only_if_it_is_a_copy_or_a_judge_soundly_said_so() {
    let mut met = BTreeSet::new();
    each_seed(0..400, |seed| {
        let (driver, mut has_said_yes) = (simulate(seed, None, Crashes::AtRandom).0.driver, false);
        for Event { data, origin, agent, .. } in driver.stored() {
            if let (EventData::Ended { outcome, .. }, "checker") = (&data, agent.as_str()) {
                let verdicts = outcome.output().map(|output| output.json()).unwrap_or_else(Json::null);
                assert!(!verdicts.text().contains("99"), "a verdict with a bad index was taken");
                has_said_yes |= verdicts.text().contains("true");
            }
            for claim in origin.findings().claims {
                met.insert(format!("{:?}", claim.verdict));
                let is_copy = claim.quote().is_some_and(|quote| quote.text == claim.text);
                assert!(claim.verdict != Support::Supported || has_said_yes || is_copy, "nothing supports {claim:?}");
                assert!(!claim.is_marked() || origin.marks().contains(&claim.text), "{claim:?} is not listed");
            }
        }
    });
    assert!(std::env::var("SEED").is_ok() || met.len() == 3, "it met only {met:?}");
}

#[test]
#[should_panic(expected = "a result was recorded twice")]
fn the_checker_notices_a_second_result() {
    let mut driver = simulate(0, None, Crashes::Never).0.driver;
    let mut event: serde_json::Value =
        serde_json::from_str(driver.log.iter().rfind(|text| text.contains("\"ended\"")).unwrap()).unwrap();
    event["sequence"] = (driver.log.len() + 1).into();
    driver.checker.read(&event.to_string());
}
