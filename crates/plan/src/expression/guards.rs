//! Rewrites Jinja's program so that its instructions check their operands and pay for them.
//!
//! Jinja has no hooks for operators, so the guards are filters and tests with names that no plan can use. They are
//! tests where possible, because Jinja charges a filter for the size of its text operand and of its result.

use minijinja::{
    Environment, Error, State, Value,
    machinery::{Instruction, Instructions},
    value::{Rest, ValueOrKwargs},
};

use super::{
    convert,
    library::{self, Kind},
    missing,
    tokens::{ALLOW_MISSING_ITEMS, LITERAL, SOFTEN, UNFOLDED},
    weights::charge,
};

// These call the library. Their last operand is the name.
const FILTER: &str = "__filter";
const TEST: &str = "__test";
const METHOD: &str = "__method";
// Filters that check the operands of arithmetic, and give them back as a list in reverse order.
const TERMS: &str = "__terms";
const FACTORS: &str = "__factors";
const NUMBERS: &str = "__numbers";
/// The same for `~`. It takes a list, as Jinja would charge for a text operand.
const TEXTS: &str = "__texts";
// Tests whose results are dropped: they fail, or note something, or charge. The last three take a list.
const CONDITION: &str = "__condition";
const NUMBER: &str = "__number";
const LOOK_UP: &str = "__look_up";
const COMPLETE: &str = "__complete";
const ENTRIES: &str = "__entries";
const ARGUMENTS: &str = "__arguments";
/// A variable that holds an operand for the length of a guard.
const OPERAND: &str = "__operand";
/// Tells Jinja to find a filter or test by its name each time.
const UNCACHED: u8 = !0;

pub fn install(jinja: &mut Environment) {
    jinja.add_filter(FILTER, |state: &mut State, all: Rest<ValueOrKwargs>| dispatch(state, Kind::Filter, all));
    jinja.add_test(TEST, |state: &mut State, all: Rest<ValueOrKwargs>| dispatch(state, Kind::Test, all));
    jinja.add_filter(METHOD, |state: &mut State, all: Rest<ValueOrKwargs>| dispatch(state, Kind::Method, all));

    jinja.add_filter(LITERAL, convert::mark_literal);
    jinja.add_filter(SOFTEN, |state: &State, value: &Value| {
        missing::accept(state, value);
        if value.is_undefined() { Value::from(()) } else { value.clone() }
    });
    jinja.add_filter(TERMS, |state: &State, left: &Value, right: &Value| {
        convert::check_terms(state, left, right).map(|()| vec![right.clone(), left.clone()])
    });
    jinja.add_filter(FACTORS, |state: &State, left: &Value, right: &Value| -> Result<Vec<Value>, Error> {
        Ok(vec![convert::factor(state, right)?, convert::factor(state, left)?])
    });
    jinja.add_filter(NUMBERS, |state: &State, left: &Value, right: &Value| {
        let checked = convert::require_number(state, left).and(convert::require_number(state, right));
        checked.map(|()| vec![right.clone(), left.clone()])
    });
    jinja.add_filter(TEXTS, |state: &State, operands: &Value| -> Result<Vec<Value>, Error> {
        let text = |operand: Value| charge(state, &operand).and_then(|()| convert::as_text(state, &operand));
        operands.reverse()?.try_iter()?.map(text).collect()
    });

    jinja.add_test(CONDITION, convert::condition);
    jinja.add_test(NUMBER, convert::require_number);
    jinja.add_test(LOOK_UP, missing::part);
    jinja.add_test(COMPLETE, complete);
    jinja.add_test(ENTRIES, |state: &State, entries: &Value| -> Result<(), Error> {
        complete(state, entries)?;
        entries.try_iter()?.step_by(2).try_for_each(|key| charge(state, &key))
    });
    jinja.add_test(ARGUMENTS, |state: &State, arguments: &Value| {
        complete(state, arguments).and(charge(state, arguments))
    });
}

fn dispatch(state: &mut State, kind: Kind, operands: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let mut operands = operands.into_values();
    let name = operands.pop().unwrap_or_default();
    library::call(state, kind, name.as_str().unwrap_or_default(), &operands)
}

fn complete(state: &State, list: &Value) -> Result<(), Error> {
    list.try_iter()?.try_for_each(|item| missing::require(state, &item))
}

