//! Regular expressions, with the names and arguments that Ansible gives them.
//!
//! One search takes time in proportion to the text and the pattern, and is charged for that. Searching again after each
//! match is not always linear: `.*b|a` reads to the end of "aaa…" for every "a". So what a search reads past its
//! match is measured, and charged too.

use std::{collections::HashMap, sync::Arc};

use minijinja::{Error, State, Value};
use regex_automata::{
    Input, PatternID,
    hybrid::dfa::{Cache, DFA},
    meta::Regex,
    nfa::thompson,
    util::{captures::Captures, syntax},
};
use regex_syntax::hir::{Hir, HirKind};
use ripieno_core::shorten;

use super::{Call, flag};
use crate::expression::{
    errors::invalid,
    weights::{BYTES_PER_UNIT, Meter, afford, spend},
};

const MAX_PATTERN_BYTES: usize = 4000;
const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_CACHED_PATTERNS: usize = 8;
const FUEL_PER_PATTERN_BYTE: usize = 20;
/// Ignoring case may walk all of Unicode for one class.
const FUEL_PER_CASELESS_CLASS: usize = 5000;
/// A step is one byte of text against one position of the pattern.
const STEPS_PER_UNIT: usize = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Source {
    pattern: String,
    ignore_case: bool,
    multiline: bool,
}

struct Pattern {
    regex: Regex,
    /// The same search, in a form that can be followed byte by byte.
    automaton: DFA,
    /// The most steps that one byte of text can take.
    steps: usize,
    longest_match: Option<usize>,
}

/// The patterns that one evaluation has paid for.
#[derive(Default)]
struct Patterns(HashMap<Source, Arc<Pattern>>);

/// In a quoted text `\1` and `\b` are control characters, which nobody means here.
fn refuse_lost_escapes(text: &str) -> Result<(), Error> {
    match text.bytes().find(|byte| (1..=8).contains(byte)) {
        Some(8) => Err(invalid(r"`\b` inside quotes is a backspace; write `\\b`")),
        Some(digit) => Err(invalid(format!(r"`\{digit}` inside quotes is a control character; write `\\{digit}`"))),
        None => Ok(()),
    }
}

/// How many places of the pattern a search may be at, at once.
fn positions(pattern: &Hir) -> usize {
    match pattern.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).chars().count(),
        HirKind::Repetition(repeat) => {
            positions(&repeat.sub).saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize)
        }
        HirKind::Capture(group) => positions(&group.sub).saturating_add(1),
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(positions).fold(0, usize::saturating_add)
        }
    }
}

impl Pattern {
    fn get(
        state: &mut State,
        pattern: &str,
        ignore_case: &Option<Value>,
        multiline: &Option<Value>,
    ) -> Result<Arc<Self>, Error> {
        let (ignore_case, multiline) = (flag(state, ignore_case)?, flag(state, multiline)?);
        let source = Source { pattern: pattern.into(), ignore_case, multiline };
        if let Some(known) = state.get_extension::<Patterns>().and_then(|known| known.0.get(&source)) {
            return Ok(known.clone());
        }
        let compiled = Arc::new(Self::compile(state, &source)?);
        let Patterns(known) = state.get_or_insert_extension_with(Patterns::default);
        if known.len() == MAX_CACHED_PATTERNS {
            known.clear();
        }
        known.insert(source, compiled.clone());
        Ok(compiled)
    }

