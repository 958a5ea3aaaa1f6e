//! Random logs, with checkpoints and prunings anywhere in them.

use std::collections::BTreeMap;

use proptest::prelude::*;
use ripieno_core::{Json, Name, Salt};

use super::*;

const SALT: Salt = Salt([7; 16]);

/// What a server does, with none of its code but the chains.
#[derive(Default)]
struct Log {
    lines: Vec<Line>,
    position: i64,
    heads: HashMap<TaskId, Head>,
    checkpoints: Vec<Checkpoint>,
}

impl Log {
    fn append(&mut self, id: &TaskId, kind: &'static str, detail: Json) {
        self.position += 1;
        let head = self.heads.entry(id.clone()).or_insert_with(|| Head::new(id, SALT));
        let payloads = BTreeMap::from([(SALT.digest(&detail), detail.text().to_owned())]);
        let draft = Event::draft(kind, EventData::Noted(SALT.payload(detail)));
        let event = Event { sequence: head.sequence + 1, time: Time(self.position), ..draft };
        let record = head.append(id, &Name::default(), &event, self.position);
        let mut text = Vec::new();
        Line { record, filter: None, previous: None, salt: Some(SALT), payloads }.write(&mut text).unwrap();
        self.lines.push(Line::read(str::from_utf8(&text).unwrap()).unwrap());
    }

    fn checkpoint(&mut self) {
        self.append(&TaskId::ADMIN, "audit.checkpoint", Json::of(&self.position));
        let mut verifier = Verifier::new(Selection::default(), None).live(self.position, Some(self.position));
        self.lines.iter().for_each(|line| verifier.check(line));
        let digest = verifier.finish(None).digest.unwrap();
        self.checkpoints.push(Checkpoint { store: "s".into(), position: self.position, time: Time(0), digest });
    }

    fn tombstone(&self, id: &TaskId) -> Tombstone {
        let last_by =
            |position| self.lines.iter().rfind(|line| line.record.chain == *id && line.record.position <= position);
        let ends = self.checkpoints.iter().map(|checkpoint| checkpoint.position).chain([self.position]);
        let points = ends.filter_map(last_by).map(|line| Point::of(&line.record).unwrap()).collect();
        Tombstone { task_id: id.clone(), points }
    }

    fn prune(&mut self, tombstone: Tombstone) {
        self.append(&TaskId::ADMIN, PRUNED, Json::of(&Pruning { tasks: vec![tombstone] }));
    }

    /// Each move adds to one of four tasks, prunes one, or takes a checkpoint. The last is a checkpoint.
    fn of(moves: &[(u8, usize)]) -> Self {
        let (mut log, mut generations) = (Self::default(), [0; 4]);
        for &(what, slot) in moves {
            let id = TaskId::trusted(format!("t{slot}-{}", generations[slot]));
            match what {
                0 => log.checkpoint(),
                1 if log.heads.contains_key(&id) => {
                    log.prune(log.tombstone(&id));
                    log.lines.retain(|line| line.record.chain != id);
                    generations[slot] += 1;
                }
                _ => log.append(&id, "note", Json::of(&log.position)),
            }
        }
        log.checkpoint();
        log
    }

    fn flaws(&self, checkpoint: Option<&Checkpoint>) -> Vec<String> {
        let mut verifier = Verifier::new(Selection::default(), checkpoint);
        self.lines.iter().for_each(|line| verifier.check(line));
        verifier.finish(None).flaws.into_iter().map(|(_, _, flaw)| flaw).collect()
    }
}

fn moves() -> impl Strategy<Value = Vec<(u8, usize)>> {
    prop::collection::vec((0..8u8, 0..4usize), 1..30)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..ripieno_core::seeded!() })]

    #[test]
    fn every_checkpoint_holds_whatever_is_pruned_later(moves in moves()) {
        let log = Log::of(&moves);
        for checkpoint in &log.checkpoints {
            prop_assert_eq!(log.flaws(Some(checkpoint)), Vec::<String>::new());
        }
    }

    #[test]
    fn any_line_that_is_lost_repeated_or_moved_is_noticed(moves in moves(), how in 0..3, place: prop::sample::Index) {
        let mut log = Log::of(&moves);
        let place = place.index(log.lines.len() - 1);
        match how {
            0 => _ = log.lines.remove(place),
            1 => log.lines.insert(place, log.lines[place].clone()),
            _ => log.lines.swap(place, place + 1),
        }
        prop_assert!(!log.flaws(None).is_empty());
    }
}

#[test]
fn a_chain_that_is_pruned_while_it_is_read_is_excused_unless_its_remains_could_pass_for_proved() {
    let (mut log, id) = (Log::of(&[(2, 0), (2, 0), (2, 0)]), TaskId::trusted("t0-0"));
    log.prune(log.tombstone(&id));
    let checkpoint = log.checkpoints.last().cloned();
    assert!(log.flaws(checkpoint.as_ref()).is_empty());

    log.lines.remove(1);
    let live = |began| {
        let mut verifier = Verifier::new(Selection::default(), checkpoint.as_ref()).live(began, None);
        log.lines.iter().for_each(|line| verifier.check(line));
        verifier.finish(None).flaws.len()
    };

    assert_eq!((log.flaws(None).len(), log.flaws(checkpoint.as_ref()).len()), (0, 1));
    assert_eq!((live(log.position - 1), live(log.position)), (0, 1));
}

#[test]
fn a_tombstone_cannot_vouch_for_a_rewritten_chain() {
    let (honest, id) = (Log::of(&[(2, 0)]), TaskId::trusted("t0-0"));
    let mut forged = Log::default();
    forged.append(&id, "note", Json::of("forged"));
    forged.checkpoint();
    forged.prune(forged.tombstone(&id));
    forged.prune(honest.tombstone(&id));

    assert!(forged.flaws(honest.checkpoints.last()).iter().any(|flaw| flaw.contains("rewritten")));
}
