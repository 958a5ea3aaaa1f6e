//! Every filter, test and method. A call goes through `call`, which refuses missing operands and charges fuel.

mod dates;
mod json;
mod lists;
mod methods;
mod numbers;
mod predicates;
mod regex;
mod sorting;
mod text;

use minijinja::{Error, State, Value};
use ripieno_core::shorten;

use super::{
    errors::{invalid, show},
    missing::{self, Miss},
    weights::charge,
};

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Filter,
    Test,
    Method,
}

impl Kind {
    fn functions(self) -> &'static [Function] {
        match self {
            Self::Filter => FILTERS,
            Self::Test => TESTS,
            Self::Method => METHODS,
        }
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> + Clone {
        self.functions().iter().flat_map(|function| function.names).copied()
    }

    fn find(self, name: &str) -> Result<&'static Function, Error> {
        let found = self.functions().iter().find(|function| function.names.contains(&name));
        found.ok_or_else(|| invalid(format!("there is no {self} {:?}", shorten(name, 100))))
    }
}

type Body = fn(&mut State, &Call) -> Result<Value, Error>;

/// Functions that share a body, which tells them apart by `Call::name`.
struct Function {
    names: &'static [&'static str],
    body: Body,
    operands: Operands,
}

#[derive(PartialEq)]
enum Operands {
    /// All of them are paid for in full before the body runs.
    Weighed,
    /// The body does not look inside them, or pays as it does.
    Unweighed,
    /// As `Unweighed`, and they may be missing.
    MaybeMissing,
}

const fn weighed(names: &'static [&'static str], body: Body) -> Function {
    Function { names, body, operands: Operands::Weighed }
}

const fn unweighed(names: &'static [&'static str], body: Body) -> Function {
    Function { names, body, operands: Operands::Unweighed }
}

const fn forgiving(names: &'static [&'static str], body: Body) -> Function {
    Function { names, body, operands: Operands::MaybeMissing }
}

const FILTERS: &[Function] = &[
    forgiving(&["default", "d"], default),
    unweighed(&["length", "count", "list", "items", "reverse"], builtin_filter),
    weighed(&["string"], text::string),
    weighed(&["pprint", "batch", "slice", "zip"], builtin_filter),
    unweighed(&["attr"], lists::attr),
    unweighed(&["first", "last"], lists::end),
    unweighed(&["map"], lists::map),
    unweighed(&["select", "reject", "selectattr", "rejectattr"], lists::select),
    unweighed(&["flatten"], lists::flatten),
    weighed(&["chain"], lists::chain),
    weighed(&["join"], lists::join),
    weighed(&["sum"], lists::sum),
    weighed(&["unique"], lists::unique),
    unweighed(&["sort"], sorting::sort),
    unweighed(&["min", "max"], sorting::extreme),
    unweighed(&["dictsort"], sorting::dictsort),
    unweighed(&["groupby"], sorting::groupby),
    unweighed(&["bool"], numbers::bool),
    weighed(&["int"], numbers::int),
    weighed(&["float"], numbers::float),
    weighed(&["round"], numbers::round),
    weighed(&["abs"], numbers::abs),
    weighed(&["upper", "lower", "title", "capitalize", "replace", "indent", "escape", "e", "safe"], text::builtin),
    weighed(&["trim"], text::trim),
    weighed(&["split"], text::split),
    weighed(&["lines"], text::lines),
    weighed(&["format"], text::printf),
    weighed(&["truncate"], text::truncate),
    weighed(&["regex_search"], regex::search),
    weighed(&["regex_findall"], regex::find_all),
    weighed(&["regex_replace"], regex::replace),
    weighed(&["regex_escape"], regex::escape),
    unweighed(&["tojson"], json::to_json),
    weighed(&["fromjson"], json::from_json),
    weighed(&["strftime"], dates::strftime),
];

const TESTS: &[Function] = &[
    forgiving(&["defined", "undefined"], predicates::defined),
    unweighed(&["none", "boolean", "number", "integer", "int", "float", "string"], builtin_test),
    unweighed(&["mapping", "sequence", "iterable", "safe", "escaped"], builtin_test),
    weighed(&["lower", "upper", "sameas"], builtin_test),
    weighed(&["startingwith", "endingwith"], predicates::affix),
    unweighed(&["eq", "equalto", "==", "ne", "!="], predicates::equality),
    unweighed(&["lt", "lessthan", "<", "le", "<=", "gt", "greaterthan", ">", "ge", ">="], predicates::order),
    unweighed(&["in"], predicates::is_in),
    weighed(&["true", "false"], predicates::boolean),
    unweighed(&["odd", "even", "divisibleby"], predicates::divisibility),
    weighed(&["match", "search"], regex::is_match),
    weighed(&["filter", "test"], predicates::exists),
];

