//! Values as JSON text, and back. Both keep every digit of a number.

use minijinja::{Error, State, Value, value::ValueKind};
use ripieno_core::{Json, Limits};

use super::Call;
use crate::expression::{
    bridge,
    errors::{invalid, show},
    weights::{Meter, afford, spend},
};

pub fn to_json(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [indent] = call.bind(["indent"])?;
    let width = match &indent {
        Some(flag) if flag.kind() == ValueKind::Bool => flag.is_true().then_some(2),
        _ => call.count_argument(&indent, "indent")?,
    };
    let text = bridge::to_json_text(state, call.value)?;
    Ok(match width {
        Some(width) => indented(state, &text, width)?.into(),
        None => text.into(),
    })
}

/// Valid JSON with each item on a line of its own.
fn indented(state: &State, json: &str, width: usize) -> Result<String, Error> {
    let new_line = |text: &mut String, depth: usize| {
        let spaces = depth.saturating_mul(width);
        afford(state, text.len().saturating_add(spaces))?;
        text.push('\n');
        text.extend(std::iter::repeat_n(' ', spaces));
        Ok::<_, Error>(())
    };
    let (mut text, mut depth, mut is_quoted, mut has_just_opened) = (String::new(), 0, false, false);
    let mut characters = json.chars();
    while let Some(character) = characters.next() {
        if is_quoted {
            text.push(character);
            if character == '\\' {
                text.extend(characters.next());
            }
            is_quoted = character != '"';
        } else if !character.is_ascii_whitespace() {
            let closes = matches!(character, ']' | '}');
            depth -= usize::from(closes);
            // An empty list or object stays on one line.
            if closes != has_just_opened {
                new_line(&mut text, depth)?;
            }
            text.push(character);
            has_just_opened = matches!(character, '[' | '{');
            depth += usize::from(has_just_opened);
            match character {
                '"' => is_quoted = true,
                ':' => text.push(' '),
                ',' => new_line(&mut text, depth)?,
                _ => {}
            }
        }
    }
    Ok(text)
}

pub fn from_json(state: &mut State, call: &Call) -> Result<Value, Error> {
    /// A part that is taken out of JSON text takes about as much memory as this much fuel makes.
    const FUEL_PER_PART: usize = 2;
    let [] = call.bind([])?;
    let text = call.text()?.trim_start_matches('\u{feff}');
    spend(state, FUEL_PER_PART * text.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count())?;
    let json =
        Json::parse(text.into()).map_err(|error| invalid(format!("{} is not JSON: {error}", show(call.value))))?;
    if json.depth() > Limits::MAX_DEPTH {
        return Err(invalid(format!("the JSON is nested more than {} levels deep", Limits::MAX_DEPTH)));
    }
    // Each level is read again when it is taken apart.
    Meter::new(state).read(json.size() * json.depth())?;
    Ok(bridge::to_value(&json))
}