pub fn guarded<'source>(program: &Instructions<'source>) -> Instructions<'source> {
    let (mut steps, mut places) = (Vec::new(), Vec::new());
    for (index, instruction) in (0..).map_while(|index| Some((index, program.get(index)?))) {
        places.push(steps.len() as u32);
        steps.extend(replacement(instruction));
        let makes_a_list = matches!(
            instruction,
            Instruction::BuildList(Some(_)) | Instruction::BuildTuple(_) | Instruction::ApplyFilter("map", ..)
        );
        if makes_a_list && !matches!(program.get(index + 1), Some(Instruction::ApplyFilter(ALLOW_MISSING_ITEMS, ..))) {
            steps.extend(on_top(COMPLETE));
        }
    }
    places.push(steps.len() as u32);
    let mut guarded = Instructions::new(program.name(), program.source());
    for mut step in steps {
        use Instruction::{Iterate, Jump, JumpIfFalse, JumpIfFalseOrPop, JumpIfTrueOrPop};
        if let Iterate(to) | Jump(to) | JumpIfFalse(to) | JumpIfFalseOrPop(to) | JumpIfTrueOrPop(to) = &mut step {
            *to = places[*to as usize];
        }
        guarded.add(step);
    }
    guarded
}

/// Gives the top of the stack to a guard, and leaves the stack as it was.
fn on_top<'source>(guard: &'static str) -> Vec<Instruction<'source>> {
    vec![Instruction::DupTop, Instruction::PerformTest(guard, Some(1), UNCACHED), Instruction::DiscardTop]
}

/// The same for the top `count` values, as a list. Unpacking reverses their order, so it is done twice.
fn on_all<'source>(guard: &'static str, count: usize) -> Vec<Instruction<'source>> {
    use Instruction::{BuildList, UnpackList};
    let restore = vec![UnpackList(count), BuildList(Some(count)), UnpackList(count)];
    [vec![BuildList(Some(count))], on_top(guard), restore].concat()
}

fn replacement<'source>(instruction: &Instruction<'source>) -> Vec<Instruction<'source>> {
    use Instruction::*;
    let test = |name: &str, count: u16| vec![LoadConst(name.into()), PerformTest(TEST, Some(count + 1), UNCACHED)];
    let apply = |dispatcher, name: &str, count: u16| {
        vec![LoadConst(name.into()), ApplyFilter(dispatcher, Some(count + 1), UNCACHED)]
    };
    let operands = |guard| vec![ApplyFilter(guard, Some(2), UNCACHED), UnpackList(2)];
    let look_up = |key| vec![DupTop, key, PerformTest(LOOK_UP, Some(2), UNCACHED), DiscardTop];
    let guard = match *instruction {
        Eq => return test("eq", 2),
        Ne => return test("ne", 2),
        Lt => return test("lt", 2),
        Lte => return test("le", 2),
        Gt => return test("gt", 2),
        Gte => return test("ge", 2),
        In => return test("in", 2),
        CompareAndPreserve(operator) => {
            // Jinja does not export the operator's type. These are its variants, in order.
            let compare = match [Eq, Ne, Lt, Lte, Gt, Gte, In].get(operator as usize) {
                Some(comparison) => replacement(comparison),
                None => [replacement(&In), vec![Not]].concat(),
            };
            return [vec![DupTop, StoreLocal(OPERAND)], compare, vec![Lookup(OPERAND), Swap]].concat();
        }
        ApplyFilter(UNFOLDED | ALLOW_MISSING_ITEMS, Some(1), _) => return Vec::new(),
        ApplyFilter(SOFTEN | LITERAL, ..) => Vec::new(),
        ApplyFilter(name, Some(count), _) => return apply(FILTER, name, count),
        PerformTest(name, Some(count), _) => return test(name, count),
        CallMethod(name, Some(count)) => return apply(METHOD, name, count),
        CallFunction(_, Some(count)) | CallObject(Some(count)) => on_all(ARGUMENTS, count.into()),
        BuildMap(entries) => on_all(ENTRIES, 2 * entries),
        GetAttr(name) => look_up(LoadConst(name.into())),
        GetItem => [vec![StoreLocal(OPERAND)], look_up(Lookup(OPERAND)), vec![Lookup(OPERAND)]].concat(),
        Slice => on_all(COMPLETE, 4),
        Add => operands(TERMS),
        Mul => operands(FACTORS),
        Sub | Div | IntDiv | Rem | Pow => operands(NUMBERS),
        Neg => on_top(NUMBER),
        StringConcat => vec![BuildList(Some(2)), ApplyFilter(TEXTS, Some(1), UNCACHED), UnpackList(2)],
        // `or` has no guard: it passes its operand on, to whatever uses that as a condition or as a value.
        Not | JumpIfFalse(_) | JumpIfFalseOrPop(_) => on_top(CONDITION),
        PushAutoEscape => on_all(COMPLETE, 1),
        _ => Vec::new(),
    };
    [guard, vec![instruction.clone()]].concat()
}
