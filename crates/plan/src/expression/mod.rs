//! Jinja between `${{ }}`, over users' exact JSON and on limited fuel.

mod bridge;
mod compare;
mod convert;
mod errors;
mod guards;
mod library;
mod memory;
mod missing;
mod problems;
mod tautology;
#[cfg(test)]
mod tests;
mod tokens;
mod verdicts;
mod weights;

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value, machinery, syntax::SyntaxConfig};
use ripieno_core::{Code, Error, Json, Layer, Limits, Name, shorten};

use self::{
    errors::describe,
    memory::LazyLayer,
    missing::{MISSES, Misses},
    tokens::{Callee, Scan},
};
pub use self::{
    memory::LayerView,
    tokens::Access,
    verdicts::{APPROVED, Manner, StepUse, StepUses},
};
use crate::reply::Passed;

pub const STEP_FIELDS: [&str; 6] = ["output", "status", "error", "unsupported", "claims", "report"];
/// These are costly to make, so a step that is read whole does not have them.
const NAMED_FIELDS: [&str; 2] = ["claims", "report"];

/// What the names in an expression stand for.
pub trait Scope {
    fn name(&self, name: &str) -> Option<Json>;
    /// A field of `steps.NAME`.
    fn step(&self, name: &str, field: &str) -> Option<Json>;
    /// One key's value or, without a key, the whole layer as an object.
    fn memory(&self, layer: Layer, key: Option<&str>) -> Option<Json>;

    /// For an expression that computes its keys. Without a view, it gets the whole layer from `memory`.
    fn view(&self, _layer: Layer) -> Option<Box<dyn LayerView>> {
        None
    }

    /// A key or, without one, the whole layer has been read through its view.
    fn note_memory(&self, _layer: Layer, _key: Option<&str>) {}
}

/// What one value may cost. All of its expressions draw on the same fuel.
pub struct Fuel<'a> {
    limits: &'a Limits,
    used: u64,
}

impl<'a> Fuel<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, used: 0 }
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    fn burn(&mut self, units: u64) -> Result<(), Error> {
        self.used = self.used.saturating_add(units);
        if self.used > self.limits.expression_fuel {
            return Err(Limits::exceeded("it needs too much fuel", "expression_fuel", self.limits.expression_fuel));
        }
        Ok(())
    }

    /// Refuses a value that is still to be built.
    pub fn check_size(&self, what: &str, size: usize) -> Result<(), Error> {
        if size > self.limits.value_bytes {
            let found = format_args!("{what} would take at least {size} bytes");
            return Err(Limits::exceeded(found, "value_bytes", self.limits.value_bytes));
        }
        Ok(())
    }
}

const RESULT: &str = "__result";

pub(super) static SYNTAX: LazyLock<SyntaxConfig> = LazyLock::new(|| {
    let mut syntax = SyntaxConfig::builder();
    syntax.variable_delimiters("${{", "}}").block_delimiters("${%", "%}").comment_delimiters("${#", "#}");
    syntax.keep_trailing_newline(true).build().expect("the delimiters are distinct")
});

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    jinja.set_syntax(SYNTAX.clone());
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_formatter(bridge::insert);
    // A namespace can be made to hold itself, which would never be freed.
    for name in ["namespace", "debug"] {
        jinja.remove_global(name);
    }
    guards::install(&mut jinja);
    jinja
});

/// A string of a plan that has at least one tag in it.
#[derive(Debug, Default)]
pub struct Expression {
    source: String,
    /// Holds the one template. Unused if there is a `path`.
    jinja: Option<Environment<'static>>,
    /// A lone expression that only reaches into a value. It is followed without Jinja, which keeps every digit.
    path: Option<Vec<Access>>,
    is_text: bool,
    names: Vec<Name>,
    steps: Vec<(Name, Option<Name>)>,
    memory: Vec<(Option<Name>, Option<Name>)>,
    calls: Vec<Callee>,
    passes: Vec<Passed>,
}

impl Expression {
    pub fn occurs_in(text: &str) -> bool {
        ["${{", "${%", "${#"].iter().any(|tag| text.contains(tag))
    }

    pub fn stand_in() -> Self {
        Self::default()
    }

