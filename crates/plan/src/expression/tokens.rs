//! What can be learnt of an expression from its tokens: its form, and what it reads.

use std::{fmt, ops::Range};

use minijinja::{
    machinery::{Token, tokenize},
    syntax::SyntaxConfig,
};
use ripieno_core::Name;

use super::{errors::describe, library::Kind};

/// A filter that turns undefined into null, whose fields are undefined and no error.
pub const SOFTEN: &str = "__soften";
/// A filter that does nothing. Jinja computes constants as it compiles, without fuel or guards, and this prevents that.
pub const UNFOLDED: &str = "__unfolded";
/// A filter that marks quoted text beside a `*`.
pub const LITERAL: &str = "__literal";
/// A filter that does nothing. It follows a list whose missing items the next filter drops or replaces.
pub const ALLOW_MISSING_ITEMS: &str = "__allow_missing_items";

/// Jinja's compiler recurses over an expression's length, and its parser over a chain of `elif`.
const MAX_TOKENS_PER_TAG: usize = 1000;
const MAX_ELIFS: usize = 200;
/// With no recursion and no namespaces, this also bounds how deep a value can be nested.
const MAX_TOKENS: usize = 10_000;
const KEYWORDS: &[&str] =
    &["true", "True", "false", "False", "none", "None", "not", "and", "or", "in", "is", "if", "else", "elif"];

#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    Key(Name),
    Index(usize),
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Access::Key(key) => write!(f, "field {key:?}"),
            Access::Index(index) => write!(f, "element {index}"),
        }
    }
}

#[derive(Default)]
pub struct Scan {
    /// The source, as Jinja should read it.
    pub template: String,
    /// If it has a slice: the same with `a[1:]` as `a([][1:])`. Jinja's list of names leaves out what is sliced.
    pub unsliced: Option<String>,
    /// The inside of `template`, if that is one `${{ }}` and nothing else.
    pub lone: Option<String>,
    /// Its name and accesses, if it has nothing else.
    pub path: Option<Vec<Access>>,
    pub steps: Vec<(Name, Option<Name>)>,
    pub memory: Vec<(Option<Name>, Option<Name>)>,
    pub calls: Vec<Callee>,
}

/// A filter, test or method that an expression names.
#[derive(Debug)]
pub struct Callee {
    pub kind: Kind,
    pub name: Name,
    /// It is named in quotes, as the argument of a filter such as `map`.
    pub is_quoted: bool,
}

pub fn scan(source: &str, syntax: SyntaxConfig) -> Result<Scan, String> {
    let lexed = tokenize(source, false, syntax).collect::<Result<Vec<_>, _>>().map_err(describe)?;
    let (tokens, spans): (Vec<_>, Vec<_>) = lexed.into_iter().unzip();
    if tokens
        .split(|token| matches!(token, Token::VariableEnd | Token::BlockEnd))
        .any(|tag| tag.len() > MAX_TOKENS_PER_TAG)
    {
        return Err(format!("it has more than {MAX_TOKENS_PER_TAG} tokens in one tag"));
    }
    if tokens.len() > MAX_TOKENS {
        return Err(format!("it has more than {MAX_TOKENS} tokens"));
    }
    if tokens.iter().filter(|token| matches!(token, Token::Ident("elif"))).count() > MAX_ELIFS {
        return Err(format!("it has more than {MAX_ELIFS} elif branches"));
    }
    let mut scan = Scan::default();
    // Each replaces the bytes of a range, and they do not overlap.
    let mut edits = Vec::new();
    for at in 0..tokens.len() {
        scan.calls.extend(callee(&tokens[..at], &tokens[at..]));
        if let Some(filter) = marker(&tokens[..at], &tokens[at..]) {
            edits.push((spans[at].start_offset..spans[at].start_offset, format!("|{filter} ")));
        }
        let is_name = !matches!(tokens[..at].last(), Some(Token::Dot | Token::Pipe));
        let forgiving = match &tokens[at..] {
            [Token::Ident("steps"), rest @ ..] if is_name => {
                let (name, field) = first_keys(rest);
                let name = name.ok_or("it must name the step that it reads, as steps.NAME or steps[\"NAME\"]")?;
                scan.steps.push((name, field));
                false
            }
            [Token::Ident("memory"), rest @ ..] if is_name => {
                scan.memory.push(first_keys(rest));
                false
            }
            // Jinja's word is `none`, but plans' authors think in JSON.
            [Token::Ident("null"), ..] if is_name => {
                edits.push((spans[at].start_offset..spans[at].end_offset, "none".to_owned()));
                false
            }
            [Token::Ident("recursive"), Token::BlockEnd, ..] if is_name && is_in_for_tag(&tokens[..at]) => {
                return Err("a loop cannot be recursive".into());
            }
            [Token::ParenOpen | Token::Comma, Token::Mul, ..] => {
                return Err("arguments cannot be spread with *".into());
            }
            [Token::Pipe, Token::Ident("default" | "d"), ..] => true,
            [Token::Ident("is"), Token::Ident("not"), Token::Ident("defined" | "undefined"), ..]
            | [Token::Ident("is"), Token::Ident("defined" | "undefined"), ..] => is_name,
            _ => false,
        };
        // Jinja forgives only the last link of `a.b.c | default(…)`. This makes it `(a.b|soften).c | default(…)`.
        if forgiving && let Some((root, links)) = chain_before(&tokens[..at]) {
            let point = |at: usize| spans[at].start_offset..spans[at].start_offset;
            edits.push((point(root), "(".repeat(links.len() - 1)));
            edits.extend(links[1..].iter().map(|&link| (point(link), format!("|{SOFTEN})"))));
        }
    }
    let edited = |start: u32, end: u32| edit(source, start..end, edits.clone());
    scan.template = edited(0, source.len() as u32);
    let replace = |at: usize, text: &str| (spans[at].start_offset..spans[at].end_offset, text.to_owned());
    let calls: Vec<_> =
        slices(&tokens).flat_map(|(open, close)| [replace(open, "([]["), replace(close, "])")]).collect();
    scan.unsliced = (!calls.is_empty()).then(|| edit(source, 0..source.len() as u32, [edits.clone(), calls].concat()));

    // A YAML block scalar ends in a line break that its author did not mean.
    if let [Token::VariableStart, inside @ .., Token::VariableEnd]
    | [Token::VariableStart, inside @ .., Token::VariableEnd, Token::TemplateData("\n")] = &tokens[..]
        && !inside.iter().any(|token| matches!(token, Token::VariableEnd))
    {
        scan.lone = Some(edited(spans[0].end_offset, spans[inside.len() + 1].start_offset));
        scan.path = path(inside);
    }
    scan.steps.sort();
    scan.steps.dedup();
    Ok(scan)
}

