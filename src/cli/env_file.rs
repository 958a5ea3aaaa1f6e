//! The environment, with the variables of a `.env` file beneath it.

use std::{collections::BTreeMap, path::Path};

use super::{check::read_text, exit::Stop};
use crate::setting::environment;

pub const ENV_FILE: &str = ".env";

/// Stands for a plain `$` while the file is parsed. Unicode keeps this code point out of all text.
const PLAIN_DOLLAR: &str = "\u{fdd0}";

#[derive(Clone, Default)]
pub struct Variables {
    /// Only those that the real environment leaves unset or blank.
    pub from_file: BTreeMap<String, String>,
}

impl Variables {
    /// A missing file sets nothing. No error shows any of the file's text.
    pub fn read(path: &Path) -> Result<Self, Stop> {
        // A folder of this name is a virtual environment.
        if !path.is_file() {
            return Ok(Self::default());
        }
        let mut from_file = parse(&read_text(path)?).map_err(|line| {
            Stop::Usage(format!(
                "{}, line {line}: write NAME=value, and put single quotes around a value with spaces, quotes or backslashes",
                path.display()
            ))
        })?;
        from_file.retain(|name, _| environment(name).is_none());
        Ok(Self { from_file })
    }

    /// The value, unless it is blank.
    pub fn get(&self, name: &str) -> Option<String> {
        let from_file = || Some(self.from_file.get(name)?.trim().to_owned()).filter(|value| !value.is_empty());
        environment(name).or_else(from_file)
    }
}

/// The error is the number of the line with the mistake.
fn parse(text: &str) -> Result<BTreeMap<String, String>, usize> {
    // The library would take the `$word` in a password for a variable, and drop it.
    let text = text.replace("\\$", "\\\u{fdd1}").replace("${", "\u{fdd1}{").replace('$', PLAIN_DOLLAR);
    let text = text.replace('\u{fdd1}', "$").replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let entry = |entry: dotenvy::Result<(String, String)>| match entry {
        Ok((name, value)) => Ok((name, value.replace(PLAIN_DOLLAR, "$"))),
        Err(dotenvy::Error::LineParse(wrong, _)) => {
            let wrong = wrong.lines().next().unwrap_or_default().trim();
            let is_it = |line: &str| line.contains(wrong) && !line.trim_start().starts_with('#');
            Err(text.lines().position(is_it).unwrap_or(0) + 1)
        }
        Err(_) => Err(1),
    };
    dotenvy::from_read_iter(text.as_bytes()).map(entry).collect()
}