    pub fn compile(source: &str, fuel: u64) -> Result<Self, String> {
        let Scan { template, unsliced, lone, path, steps, memory, calls } = tokens::scan(source, SYNTAX.clone())?;
        let mut expression = Self {
            source: shorten(source.trim(), 120).into(),
            is_text: lone.is_none(),
            passes: Passed::read(lone.as_deref(), path.as_deref()),
            steps,
            memory,
            calls,
            ..Self::default()
        };
        if let Some(Access::Key(name)) = path.as_ref().and_then(|path| path.first()) {
            return Ok(Self { names: vec![name.clone()], path, ..expression });
        }
        let mut jinja = JINJA.clone();
        jinja.set_fuel(Some(fuel));
        let template = match lone {
            Some(lone) => {
                // On its own first, so that a syntax error speaks of what the user wrote.
                jinja.compile_expression(&lone).map_err(describe)?;
                format!("${{% set {RESULT} = ({lone}) %}}")
            }
            None => template,
        };
        jinja.add_template_owned("", template).map_err(describe)?;
        let readable = unsliced.as_ref().map_or_else(|| jinja.get_template(""), |text| jinja.template_from_str(text));
        let names = readable.map_err(describe)?.undeclared_variables(false);
        expression.names =
            names.iter().filter(|name| jinja.globals().all(|(global, _)| global != *name)).map(Name::from).collect();
        expression.names.sort();
        Ok(Self { jinja: Some(jinja), ..expression })
    }

    pub fn is_text(&self) -> bool {
        self.is_text
    }

    /// It only reaches into a value.
    pub fn is_path(&self) -> bool {
        self.path.is_some()
    }

    pub fn names(&self) -> &[Name] {
        &self.names
    }

    /// Each `steps.NAME` that it reads, with the field if one follows.
    pub fn steps(&self) -> &[(Name, Option<Name>)] {
        &self.steps
    }

    /// The outputs of which it gives the first that is not empty, unchanged.
    pub(crate) fn passes(&self) -> &[Passed] {
        &self.passes
    }

    /// Each use of `memory`, with the layer and the key as far as it names them.
    pub fn memory(&self) -> &[(Option<Name>, Option<Name>)] {
        &self.memory
    }

    pub fn evaluate(&self, scope: &dyn Scope, fuel: &mut Fuel) -> Result<Json, Error> {
        let result = match (&self.path, &self.jinja) {
            (Some(path), _) => follow(path, scope),
            (None, Some(jinja)) => self.run(jinja, scope, fuel),
            (None, None) => Ok(Json::null()),
        };
        result.map_err(|error| error.within(&self.source))
    }

    /// Evaluates it as a condition.
    pub fn holds(&self, scope: &dyn Scope, fuel: &mut Fuel) -> Result<bool, Error> {
        let value = bridge::to_value(&self.evaluate(scope, fuel)?);
        convert::truth(&value).map_err(|error| Code::ExpressionError.error(describe(error)).within(&self.source))
    }

    /// As much of memory as it reads. A whole layer has to be put together, which costs fuel.
    fn remembered(&self, scope: &dyn Scope, fuel: &mut Fuel, views: &mut Vec<Arc<LazyLayer>>) -> Result<Value, Error> {
        if self.memory.is_empty() {
            return Ok(Value::default());
        }
        let mut layers = Vec::new();
        for (layer, name) in Layer::ALL.into_iter().zip(Layer::NAMES) {
            // `memory` as a whole has only the task's own layers.
            let is_named = || self.memory.iter().any(|(read, _)| read.as_ref().is_some_and(|read| read == name));
            if layer == Layer::Private || layer == Layer::Conversation && !is_named() {
                continue;
            }
            let keys = self.memory.iter().filter(|(read, _)| read.as_ref().is_none_or(|read| read == name));
            let value = match keys.map(|(_, key)| key.as_deref()).collect::<Option<Vec<&str>>>() {
                Some(keys) => Value::from_pairs(
                    keys.into_iter().filter_map(|key| Some((key, bridge::to_value(&scope.memory(layer, Some(key))?)))),
                ),
                None if let Some(view) = scope.view(layer) => {
                    let lazy = LazyLayer::new(layer, view);
                    views.push(lazy.clone());
                    Value::from_dyn_object(lazy)
                }
                None => {
                    let Some(whole) = scope.memory(layer, None) else { continue };
                    fuel.burn(whole.size() as u64 / 64)?;
                    bridge::to_value(&whole)
                }
            };
            layers.push((name, value));
        }
        Ok(Value::from_pairs(layers))
    }

