//! JSON Schema that is safe to take from anyone: no reference leaves the document, patterns run in linear time, and
//! a check costs at most a multiple of its instance's size.

mod instance;
mod keywords;
mod metered;
mod relax;

use jsonschema::{PatternOptions, Validator, error::ValidationErrorKind};
use ripieno_core::{Code, Error, Json, shorten};
use serde::Serialize;
use serde_json::{Value, json};

pub(super) use self::keywords::Slip;
use self::metered::{Metered, Part};

const MAX_ISSUES: usize = 20;

/// One thing wrong with an output, in the shape that feedback has.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Issue {
    pub item: String,
    pub detail: String,
}

impl Issue {
    pub fn summary(issues: &[Issue]) -> String {
        issues.iter().map(|issue| format!("{}: {}", issue.item, issue.detail)).collect::<Vec<_>>().join("; ")
    }
}

pub struct Schema {
    validator: Validator<Metered>,
    source: Json,
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.source.fmt(f)
    }
}

fn validator(schema: &Value) -> Result<Validator<Metered>, Slip> {
    let options = jsonschema::options_for::<Metered>()
        .offline()
        .with_pattern_options(PatternOptions::regex().size_limit(1 << 20));
    options.build(schema).map_err(|error| keywords::explain(&error))
}

/// Whether the validator can run a pattern, which it does only in linear time.
fn is_linear(pattern: &str) -> bool {
    validator(&json!({"pattern": pattern, "patternProperties": {pattern: {"type": "string"}}})).is_ok()
}

fn parse(source: &Json) -> Result<Value, Slip> {
    serde_json::from_str(source.text()).map_err(|error| Slip::error(format!("it cannot be read: {error}"), None))
}

impl Schema {
    /// The error completes a sentence that starts with the schema's name.
    pub fn compile(source: &Json) -> Result<Self, String> {
        Self::build(source).map_err(|slip| slip.refusal())
    }

    /// For a schema that a person wrote, in which a misspelt keyword is an error too.
    pub fn compile_written(source: &Json) -> Result<Self, String> {
        let slip = Self::slips(source).into_iter().find(|slip| slip.is_error);
        slip.map_or_else(|| Self::compile(source), |slip| Err(slip.refusal()))
    }

    /// For the schema of a worker or a tool. A pattern that the server cannot run is left for its owner to check.
    pub fn compile_declared(source: &Json) -> Result<Self, String> {
        let relax = |schema: Value| match validator(&schema) {
            Ok(exact) => Ok(exact),
            Err(_) => match relax::relaxed(&schema).map(|relaxed| validator(&relaxed)) {
                Some(Ok(relaxed)) => Ok(relaxed),
                // Such as when a reference points into a part that was taken out. Then all of it is left to its owner.
                _ => validator(&relax::blanked(&schema)).and_then(|_| validator(&Value::Bool(true))),
            },
        };
        let validator = parse(source).and_then(relax).map_err(|slip| slip.refusal())?;
        Ok(Self { validator, source: source.clone() })
    }

    pub(super) fn build(source: &Json) -> Result<Self, Slip> {
        Ok(Self { validator: validator(&parse(source)?)?, source: source.clone() })
    }

    /// The misspelt keywords and types in a schema.
    pub(super) fn slips(source: &Json) -> Vec<Slip> {
        parse(source).map(|schema| keywords::slips(&schema)).unwrap_or_default()
    }

    pub fn source(&self) -> &Json {
        &self.source
    }

    /// Empty if `json` fits. Each issue's item is a JSON pointer into it.
    pub fn issues(&self, json: &Json) -> Result<Vec<Issue>, Error> {
        if let Err(error) = instance::check_readable(json) {
            return Ok(vec![Issue { item: "/".into(), detail: format!("cannot be checked: {error}") }]);
        }
        let budget = 200_000 + 16 * json.size();
        if metered::within(budget, || self.validator.is_valid(Part::of(json.clone()))).ok_or_else(too_costly)? {
            return Ok(Vec::new());
        }
        let describe = |error: jsonschema::ValidationError| {
            let item = Some(error.instance_path().as_str()).filter(|path| !path.is_empty()).unwrap_or("/");
            let shown = shorten(&error.instance().to_string(), instance::SHOWN_BYTES).into_owned();
            let detail = match error.kind() {
                // The validator would count the items of the preview.
                ValidationErrorKind::AdditionalItems { limit } => format!("{shown} has more than {limit} items"),
                _ => error.masked_with(shown).to_string(),
            };
            Issue { item: shorten(item, 200).into(), detail: shorten(&detail, instance::DETAIL_BYTES).into() }
        };
        // The validator gathers every error before it yields one, so the listing gets little fuel.
        let all = metered::within(20_000, || {
            self.validator.iter_errors(Part::of(json.clone())).take(MAX_ISSUES).map(describe).collect()
        });
        let first = || {
            metered::within(20_000 + 4 * json.size(), || {
                self.validator.validate(Part::of(json.clone())).err().map(describe).into_iter().collect()
            })
        };
        let vague = || vec![Issue { item: "/".into(), detail: "it fails the schema in too many ways to list".into() }];
        Ok(all.or_else(first).unwrap_or_else(vague))
    }

    /// Refuses `json` with `code` if it does not fit. `what` names it and the schema.
    pub fn require(&self, json: &Json, code: Code, what: &str) -> Result<(), Error> {
        let issues = self.issues(json)?;
        if issues.is_empty() { Ok(()) } else { Err(code.error(format!("{what}: {}", Issue::summary(&issues)))) }
    }
}

fn too_costly() -> Error {
    Code::LimitExceeded
        .error("the schema takes too long to check against this value; simplify its alternatives and references")
}