    fn compile(state: &State, source: &Source) -> Result<Self, Error> {
        let text = source.pattern.as_str();
        let refuse = |why: &str| invalid(format!("bad regular expression {:?}: {why}", shorten(text, 100)));
        if text.len() > MAX_PATTERN_BYTES {
            return Err(refuse(&format!("it is longer than {MAX_PATTERN_BYTES} bytes")));
        }
        refuse_lost_escapes(text)?;
        spend(state, text.len() * FUEL_PER_PATTERN_BYTE)?;
        let sets_i = |rest: &str| rest.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'i');
        if source.ignore_case || text.split("(?").skip(1).any(sets_i) {
            let classes: usize = ["[", r"\p", r"\P"].iter().map(|start| text.matches(start).count()).sum();
            spend(state, classes * FUEL_PER_CASELESS_CLASS)?;
        }
        let config = syntax::Config::new().case_insensitive(source.ignore_case).multi_line(source.multiline);
        let parsed = syntax::parse_with(text, &config.crlf(source.multiline).nest_limit(50)).map_err(|error| {
            // The lines before the last draw the pattern.
            refuse(error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "))
        })?;
        let too_large = || refuse("it is too large; repeat fewer times");
        let limit = Some(MAX_COMPILED_BYTES);
        let regex = Regex::builder().configure(Regex::config().nfa_size_limit(limit)).build_from_hir(&parsed);
        let regex = regex.map_err(|_| too_large())?;
        spend(state, regex.memory_usage() / BYTES_PER_UNIT)?;
        let mut compiler = thompson::Compiler::new();
        let states = compiler.configure(thompson::Config::new().nfa_size_limit(limit)).build_from_hir(&parsed);
        let config = DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true);
        let automaton = DFA::builder().configure(config).build_from_nfa(states.map_err(|_| too_large())?);
        // Each step may copy the places of all groups.
        let steps = positions(&parsed).saturating_mul(regex.captures_len().div_ceil(16));
        let longest_match = parsed.properties().maximum_len();
        Ok(Self { regex, automaton: automaton.map_err(|_| too_large())?, steps, longest_match })
    }

    fn charge(&self, state: &State, bytes: usize) -> Result<(), Error> {
        spend(state, bytes.saturating_mul(self.steps).div_ceil(STEPS_PER_UNIT))
    }

    fn first(&self, state: &State, text: &str) -> Result<Captures, Error> {
        self.charge(state, text.len() + 1)?;
        let mut groups = self.regex.create_captures();
        self.regex.captures(text, &mut groups);
        Ok(groups)
    }

    /// Where a search that starts at `start` stops reading. `None` if it meets `\b` beside text that is not ASCII.
    fn reach(&self, cache: &mut Cache, text: &str, start: usize) -> Option<usize> {
        let mut place = self.automaton.start_state_forward(cache, &Input::new(text).range(start..)).ok()?;
        for (at, &byte) in text.as_bytes().iter().enumerate().skip(start) {
            place = self.automaton.next_state(cache, place, byte).ok().filter(|place| !place.is_quit())?;
            if place.is_dead() {
                return Some(at);
            }
        }
        Some(text.len())
    }

    fn each(
        &self,
        state: &State,
        text: &str,
        most: usize,
        mut found: impl FnMut(&Captures) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.charge(state, text.len() + 1)?;
        // The cache is made anew, and has a few words for each state of the pattern.
        let (mut cache, mut start) = (self.automaton.create_cache(), 0);
        Meter::new(state).read(cache.memory_usage())?;
        for groups in self.regex.captures_iter(text).take(most) {
            let end = groups.get_match().map_or(start, |whole| whole.end());
            let at_worst = || text.len().min(end.saturating_add(self.longest_match.unwrap_or(usize::MAX)));
            let reach = self.reach(&mut cache, text, start).unwrap_or_else(at_worst);
            self.charge(state, reach.saturating_sub(end) + 1)?;
            spend(state, groups.group_len())?;
            found(&groups)?;
            start = end;
        }
        Ok(())
    }

    /// The number of the group that `\1` or `\g<name>` at the start of `text` stands for, and the text after it.
    fn reference<'t>(&self, text: &'t str) -> Result<Option<(usize, &'t str)>, Error> {
        let Some(rest) = text.strip_prefix('\\') else { return Ok(None) };
        let digits = rest.bytes().take(2).take_while(u8::is_ascii_digit).count();
        let (name, rest) = match rest.strip_prefix("g<") {
            Some(rest) => rest.split_once('>').ok_or_else(|| invalid(r"`\g<` has no `>`"))?,
            None if digits > 0 => rest.split_at(digits),
            None => return Ok(None),
        };
        let number = name.parse().ok().filter(|&number| number < self.regex.captures_len());
        let number = number.or_else(|| self.regex.group_info().to_index(PatternID::ZERO, name));
        let number = number.ok_or_else(|| invalid(format!("the pattern has no group {:?}", shorten(name, 40))))?;
        Ok(Some((number, rest)))
    }
}

fn group<'t>(text: &'t str, groups: &Captures, number: usize) -> Option<&'t str> {
    groups.get_group(number).map(|span| &text[span.range()])
}

/// Groups may overlap, so together they can be much longer than the text.
fn copy(state: &State, text: Option<&str>) -> Result<Value, Error> {
    Meter::new(state).make(text.map_or(0, str::len)).map(|()| text.into())
}

/// The tests `match`, which looks only at the start, and `search`.
pub fn is_match(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [pattern, ignore_case, multiline] = call.bind(["pattern", "ignorecase", "multiline"])?;
    let pattern = Pattern::get(state, call.text_argument(&pattern, "pattern")?, &ignore_case, &multiline)?;
    let found = pattern.first(state, call.text()?)?.get_match();
    Ok(found.is_some_and(|found| call.name == "search" || found.start() == 0).into())
}

