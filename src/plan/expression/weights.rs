//! Makes Jinja pay for the whole of a value that it prints, compares or hashes.
//!
//! Its own fuel counts a list's slots and not what is in them, so a list that holds another twice, sixty times over, is
//! cheap to make and never done printing. Here each instruction that may walk its operands first has them weighed.

use std::iter;

use minijinja::{
    Environment, Error, ErrorKind, State, Value,
    machinery::{Instruction, Instructions},
    value::{ValueKind, ValueOrKwargs},
};

use super::{bridge, tokens::SOFTEN};
use crate::types::Limits;

/// Weights are in bytes. Reading costs less than making, so the default fuel reads the default `value_bytes` once.
const WEIGHT_A_UNIT: usize = 256;
const WEIGHT_A_NODE: usize = 128;
/// Jinja's own charge for visiting an item covers the work of holding it against something this light.
const LIGHT: usize = 1024;

/// Filters and tests that never look inside a list's items, or that pay for it themselves.
const SHALLOW: &[&str] = &[
    "length",
    "count",
    "default",
    "d",
    "first",
    "last",
    "list",
    "items",
    "reverse",
    "bool",
    "tojson",
    SOFTEN,
    "defined",
    "undefined",
    "none",
    "number",
    "mapping",
    "sequence",
    "iterable",
];
/// Filters that use their arguments again for each item.
const REPEATING: &[&str] = &["map", "select", "reject", "selectattr", "rejectattr"];

// Tests that are always true, and charge as they go. The first takes one operand, and the others a list of them.
const WHOLE: &str = "__whole";
const KEYS: &str = "__keys";
const SEARCH: &str = "__search";
const EACH: &str = "__each";

pub fn install(jinja: &mut Environment) {
    jinja.add_test(WHOLE, |state: &State, value: ValueOrKwargs| charge(state, &value, 1));
    jinja.add_test(KEYS, |state: &State, entries: &Value| {
        parts(entries).iter().step_by(2).try_fold(true, |_, key| charge(state, key, 1))
    });
    jinja.add_test(SEARCH, |state: &State, operands: &Value| match &parts(operands)[..] {
        [needle, _] if weight(needle, LIGHT).is_some() => Ok(true),
        _ => charge(state, operands, 1),
    });
    jinja.add_test(EACH, |state: &State, operands: &Value| {
        let operands = parts(operands);
        let Some((items, arguments)) = operands.split_first() else { return Ok(true) };
        charge(state, items, 1)?;
        let mut heavy = arguments.iter().filter(|argument| weight(argument, LIGHT).is_none());
        heavy.try_fold(true, |_, argument| charge(state, argument, items.try_iter().map_or(1, Iterator::count)))
    });
}

/// An argument of the type `Vec` would refuse keyword arguments among them.
fn parts(list: &Value) -> Vec<Value> {
    list.try_iter().into_iter().flatten().collect()
}

fn charge(state: &State, value: &Value, times: usize) -> Result<bool, Error> {
    let left = state.fuel_levels().map_or(0, |(_, left)| left) as usize;
    let weight = weight(value, left.saturating_mul(WEIGHT_A_UNIT)).ok_or(ErrorKind::OutOfFuel)?;
    state.consume_fuel((weight.saturating_mul(times) / WEIGHT_A_UNIT) as u64).map(|()| true)
}

/// `None` as soon as it is over `most`, or nested deeper than any value may be.
fn weight(value: &Value, most: usize) -> Option<usize> {
    fn take(value: &Value, left: &mut usize, depth: usize) -> Option<()> {
        let size = bridge::exact_size(value).or(value.as_str().map(str::len));
        *left = left.checked_sub(WEIGHT_A_NODE + size.unwrap_or(0)).filter(|_| depth <= Limits::MAX_DEPTH)?;
        if size.is_none() && value.as_object().is_some() {
            for item in value.try_iter().into_iter().flatten() {
                take(&item, left, depth + 1)?;
                if value.kind() == ValueKind::Map {
                    take(&value.get_item(&item).unwrap_or_default(), left, depth + 1)?;
                }
            }
        }
        Some(())
    }
    let mut left = most;
    take(value, &mut left, 0).map(|()| most - left)
}

/// The same program, with operands weighed.
pub fn weighed<'source>(program: &Instructions<'source>) -> Instructions<'source> {
    let (mut steps, mut places) = (Vec::new(), Vec::new());
    for instruction in (0..).map_while(|index| program.get(index)) {
        places.push(steps.len() as u32);
        steps.extend(weighing(instruction));
        steps.push(instruction.clone());
    }
    places.push(steps.len() as u32);
    let mut weighed = Instructions::new(program.name(), program.source());
    for mut step in steps {
        use Instruction::{Iterate, Jump, JumpIfFalse, JumpIfFalseOrPop, JumpIfTrueOrPop};
        if let Iterate(to) | Jump(to) | JumpIfFalse(to) | JumpIfFalseOrPop(to) | JumpIfTrueOrPop(to) = &mut step {
            *to = places[*to as usize];
        }
        weighed.add(step);
    }
    weighed
}

/// What goes before `instruction`. It leaves the stack as it was.
fn weighing(instruction: &Instruction) -> Vec<Instruction<'static>> {
    use Instruction::*;
    const UNCACHED: u8 = !0;
    let top = |test| [DupTop, PerformTest(test, Some(1), UNCACHED), DiscardTop];
    // Unpacking reverses the order, so it is done twice.
    let together = |test, count| {
        let restore = [UnpackList(count), BuildList(Some(count)), UnpackList(count)];
        iter::once(BuildList(Some(count))).chain(top(test)).chain(restore).collect()
    };
    let operands = |count: usize| match count {
        0 => Vec::new(),
        1 => top(WHOLE).into(),
        2 => [&top(WHOLE)[..], &[Swap], &top(WHOLE), &[Swap]].concat(),
        _ => together(WHOLE, count),
    };
    match *instruction {
        // A comparison stops at the end of its shorter side, and a look-up walks only its key.
        Eq | Ne | Lt | Lte | Gt | Gte | GetItem => operands(1),
        StringConcat => operands(2),
        In | CompareAndPreserve(_) => together(SEARCH, 2),
        BuildMap(entries) => together(KEYS, 2 * entries),
        ApplyFilter(name, ..) | PerformTest(name, ..) if SHALLOW.contains(&name) => Vec::new(),
        PerformTest("string", ..) => Vec::new(),
        ApplyFilter(name, Some(count), _) if REPEATING.contains(&name) => together(EACH, count.into()),
        ApplyFilter(_, Some(count), _)
        | PerformTest(_, Some(count), _)
        | CallFunction(_, Some(count))
        | CallMethod(_, Some(count))
        | CallObject(Some(count)) => operands(count.into()),
        _ => Vec::new(),
    }
}
