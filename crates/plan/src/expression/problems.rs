//! Mistakes in expressions that are found before anything runs, in plans and in suites.

use super::{Expression, library::Kind, tautology::why_always_true};
use crate::{
    Problems,
    document::{Node, Value},
    problem::Span,
};

impl Problems {
    /// Reports each filter, test and method that does not exist. `place` starts the message.
    pub(crate) fn check_calls(&mut self, expression: &Expression, span: &Span, place: &str) {
        for callee in expression.calls.iter().filter(|callee| callee.kind.names().all(|name| name != callee.name)) {
            let report = |problems: &mut Self| {
                let message = format!("{place}: there is no {} {:?}", callee.kind, callee.name);
                let other =
                    [Kind::Filter, Kind::Method].into_iter().find(|kind| kind.names().any(|name| name == callee.name));
                match other.filter(|_| !callee.is_quoted) {
                    Some(Kind::Filter) => {
                        problems.advise(span, message, &format!("it is a filter: write x | {}", callee.name))
                    }
                    Some(_) => problems.advise(span, message, &format!("it is a method: write x.{}(…)", callee.name)),
                    None => problems.unknown(span, message, &callee.name, callee.kind.names()),
                }
            };
            if callee.is_quoted || callee.kind == Kind::Method { self.on_admission(report) } else { report(self) }
        }
    }

    /// Refuses a condition that is true whatever the data, or that is a list or a map. `subject` starts the message.
    pub(crate) fn check_condition(&mut self, node: &Node, subject: &str) {
        self.on_admission(|problems| {
            let mut misshapen = |advice| {
                problems.advise(&node.span, format!("{subject} must be true, false or one expression"), advice);
            };
            match &*node.value {
                Value::List(_) => misshapen("a list is not a condition; join its parts inside one ${{ a and b }}"),
                Value::Map(_) => {
                    misshapen("a map is not a condition; write it as \"${{ … }}\", with the $ and the quotes")
                }
                Value::Atom(json, _) if !json.is_true() && super::is_true(json) => {
                    misshapen("to run always, write true")
                }
                Value::Atom(json, _) if json.is_null() => misshapen("it is empty; write the condition, or remove it"),
                Value::Atom(..) => {}
                Value::Text(source) => {
                    if let Some(why) = why_always_true(source) {
                        problems.advise(&node.span, format!("{subject} is true whatever the data"), why);
                    }
                }
            }
        });
    }
}