pub fn search(state: &mut State, call: &Call) -> Result<Value, Error> {
    // The groups to give stand between the pattern and the arguments with names.
    let (first, references) = call.positional().split_at(call.positional().len().min(1));
    let arguments: Vec<Value> = first.iter().chain(call.named()).cloned().collect();
    let [pattern, ignore_case, multiline] =
        Call { arguments: &arguments, ..*call }.bind(["pattern", "ignorecase", "multiline"])?;
    let pattern = Pattern::get(state, call.text_argument(&pattern, "pattern")?, &ignore_case, &multiline)?;
    let mut numbers = Vec::new();
    for reference in references {
        let text = reference.as_str().unwrap_or_default();
        refuse_lost_escapes(text)?;
        let Some((number, "")) = pattern.reference(text)? else {
            return Err(call.needs(r#"groups such as "\\1" or "\\g<name>" after its pattern"#, Some(reference)));
        };
        numbers.push(number);
    }
    let text = call.text()?;
    let groups = pattern.first(state, text)?;
    if numbers.is_empty() || !groups.is_match() {
        return Ok(group(text, &groups, 0).into());
    }
    numbers.into_iter().map(|number| copy(state, group(text, &groups, number))).collect()
}

pub fn find_all(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [pattern, multiline, ignore_case] = call.bind(["pattern", "multiline", "ignorecase"])?;
    let pattern = Pattern::get(state, call.text_argument(&pattern, "pattern")?, &ignore_case, &multiline)?;
    let (text, mut all) = (call.text()?, Vec::new());
    pattern.each(state, text, usize::MAX, |groups| {
        let part = |number| copy(state, group(text, groups, number).or(Some("")));
        all.push(match groups.group_len() {
            count @ (1 | 2) => part(count - 1)?,
            count => (1..count).map(part).collect::<Result<Value, Error>>()?,
        });
        Ok(())
    })?;
    Ok(all.into())
}

/// Text of a replacement, and the group that follows it.
struct Piece {
    text: String,
    group: Option<usize>,
}

fn pieces(state: &State, pattern: &Pattern, mut replacement: &str) -> Result<Vec<Piece>, Error> {
    refuse_lost_escapes(replacement)?;
    let (mut pieces, mut text) = (Vec::new(), String::new());
    while let Some(at) = replacement.find('\\') {
        spend(state, 1)?;
        text.push_str(&replacement[..at]);
        if let Some((number, rest)) = pattern.reference(&replacement[at..])? {
            pieces.push(Piece { text: std::mem::take(&mut text), group: Some(number) });
            replacement = rest;
            continue;
        }
        let (character, length) = match replacement.as_bytes().get(at + 1) {
            Some(b'n') => ('\n', 2),
            Some(b't') => ('\t', 2),
            Some(b'\\') => ('\\', 2),
            _ => ('\\', 1),
        };
        text.push(character);
        replacement = &replacement[at + length..];
    }
    pieces.push(Piece { text: text + replacement, group: None });
    Ok(pieces)
}

pub fn replace(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [pattern, replacement, ignore_case, multiline, count] =
        call.bind(["pattern", "replacement", "ignorecase", "multiline", "count"])?;
    let pattern = Pattern::get(state, call.text_argument(&pattern, "pattern")?, &ignore_case, &multiline)?;
    let replacement = if replacement.is_some() { call.text_argument(&replacement, "replacement")? } else { "" };
    let pieces = pieces(state, &pattern, replacement)?;
    let most = call.count_argument(&count, "count")?.filter(|&count| count > 0).unwrap_or(usize::MAX);
    let (text, mut result, mut done) = (call.text()?, String::new(), 0);
    pattern.each(state, text, most, |groups| {
        let Some(whole) = groups.get_match() else { return Ok(()) };
        spend(state, pieces.len())?;
        result.push_str(&text[done..whole.start()]);
        done = whole.end();
        for piece in &pieces {
            let inserted = piece.group.and_then(|number| group(text, groups, number)).unwrap_or_default();
            afford(state, result.len() + piece.text.len() + inserted.len())?;
            result.extend([piece.text.as_str(), inserted]);
        }
        Ok(())
    })?;
    Ok((result + &text[done..]).into())
}

pub fn escape(_: &mut State, call: &Call) -> Result<Value, Error> {
    let [] = call.bind([])?;
    Ok(regex_syntax::escape(call.text()?).into())
}
