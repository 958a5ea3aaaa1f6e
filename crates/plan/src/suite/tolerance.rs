//! Comparing an output with what was expected, or with an earlier one.

use std::{fmt, str::FromStr};

use ripieno_core::{Json, Limits, Shape, shorten};

/// How far a number may be from the one that it is compared with.
#[derive(Clone, Copy, Debug)]
pub enum Tolerance {
    Absolute(f64),
    /// As a share of that one.
    Relative(f64),
}

pub(super) fn percentage(text: &str) -> Option<f64> {
    text.trim().strip_suffix('%')?.trim().parse().ok().map(|percent: f64| percent / 100.0)
}

impl FromStr for Tolerance {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let tolerance = percentage(text).map(Self::Relative).or_else(|| text.trim().parse().ok().map(Self::Absolute));
        tolerance
            .filter(|(Self::Absolute(size) | Self::Relative(size))| (0.0..f64::INFINITY).contains(size))
            .ok_or("write a number such as 0.01, or a percentage such as 5%")
    }
}

/// Where in an output a value stands, as an expression would reach it.
struct JsonPath<'a>(Option<&'a JsonPath<'a>>, fmt::Arguments<'a>, usize);

impl fmt::Display for JsonPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |outer| outer.fmt(f)).and_then(|()| f.write_fmt(self.1))
    }
}

fn start(json: &Json) -> impl fmt::Display {
    shorten(json.text(), 200).into_owned()
}

impl Tolerance {
    pub const EXACT: Self = Self::Absolute(0.0);

    /// The first way in which the output misses. Its objects may have more keys than are expected.
    pub fn miss(self, output: &Json, expected: &Json) -> Option<String> {
        self.compare(&JsonPath(None, format_args!("output"), 0), output, expected, false)
    }

    /// The same, but a key that is new is a change too.
    pub fn change(self, output: &Json, earlier: &Json) -> Option<String> {
        self.compare(&JsonPath(None, format_args!("output"), 0), output, earlier, true)
    }

    fn compare(self, place: &JsonPath, found: &Json, wanted: &Json, is_closed: bool) -> Option<String> {
        let inner = |step: fmt::Arguments, found, wanted| {
            self.compare(&JsonPath(Some(place), step, place.2 + 1), found, wanted, is_closed)
        };
        let is_same = match (found.shape(), wanted.shape()) {
            _ if place.2 > Limits::MAX_DEPTH => found == wanted,
            (Shape::Map(found), Shape::Map(wanted)) => {
                let miss = wanted.iter().find_map(|(key, wanted)| match found.get(key) {
                    Some(found) => inner(format_args!(".{key}"), found, wanted),
                    None => Some(format!("{place} has no {key:?}")),
                });
                let new = || found.keys().find(|key| is_closed && !wanted.contains_key(*key));
                return miss.or_else(|| new().map(|key| format!("{place} has a new {key:?}")));
            }
            (Shape::List(found), Shape::List(wanted)) if found.len() == wanted.len() => {
                return (0..found.len())
                    .find_map(|index| inner(format_args!("[{index}]"), &found[index], &wanted[index]));
            }
            (Shape::Number, Shape::Number) => self.admits(found.text(), wanted.text()),
            (Shape::Text(found), Shape::Text(wanted)) => found == wanted,
            _ => found == wanted,
        };
        (!is_same).then(|| format!("{place} is {}, not {}", start(found), start(wanted)))
    }

    fn admits(self, found: &str, wanted: &str) -> bool {
        let float = |text: &str| text.parse().unwrap_or(f64::NAN);
        let allowed = match self {
            Self::Absolute(distance) => distance,
            Self::Relative(share) => share * float(wanted).abs(),
        };
        // Integers are not rounded to floats, which would make neighbours among large ones equal.
        let distance = match (found.parse::<i128>(), wanted.parse::<i128>()) {
            (Ok(found), Ok(wanted)) => found.abs_diff(wanted) as f64,
            _ if allowed == 0.0 && ![found, wanted].concat().contains(['.', 'e', 'E']) => f64::INFINITY,
            _ => (float(found) - float(wanted)).abs(),
        };
        // In binary, 1.1 is a little more than 0.1 from 1.
        found == wanted || distance <= allowed * (1.0 + 1e-9)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(tolerance: &str, output: &str, expected: &str, miss: &str) {
        let [output, expected] = [output, expected].map(|text| Json::parse(text.into()).unwrap());
        assert_eq!(tolerance.parse::<Tolerance>().unwrap().miss(&output, &expected).unwrap_or_default(), miss);
    }

    #[test]
    fn a_number_is_the_same_however_it_is_written_and_large_neighbours_differ() {
        check("0", "1200.0", "1.2e3", "");
        check("0", "9007199254740993", "9007199254740992", "output is 9007199254740993, not 9007199254740992");
        let (huge, next) = (format!("1{}", "0".repeat(40)), format!("1{}1", "0".repeat(39)));
        check("0", &huge, &huge, "");
        check("0", &huge, &next, &format!("output is {huge}, not {next}"));
        check("5", "\"1\"", "1", "output is \"1\", not 1");
    }

    #[test]
    fn a_tolerance_includes_its_ends() {
        check("0.1", "[1.1, 0.9]", "[1, 1]", "");
        check("0.1", "[1.1, 1.11]", "[1, 1]", "output[1] is 1.11, not 1");
        check("5%", "[-105, 95]", "[-100, 100]", "");
        check("5%", "0.001", "0", "output is 0.001, not 0");
    }

    #[test]
    fn only_expected_keys_count_but_a_new_key_is_a_change() {
        check("0", r#"{"b": {"c": "\u4f60", "d": 1}, "a": 1}"#, r#"{"a": 1, "b": {"c": "你"}}"#, "");
        check("0", r#"{"b": {}}"#, r#"{"b": {"c": null}}"#, "output.b has no \"c\"");
        check("0", "[1, 2]", "[1]", "output is [1, 2], not [1]");
        let [output, earlier] = [r#"{"a": 1}"#, "{}"].map(|text| Json::parse(text.into()).unwrap());
        assert_eq!(Tolerance::EXACT.change(&output, &earlier).unwrap(), "output has a new \"a\"");
    }
}
