//! A JSON value with expressions in its strings.

use ripieno_core::{Error, Json};

use super::{
    Fuel, Scope,
    document::{Node, Value},
    expression::Expression,
    problem::Span,
};

#[derive(Debug)]
pub enum Template {
    Constant(Json),
    Expression(Box<Expression>),
    List(Vec<Template>),
    /// Keys are JSON strings.
    Map(Vec<(Json, Template)>),
}

impl Template {
    pub(super) fn compile(node: &Node, expression: &mut dyn FnMut(&str, &Span) -> Expression) -> Self {
        let template = match &*node.value {
            Value::Text(text) if Expression::occurs_in(text) => {
                Self::Expression(Box::new(expression(text, &node.span)))
            }
            Value::Text(_) | Value::Atom(..) => Self::Constant(node.to_json()),
            Value::List(items) => Self::List(items.iter().map(|item| Self::compile(item, expression)).collect()),
            Value::Map(entries) => Self::Map(
                entries.iter().map(|(key, entry)| (Json::of(key), Self::compile(&entry.value, expression))).collect(),
            ),
        };
        let constant = match &template {
            Self::List(items) => items.iter().map(Self::constant).collect::<Option<Vec<_>>>().map(Json::list),
            Self::Map(entries) => entries
                .iter()
                .map(|(key, value)| key.as_str().zip(value.constant()))
                .collect::<Option<Vec<_>>>()
                .map(Json::map),
            _ => None,
        };
        constant.map_or(template, Self::Constant)
    }

    /// An expression of the compiler's own, which only reaches into a value.
    pub(super) fn path(path: &str) -> Self {
        let expression =
            Expression::compile(&format!("${{{{ {path} }}}}"), 0).unwrap_or_else(|_| Expression::stand_in());
        Self::Expression(Box::new(expression))
    }

    pub fn constant(&self) -> Option<&Json> {
        if let Self::Constant(json) = self { Some(json) } else { None }
    }

    /// Text with expressions in it, which always gives a string.
    pub(super) fn is_text(&self) -> bool {
        matches!(self, Self::Expression(expression) if expression.is_text())
    }

    /// It computes nothing, so it costs no more than the size of what it gives.
    pub fn only_selects(&self) -> bool {
        match self {
            Self::Constant(_) => true,
            Self::Expression(expression) => expression.is_path(),
            Self::List(items) => items.iter().all(Self::only_selects),
            Self::Map(entries) => entries.iter().all(|(_, value)| value.only_selects()),
        }
    }

    pub fn render(&self, scope: &dyn Scope, fuel: &mut Fuel) -> Result<Json, Error> {
        match self {
            Self::Constant(json) => Ok(json.clone()),
            Self::Expression(expression) => expression.evaluate(scope, fuel),
            Self::List(_) | Self::Map(_) => {
                let mut draft = Draft::default();
                self.write(&mut draft, scope, fuel)?;
                Ok(draft.finish())
            }
        }
    }

    /// Null, false, zero and whatever is empty are false.
    pub fn holds(&self, scope: &dyn Scope, fuel: &mut Fuel) -> Result<bool, Error> {
        match self {
            Self::Expression(expression) => expression.holds(scope, fuel),
            _ => self.render(scope, fuel).map(|json| super::expression::is_true(&json)),
        }
    }

    fn write(&self, draft: &mut Draft, scope: &dyn Scope, fuel: &mut Fuel) -> Result<(), Error> {
        let comma = |index| if index > 0 { "," } else { "" };
        match self {
            Self::List(items) => {
                draft.text.push('[');
                for (index, item) in items.iter().enumerate() {
                    draft.text.push_str(comma(index));
                    item.write(draft, scope, fuel)?;
                }
                draft.text.push(']');
            }
            Self::Map(entries) => {
                draft.text.push('{');
                for (index, (key, value)) in entries.iter().enumerate() {
                    draft.text.extend([comma(index), key.text(), ":"]);
                    value.write(draft, scope, fuel)?;
                }
                draft.text.push('}');
            }
            _ => {
                let json = self.render(scope, fuel)?;
                fuel.check_size("a value", draft.size() + json.size())?;
                draft.add(json);
            }
        }
        Ok(())
    }
}

/// A list or object whose large values are copied in only once its size is known, and allowed.
#[derive(Default)]
struct Draft {
    text: String,
    /// Each with its place in `text`.
    large: Vec<(usize, Json)>,
    large_bytes: usize,
}

impl Draft {
    fn size(&self) -> usize {
        self.text.len() + self.large_bytes
    }

    fn add(&mut self, json: Json) {
        if json.size() < Json::LARGE_BYTES {
            return self.text.push_str(json.text());
        }
        self.large_bytes += json.size();
        self.large.push((self.text.len(), json));
    }

    fn finish(self) -> Json {
        if self.large.is_empty() {
            return Json::trusted(self.text);
        }
        let (mut text, mut done) = (String::with_capacity(self.size()), 0);
        for (place, json) in self.large {
            text.extend([&self.text[done..place], json.text()]);
            done = place;
        }
        Json::trusted(text + &self.text[done..])
    }
}