const METHODS: &[Function] = &[
    weighed(&["upper", "lower", "title", "capitalize", "find", "rfind", "startswith", "endswith"], methods::of_text),
    weighed(&["isalnum", "isalpha", "isascii", "isdigit", "isnumeric"], methods::of_text),
    weighed(&["islower", "isupper", "isspace"], methods::of_text),
    weighed(&["strip", "lstrip", "rstrip"], methods::strip),
    weighed(&["removeprefix", "removesuffix"], methods::remove_affix),
    weighed(&["split", "rsplit"], text::split),
    weighed(&["splitlines"], methods::split_lines),
    weighed(&["replace"], text::builtin),
    weighed(&["join"], methods::join),
    weighed(&["format"], methods::format),
    weighed(&["count"], methods::count),
    unweighed(&["keys", "values", "items"], methods::of_object),
    unweighed(&["get"], methods::get),
    weighed(&["cycle", "changed"], methods::of_loop),
];

/// The first of `operands` is the value that is filtered or tested, or whose method is called.
pub fn call(state: &mut State, kind: Kind, name: &str, operands: &[Value]) -> Result<Value, Error> {
    kind.find(name)?.call(state, name, operands)
}

impl Function {
    fn call(&self, state: &mut State, name: &str, operands: &[Value]) -> Result<Value, Error> {
        for operand in operands {
            if self.operands != Operands::MaybeMissing {
                missing::require(state, operand)?;
            }
            if self.operands == Operands::Weighed {
                charge(state, operand)?;
            }
        }
        let (value, arguments) = operands.split_first().ok_or_else(|| invalid(format!("`{name}` needs a value")))?;
        (self.body)(state, &Call { name, value, arguments, operands })
    }
}

struct Call<'a> {
    name: &'a str,
    value: &'a Value,
    /// Those with names come last, as one value.
    arguments: &'a [Value],
    /// The value, and then the arguments.
    operands: &'a [Value],
}

impl Call<'_> {
    fn positional(&self) -> &[Value] {
        &self.arguments[..self.arguments.len() - usize::from(self.named().is_some())]
    }

    fn named(&self) -> Option<&Value> {
        self.arguments.last().filter(|last| last.is_kwargs())
    }

    /// The argument for each of `parameters`, whether it was given by position or by name.
    fn bind<const N: usize>(&self, parameters: [&str; N]) -> Result<[Option<Value>; N], Error> {
        let refuse = |why: &str| Err(invalid(format!("{why}; write {}({})", self.name, parameters.join(", "))));
        if self.positional().len() > N {
            return refuse("too many arguments");
        }
        let mut bound = std::array::from_fn(|index| self.positional().get(index).cloned());
        let Some(named) = self.named() else { return Ok(bound) };
        for name in named.try_iter()? {
            match parameters.iter().position(|parameter| name.as_str() == Some(parameter)) {
                Some(index) if bound[index].is_none() => bound[index] = Some(named.get_item(&name)?),
                Some(index) => return refuse(&format!("`{}` is given twice", parameters[index])),
                None => return refuse(&format!("unknown argument {:?}", shorten(name.as_str().unwrap_or(""), 100))),
            }
        }
        Ok(bound)
    }

    fn needs(&self, what: &str, got: Option<&Value>) -> Error {
        invalid(format!(
            "`{}` needs {what}{}",
            self.name,
            got.map_or(String::new(), |got| format!(", not {}", show(got)))
        ))
    }

    /// The value, which must be text.
    fn text(&self) -> Result<&str, Error> {
        self.value.as_str().ok_or_else(|| self.needs("text", Some(self.value)))
    }

    fn text_argument<'v>(&self, argument: &'v Option<Value>, parameter: &str) -> Result<&'v str, Error> {
        let text = argument.as_ref().and_then(Value::as_str);
        text.ok_or_else(|| self.needs(&format!("text as its `{parameter}`"), argument.as_ref()))
    }

    /// `None` if the argument is absent or null.
    fn count_argument(&self, argument: &Option<Value>, parameter: &str) -> Result<Option<usize>, Error> {
        let Some(count) = given(argument) else { return Ok(None) };
        let refusal = || self.needs(&format!("a whole number from 0 up as its `{parameter}`"), Some(count));
        count.as_usize().map(Some).ok_or_else(refusal)
    }
}

/// As in Python, null stands for an argument that is left out.
fn given(argument: &Option<Value>) -> Option<&Value> {
    argument.as_ref().filter(|argument| !argument.is_none())
}

fn flag(state: &State, argument: &Option<Value>) -> Result<bool, Error> {
    argument.as_ref().map_or(Ok(false), |flag| super::convert::condition(state, flag))
}

fn builtin_filter(state: &mut State, call: &Call) -> Result<Value, Error> {
    state.apply_filter(call.name, call.operands)
}

fn builtin_test(state: &mut State, call: &Call) -> Result<Value, Error> {
    state.perform_test(call.name, call.operands).map(Value::from)
}

fn nothing_to_choose(state: &State, filter: &str) -> Value {
    missing::note(state, Miss::Empty { filter: filter.into() })
}

/// Unlike Jinja's, it replaces null too.
fn default(state: &mut State, call: &Call) -> Result<Value, Error> {
    let [replacement, if_false] = call.bind(["default_value", "boolean"])?;
    let (value, replacement) = (call.value, replacement.unwrap_or_else(|| Value::from("")));
    let is_absent = value.is_undefined() || value.is_none() || (flag(state, &if_false)? && !value.is_true());
    missing::accept(state, if is_absent { value } else { &replacement });
    Ok(if is_absent { replacement } else { value.clone() })
}