fn edit(source: &str, part: Range<u32>, mut edits: Vec<(Range<u32>, String)>) -> String {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut text, mut done) = (String::new(), part.start as usize);
    for (range, replacement) in &edits {
        text.extend([&source[done..range.start as usize], replacement]);
        done = range.end as usize;
    }
    text + &source[done..part.end as usize]
}

/// Where each slice's brackets are.
fn slices(tokens: &[Token]) -> impl Iterator<Item = (usize, usize)> {
    let mut open: Vec<(usize, bool)> = Vec::new();
    tokens.iter().enumerate().filter_map(move |(at, token)| {
        match token {
            Token::BracketOpen | Token::BraceOpen | Token::ParenOpen => open.push((at, false)),
            Token::Colon => open.last_mut()?.1 = true,
            Token::BraceClose | Token::ParenClose => _ = open.pop(),
            Token::BracketClose => return open.pop().filter(|(_, has_colon)| *has_colon).map(|(start, _)| (start, at)),
            _ => {}
        }
        None
    })
}

/// What is named at the start of `rest`.
fn callee(before: &[Token], rest: &[Token]) -> Option<Callee> {
    use Token::{Comma, Dot, Ident, ParenOpen, Pipe, Str};
    let named = |kind, name: &str| Callee { kind, name: Name::new(name), is_quoted: false };
    let quoted = |kind, name: &str| Callee { is_quoted: true, ..named(kind, name) };
    match rest {
        [Pipe, Ident("map"), ParenOpen, Str(name), Comma | Token::ParenClose, ..] => Some(quoted(Kind::Filter, name)),
        [Pipe, Ident("select" | "reject"), ParenOpen, Str(name), Comma | Token::ParenClose, ..]
        | [Pipe, Ident("selectattr" | "rejectattr"), ParenOpen, _, Comma, Str(name), Comma | Token::ParenClose, ..] => {
            Some(quoted(Kind::Test, name))
        }
        [Pipe, Ident(name), ..] => Some(named(Kind::Filter, name)),
        [Ident("is"), Ident("not"), Ident(name), ..] | [Ident("is"), Ident(name), ..]
            if !matches!(before.last(), Some(Dot | Pipe)) && *name != "null" =>
        {
            Some(named(Kind::Test, name))
        }
        [Dot, Ident(name), ParenOpen, ..] => Some(named(Kind::Method, name)),
        _ => None,
    }
}

