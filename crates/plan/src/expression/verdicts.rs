//! How a step's expressions use other steps, as far as that shows whether they look at an approval's verdict.

use minijinja::machinery::{Token, tokenize};
use ripieno_core::Name;

use super::{
    Expression, SYNTAX,
    tokens::{Access, accesses},
};
use crate::document::{Node, Value};

/// The field of an approval's output that holds the verdict.
pub const APPROVED: &str = "approved";
/// A deeper place is cut to this length, which keeps a use small.
const MAX_PLACE: usize = 4;

#[derive(Debug, Default)]
pub struct StepUses {
    pub uses: Vec<StepUse>,
    /// Of the step's own `output`, as `finish` sees it. They have no `step`.
    pub own: Vec<StepUse>,
    /// An expression names `approved` other than in a constant path, as in `item.approved` or a filter's argument.
    pub names_verdict: bool,
    /// An expression is `item` and nothing else.
    pub passes_item: bool,
}

#[derive(Clone, Debug)]
pub struct StepUse {
    pub step: Name,
    /// The constant accesses after `steps.NAME`.
    pub path: Vec<Access>,
    pub manner: Manner,
    /// The keys and indexes under which its expression stands in a list or a map.
    pub place: Vec<Access>,
    /// The expression asks whether there is a value, or replaces a null.
    pub allows_null: bool,
}

impl StepUse {
    fn new(step: Name, path: Vec<Access>, manner: Manner) -> Self {
        Self { step, path, manner, place: Vec::new(), allows_null: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// Under `after`.
    Order,
    /// The value goes on unchanged, into an input or an output.
    Whole,
    /// The value is the list of a `for_each`.
    Elements,
    /// A condition, or something that is computed from the value.
    Computed,
}

impl StepUses {
    pub fn add_order(&mut self, step: &str) {
        self.uses.push(StepUse::new(step.into(), Vec::new(), Manner::Order));
    }

    /// As for `${{ output }}`.
    pub fn add_own_output(&mut self) {
        self.own.push(StepUse::new(Name::default(), vec![Access::Key("output".into())], Manner::Whole));
    }

    /// `lone` is the manner of a path that is all of its `${{ }}`.
    pub fn add(&mut self, node: &Node, lone: Manner) {
        self.add_at(node, lone, &mut Vec::new());
    }

    fn add_at(&mut self, node: &Node, lone: Manner, place: &mut Vec<Access>) {
        let mut add_part = |access: Access, part: &Node| {
            place.push(access);
            self.add_at(part, lone, place);
            place.pop();
        };
        match &*node.value {
            Value::List(items) => items.iter().enumerate().for_each(|(at, item)| add_part(Access::Index(at), item)),
            Value::Map(entries) => entries.iter().for_each(|(key, it)| add_part(Access::Key(key.into()), &it.value)),
            Value::Text(text) if Expression::occurs_in(text) => {
                self.scan(text, lone, &place[..place.len().min(MAX_PLACE)])
            }
            Value::Text(_) | Value::Atom(..) => {}
        }
    }

    /// Errors are reported when the expression is compiled.
    fn scan(&mut self, text: &str, lone: Manner, place: &[Access]) {
        let tokens: Vec<Token> = tokenize(text, false, SYNTAX.clone()).map_while(Result::ok).map(|it| it.0).collect();
        let is_lone = |start: usize, end: usize| {
            matches!(tokens[..start].last(), Some(Token::VariableStart))
                && matches!(tokens[end..], [Token::VariableEnd, ..] | [Token::Pipe, Token::Ident("tojson"), ..])
        };
        let allows_null = |start: usize, end: usize| {
            use Token::{Eq, Ident, Ne, Pipe};
            matches!(tokens[..start].last(), Some(Ident("not" | "if" | "elif" | "and" | "or") | Eq | Ne))
                || matches!(
                    tokens[end..],
                    [Pipe, Ident("default" | "d"), ..] | [Ident("is" | "or" | "and") | Eq | Ne, ..]
                )
        };
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let (start, is_name) = (at, !matches!(tokens[..at].last(), Some(Token::Dot | Token::Pipe)));
            at += 1;
            match token {
                Token::Ident("steps") if is_name => {
                    let (path, lengths): (Vec<_>, Vec<_>) = accesses(&tokens[at..]).unzip();
                    at += lengths.iter().sum::<usize>();
                    let mut path = path.into_iter();
                    if let Some(Access::Key(step)) = path.next() {
                        let manner = if is_lone(start, at) { lone } else { Manner::Computed };
                        let (place, allows_null) = (place.to_vec(), allows_null(start, at));
                        self.uses.push(StepUse { step, path: path.collect(), manner, place, allows_null });
                    }
                }
                // Its accesses are scanned again, so that `output.approved` names the verdict.
                Token::Ident("output") if is_name => {
                    let (path, lengths): (Vec<_>, Vec<_>) = accesses(&tokens[at..]).unzip();
                    let manner =
                        if is_lone(start, at + lengths.iter().sum::<usize>()) { lone } else { Manner::Computed };
                    let path = [Access::Key("output".into())].into_iter().chain(path).collect();
                    self.own.push(StepUse::new(Name::default(), path, manner));
                }
                Token::Ident("item") => self.passes_item |= lone == Manner::Whole && is_lone(start, at),
                Token::Ident(APPROVED) => self.names_verdict = true,
                // Also as the end of a dotted attribute, such as "sign.approved".
                Token::Str(text) => self.names_verdict |= text.rsplit('.').next() == Some(APPROVED),
                _ => {}
            }
        }
    }
}
