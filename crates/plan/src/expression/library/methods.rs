//! Python's methods of text, lists and objects, and those of Jinja's `loop`.

use minijinja::{Error, State, Value, value::ValueKind};
use minijinja_contrib::pycompat::unknown_method_callback as python;

use super::{
    Call,
    text::{self, afford_insertions, afford_pieces, charge_for_trimming, spell_nulls},
};
use crate::expression::{
    compare,
    convert::is_list,
    weights::{afford, charge, items},
};

pub fn of_text(state: &mut State, call: &Call) -> Result<Value, Error> {
    call.text()?;
    python(state, call.value, call.name, call.arguments)
}

pub fn strip(state: &mut State, call: &Call) -> Result<Value, Error> {
    charge_for_trimming(state, call)?;
    of_text(state, call)
}

pub fn split_lines(state: &mut State, call: &Call) -> Result<Value, Error> {
    afford_pieces(state, call.text()?.lines().count())?;
    of_text(state, call)
}

/// `removeprefix` and `removesuffix`.
pub fn remove_affix(_: &mut State, call: &Call) -> Result<Value, Error> {
    let [affix] = call.bind(["text"])?;
    let (text, affix) = (call.text()?, call.text_argument(&affix, "text")?);
    let rest = if call.name == "removeprefix" { text.strip_prefix(affix) } else { text.strip_suffix(affix) };
    Ok(rest.unwrap_or(text).into())
}

pub fn join(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [list] = call.bind(["list"])?;
    let list = list.ok_or_else(|| call.needs("a list", None))?;
    let parts = items(state, &list)?;
    text::join(state, &parts, call.text()?.into())
}

pub fn format(state: &mut State, call: &Call) -> Result<Value, Error> {
    let places = || Ok::<_, Error>(call.text()?.split('{').skip(1).map(|rest| rest.split('}').next().unwrap_or(rest)));
    // Any number in a place may be a width or a precision.
    let numbers = places()?.flat_map(|place| place.split(|c: char| !c.is_ascii_digit())).filter(|run| !run.is_empty());
    let widths = numbers.map(|run| run.parse().unwrap_or(usize::MAX)).fold(0, usize::saturating_add);
    afford(state, widths.saturating_mul(size_of::<char>()))?;
    // Places without a name or a number use each argument once.
    afford_insertions(state, call, places()?.filter(|place| !place.is_empty() && !place.starts_with(':')).count())?;
    python(state, call.value, call.name, &spell_nulls(call.arguments))
}

pub fn count(state: &mut State, call: &Call) -> Result<Value, Error> {
    if !is_list(call.value) {
        return of_text(state, call);
    }
    let [wanted] = call.bind(["value"])?;
    let wanted = wanted.ok_or_else(|| call.needs("the value to count", None))?;
    let mut count = 0_usize;
    for item in items(state, call.value)? {
        count += usize::from(compare::equal(state, &item, &wanted)?);
    }
    Ok(count.into())
}

fn require_object(call: &Call) -> Result<(), Error> {
    if call.value.kind() == ValueKind::Map { Ok(()) } else { Err(call.needs("an object", Some(call.value))) }
}

pub fn of_object(state: &mut State, call: &Call) -> Result<Value, Error> {
    require_object(call)?;
    python(state, call.value, call.name, call.arguments)
}

pub fn get(state: &mut State, call: &Call) -> Result<Value, Error> {
    require_object(call)?;
    let [key, default] = call.bind(["key", "default"])?;
    let key = key.ok_or_else(|| call.needs("a key", None))?;
    charge(state, &key)?;
    Ok(compare::field(state, call.value, &key)?.or(default).into())
}

pub fn of_loop(state: &mut State, call: &Call) -> Result<Value, Error> {
    if call.arguments.is_empty() {
        return Err(call.needs("at least one value", None));
    }
    call.value.call_method(state, call.name, call.arguments)
}