/// The filter to insert between `before` and `rest`, if one is needed.
fn marker(before: &[Token], rest: &[Token]) -> Option<&'static str> {
    use Token::*;
    let is_scalar = |token: &Token| {
        matches!(token, Str(_) | String(_) | Int(_) | Int128(_) | Float(_))
            || matches!(token, Ident("true" | "True" | "false" | "False" | "none" | "None" | "null"))
    };
    match (before, rest) {
        ([.., Str(_) | String(_)], [Mul, ..]) => Some(LITERAL),
        ([.., Mul, Str(_) | String(_)], [next, ..])
            if !matches!(next, Pipe | Dot | BracketOpen | ParenOpen | Str(_) | String(_) | Ident("is")) =>
        {
            Some(LITERAL)
        }
        ([.., last], [Mul | Tilde | Eq | Ne | Lt | Lte | Gt | Gte, ..])
            if is_scalar(last) || matches!(last, ParenClose | BracketClose | BraceClose) =>
        {
            Some(UNFOLDED)
        }
        ([.., last], [Ident("in"), ..] | [Ident("not"), Ident("in"), ..]) if is_scalar(last) => Some(UNFOLDED),
        (_, [Pipe, Ident("select"), ParenOpen, Str("defined"), ParenClose, ..])
        | (_, [Pipe, Ident("reject"), ParenOpen, Str("undefined"), ParenClose, ..])
        | (_, [Pipe, Ident("map"), ParenOpen, Str("default" | "d"), Comma | ParenClose, ..]) => {
            Some(ALLOW_MISSING_ITEMS)
        }
        _ => None,
    }
}

fn is_in_for_tag(before: &[Token]) -> bool {
    let tag = before.rsplit(|token| matches!(token, Token::BlockStart)).next();
    matches!(tag, Some([Token::Ident("for"), ..]))
}

fn path(tokens: &[Token]) -> Option<Vec<Access>> {
    let [Token::Ident(name), rest @ ..] = tokens else { return None };
    let (mut path, lengths): (Vec<_>, Vec<_>) = accesses(rest).unzip();
    let whole = lengths.iter().sum::<usize>() == rest.len() && !KEYWORDS.contains(name) && *name != "null";
    path.insert(0, Access::Key(Name::new(name)));
    // `steps.NAME` and `memory.LAYER` by themselves are made up by the scope, not stored.
    (whole && (!matches!(*name, "steps" | "memory") || first_keys(rest).1.is_some())).then_some(path)
}

/// The first two accesses, as far as they are constant keys.
fn first_keys(tokens: &[Token]) -> (Option<Name>, Option<Name>) {
    let mut keys =
        accesses(tokens).map_while(|(access, _)| if let Access::Key(key) = access { Some(key) } else { None }).fuse();
    (keys.next(), keys.next())
}

/// The constant accesses at the start of `tokens`, each with its number of tokens.
pub(super) fn accesses<'a>(mut tokens: &'a [Token]) -> impl Iterator<Item = (Access, usize)> + 'a {
    std::iter::from_fn(move || {
        let (access, length) = match tokens {
            [Token::Dot, Token::Ident(key), ..] => (Access::Key(Name::new(key)), 2),
            [Token::BracketOpen, Token::Str(key), Token::BracketClose, ..] => (Access::Key(Name::new(key)), 3),
            [Token::BracketOpen, Token::String(key), Token::BracketClose, ..] => (Access::Key(Name::new(key)), 3),
            [Token::BracketOpen, Token::Int(index), Token::BracketClose, ..] => (Access::Index(*index as usize), 3),
            _ => return None,
        };
        tokens = &tokens[length..];
        Some((access, length))
    })
}

/// If `tokens` end in a name with two or more accesses: where the name and each access start.
fn chain_before(mut tokens: &[Token]) -> Option<(usize, Vec<usize>)> {
    let mut links = Vec::new();
    loop {
        let start = match tokens {
            [.., Token::Dot, Token::Ident(_) | Token::Int(_)] => tokens.len() - 2,
            [.., Token::BracketClose] => {
                let mut depth = 0;
                tokens
                    .iter()
                    .rev()
                    .take(MAX_TOKENS_PER_TAG)
                    .position(|token| {
                        depth += i32::from(matches!(token, Token::BracketClose))
                            - i32::from(matches!(token, Token::BracketOpen));
                        depth == 0
                    })
                    .map(|back| tokens.len() - 1 - back)?
            }
            [.., before, Token::Ident(name)]
                if !matches!(before, Token::Pipe) && !KEYWORDS.contains(name) && links.len() >= 2 =>
            {
                links.reverse();
                return Some((tokens.len() - 1, links));
            }
            _ => return None,
        };
        links.push(start);
        tokens = &tokens[..start];
    }
}
