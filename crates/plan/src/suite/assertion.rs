//! An expression that has to be true of a task.

use ripieno_core::{Limits, Name, shorten};

use crate::{Fuel, Problems, Scope, document::Node, expression::Expression};

const NAMES: [&str; 6] = ["output", "input", "expect", "data", "task", "steps"];

pub struct Assertion {
    source: String,
    expression: Expression,
}

impl Assertion {
    pub(super) fn compile(node: &Node, problems: &mut Problems) -> Option<Self> {
        let source = node.word().unwrap_or_default();
        let expression = Expression::compile(source, Limits::default().expression_fuel);
        let expression = expression.map_err(|why| problems.add(&node.span, format!("bad assertion: {why}"))).ok()?;
        // Text would always count as true.
        if expression.is_text() {
            let advice = "put the whole condition inside one ${{ … }}, in quotes if it contains \": \"";
            problems.advise(&node.span, "an assertion must be one expression", advice);
        } else {
            problems.check_condition(node, "the assertion");
        }
        problems.check_calls(&expression, &node.span, "bad assertion");
        for name in expression.names().iter().filter(|name| !NAMES.contains(&name.as_str())) {
            problems.unknown(
                &node.span,
                format!("the assertion reads {name:?}, which means nothing here"),
                name,
                NAMES,
            );
        }
        Some(Self { source: shorten(source.trim(), 200).into(), expression })
    }

    /// The steps that it reads.
    pub fn steps(&self) -> impl Iterator<Item = &Name> {
        self.expression.steps().iter().map(|(name, _)| name)
    }

    /// Why it does not hold, if it does not.
    pub fn objection(&self, scope: &dyn Scope) -> Option<String> {
        match self.expression.holds(scope, &mut Fuel::new(&Limits::default())) {
            Ok(holds) => (!holds).then(|| format!("{} is false", self.source)),
            Err(error) => Some(error.message),
        }
    }
}
