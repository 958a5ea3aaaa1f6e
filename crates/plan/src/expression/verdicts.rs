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

#[derive(Debug, Default)]
pub struct StepUses {
    pub uses: Vec<StepUse>,
    /// An expression names `approved` other than in a constant path, as in `item.approved` or a filter's argument.
    pub names_verdict: bool,
    /// An expression is `item` and nothing else.
    pub passes_item: bool,
}

#[derive(Debug)]
pub struct StepUse {
    pub step: Name,
    /// The constant accesses after `steps.NAME`.
    pub path: Vec<Access>,
    pub manner: Manner,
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
        self.uses.push(StepUse { step: step.into(), path: Vec::new(), manner: Manner::Order });
    }

    /// `lone` is the manner of a path that is all of its `${{ }}`.
    pub fn add(&mut self, node: &Node, lone: Manner) {
        match &*node.value {
            Value::Text(text) if Expression::occurs_in(text) => self.scan(text, lone),
            Value::List(items) => items.iter().for_each(|item| self.add(item, lone)),
            Value::Map(entries) => entries.values().for_each(|entry| self.add(&entry.value, lone)),
            Value::Text(_) | Value::Atom(..) => {}
        }
    }

    /// Errors are reported when the expression is compiled.
    fn scan(&mut self, text: &str, lone: Manner) {
        let tokens: Vec<Token> = tokenize(text, false, SYNTAX.clone()).map_while(Result::ok).map(|it| it.0).collect();
        let is_lone = |start: usize, end: usize| {
            matches!(tokens[..start].last(), Some(Token::VariableStart))
                && matches!(tokens[end..], [Token::VariableEnd, ..] | [Token::Pipe, Token::Ident("tojson"), ..])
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
                        self.uses.push(StepUse { step, path: path.collect(), manner });
                    }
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