    /// As much of `steps` as it reads.
    fn finished(&self, scope: &dyn Scope) -> Value {
        let step = |reads: &[(Name, Option<Name>)]| {
            let name = &reads[0].0;
            // What is not a field's name may be a method, such as `get`, which can reach any field.
            let named = || reads.iter().map(|(_, field)| field.as_deref().filter(|it| STEP_FIELDS.contains(it)));
            let is_read =
                |field: &&str| named().any(|read| read.map_or(!NAMED_FIELDS.contains(field), |read| read == *field));
            let field = |field| Some((field, bridge::to_value(&scope.step(name, field)?)));
            (Value::from(name.as_str()), Value::from_pairs(STEP_FIELDS.into_iter().filter(is_read).filter_map(field)))
        };
        Value::from_pairs(self.steps.chunk_by(|(a, _), (b, _)| a == b).map(step))
    }

    fn run(&self, jinja: &Environment, scope: &dyn Scope, fuel: &mut Fuel) -> Result<Json, Error> {
        let mut views = Vec::new();
        let memory = self.remembered(scope, fuel, &mut views)?;
        let result = self.render(jinja, memory, scope, fuel);
        let settled = views.iter().try_for_each(|view| view.settle(scope, fuel));
        result.and_then(|json| settled.map(|()| json))
    }

    fn render(&self, jinja: &Environment, memory: Value, scope: &dyn Scope, fuel: &mut Fuel) -> Result<Json, Error> {
        let misses = Arc::new(Misses::default());
        let names = self.names.iter().map(|name| match name.as_str() {
            "steps" => ("steps", self.finished(scope)),
            "memory" => ("memory", memory.clone()),
            name => (name, bridge::maybe(scope.name(name))),
        });
        let context = Value::from_pairs(names.chain([(MISSES, Value::from_dyn_object(misses.clone()))]));
        let template = jinja.get_template("").map_err(|error| Code::Internal.error(describe(error)))?;
        let program = guards::guarded(&machinery::get_compiled_template(&template).instructions);
        let (blocks, mut text) = (BTreeMap::new(), String::new());
        let ended = machinery::eval(
            jinja,
            &program,
            context,
            &blocks,
            &mut machinery::make_string_output(&mut text),
            AutoEscape::None,
        );
        let state = match ended {
            Ok((_, state)) => state,
            Err(error) => {
                fuel.burn(if error.kind() == ErrorKind::OutOfFuel { u64::MAX } else { 0 })?;
                // How much a failed render used is not known, so the loop is told the worst.
                fuel.used = fuel.limits.expression_fuel;
                let why = if error.kind() == ErrorKind::UndefinedError { misses.explain() } else { describe(error) };
                return Err(Code::ExpressionError.error(why));
            }
        };
        fuel.burn(state.fuel_levels().map_or(0, |(used, _)| used))?;
        if self.is_text {
            return Ok(Json::of(&text));
        }
        let result = state.lookup(RESULT).unwrap_or_default();
        if missing::is_missing(&state, &result) {
            return Err(Code::ExpressionError.error(misses.explain()));
        }
        bridge::to_json(&result, fuel)
    }
}

fn follow(path: &[Access], scope: &dyn Scope) -> Result<Json, Error> {
    let (start, rest) = match path {
        [Access::Key(steps), Access::Key(name), Access::Key(field), rest @ ..] if steps == "steps" => {
            (scope.step(name, field), rest)
        }
        [Access::Key(memory), Access::Key(layer), Access::Key(key), rest @ ..] if memory == "memory" => {
            (layer.parse().ok().and_then(|layer| scope.memory(layer, Some(key))), rest)
        }
        [Access::Key(name), rest @ ..] => (scope.name(name), rest),
        _ => (None, path),
    };
    let missing = |why: String| Code::ExpressionError.error(format!("{why}; {}", missing::ADVICE));
    let mut json = start.ok_or_else(|| missing("it is undefined".into()))?;
    for access in rest {
        let part = match access {
            Access::Key(key) => json.field(key),
            Access::Index(index) => json.element(*index),
        };
        json = part.ok_or_else(|| {
            let has = json
                .is_object()
                .then(|| Vec::from_iter(json.fields().take(20).map(|(key, _)| shorten(&key, 40).into_owned())));
            missing(format!(
                "{} has no {access}{}",
                json.kind(),
                has.map(|keys| format!(", only {keys:?}")).unwrap_or_default()
            ))
        })?;
    }
    Ok(json)
}

pub fn is_true(json: &Json) -> bool {
    bridge::to_value(json).is_true()
}
