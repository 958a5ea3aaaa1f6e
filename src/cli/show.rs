//! Writing for people and for programs. Whatever came from a user or an agent is made harmless for a terminal here.

use std::{
    io::{self, Write},
    time::Duration,
};

use prost_types::Timestamp;
use ripieno_core::{NanoUsd, Unit, shorten};

use super::exit::Stop;
use crate::proto::{self, Amount, Event, Limit};

#[derive(Clone, Copy)]
pub struct Printer {
    pub json: bool,
}

impl Printer {
    pub fn line(self, text: &str) -> Result<(), Stop> {
        Ok(writeln!(io::stdout().lock(), "{text}")?)
    }

    /// The message with `--json`, and otherwise the text.
    pub fn either<M: prost::Name>(self, message: &M, text: impl FnOnce() -> String) -> Result<(), Stop> {
        self.line(&if self.json { proto::to_json(message)? } else { text() })
    }

    pub fn table<M: prost::Name, const N: usize>(
        self,
        items: &[M],
        heading: [&str; N],
        row: impl Fn(&M) -> [String; N],
    ) -> Result<(), Stop> {
        if self.json {
            return items.iter().try_for_each(|item| self.either(item, String::new));
        }
        let rows: Vec<[String; N]> = [heading.map(String::from)]
            .into_iter()
            .chain(items.iter().map(|item| row(item).map(|cell| plain(&cell))))
            .collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0)
        });
        rows.iter().try_for_each(|row| {
            let cells: Vec<_> = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| console::pad_str(cell, width, console::Alignment::Left, None))
                .collect();
            self.line(cells.join("  ").trim_end())
        })
    }
}

/// On one line, with no control character and nothing that reorders the text round it.
pub fn plain(text: &str) -> String {
    let is_risky = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut shown, c| {
        if is_risky(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

pub fn plain_lines(text: &str) -> String {
    text.lines().map(|line| plain(&line.replace('\t', " "))).collect::<Vec<_>>().join("\n")
}

/// `TASK_STATUS_RUNNING` as "running".
pub fn word(name: &str) -> String {
    name.rsplit('_').next().unwrap_or(name).to_lowercase()
}

pub fn time(time: Option<Timestamp>) -> String {
    time.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok())
        .map(|time| time.to_string())
        .unwrap_or_default()
}

pub fn elapsed(time: Duration) -> String {
    match time.as_millis() {
        millis @ ..1000 => format!("{millis}ms"),
        ..60_000 => format!("{:.1}s", time.as_secs_f64()),
        _ => humantime::format_duration(Duration::from_secs(time.as_secs())).to_string(),
    }
}

/// Only all is 100%, and only none is 0%.
pub fn percent(share: f64) -> String {
    let tenths = (share * 1000.0).round();
    format!("{}%", if share > 1e-9 && share < 1.0 - 1e-9 { tenths.clamp(1.0, 999.0) } else { tenths } / 10.0)
}

pub fn amount(amount: Option<Amount>) -> String {
    let Amount { tokens, nano_usd, calls } = amount.unwrap_or_default();
    if calls == 0 && tokens == 0 {
        "-".into()
    } else {
        format!("{}, {}, {}", Unit::Tokens.show(tokens), NanoUsd(nano_usd), Unit::Calls.show(calls))
    }
}

pub fn limit(limit: Option<Limit>) -> String {
    let Limit { tokens, nano_usd, calls } = limit.unwrap_or_default();
    let parts: Vec<String> =
        Unit::ALL.iter().zip([tokens, nano_usd, calls]).filter_map(|(unit, most)| Some(unit.show(most?))).collect();
    if parts.is_empty() { "no limit".into() } else { parts.join(", ") }
}

/// A payload's text, or as much of it as came.
pub fn start(payload: &proto::Payload) -> &str {
    if payload.json.is_empty() { &payload.preview } else { &payload.json }
}

pub fn unsupported(claims: &[String]) -> Option<String> {
    (!claims.is_empty()).then(|| plain(&format!("no source supports: {}", claims.join("; "))))
}

pub fn error(error: &proto::Error) -> String {
    format!("{}: {}", error.code, error.message)
}

/// An event's type and what matters most in it.
pub fn event(event: &Event) -> String {
    let call = event.call.as_ref().map(|call| match call.charge {
        None => format!("{}, holding {}", call.model, amount(call.hold)),
        charge => {
            let notes = [
                call.estimated.then(|| " (an estimate)".into()),
                call.overrun.map(|overrun| format!(" (over its hold by {})", amount(Some(overrun)))),
            ];
            format!("{}, {}{}", call.model, amount(charge), notes.into_iter().flatten().collect::<String>())
        }
    });
    let parts = [
        Some(event.r#type.clone()),
        Some(event.step.clone()),
        (!event.part.is_empty()).then(|| format!("({})", event.part)),
        (!event.agent.is_empty()).then(|| format!("[{}]", event.agent)),
        (event.attempt > 1).then(|| format!("attempt {}", event.attempt)),
        (!event.tool.is_empty() && event.tool != event.agent).then(|| format!("[{}]", event.tool)),
        call,
        event
            .approval
            .as_ref()
            .filter(|_| matches!(event.r#type.as_str(), "approval.requested" | "question.asked"))
            .map(|approval| approval.question.clone()),
        event
            .memory
            .as_ref()
            .map(|entry| format!("{}/{}@{}", word(entry.layer().as_str_name()), entry.key, entry.version)),
        event.error.as_ref().map(error),
        event.fraction.map(|fraction| format!("{:.0}%", fraction * 100.0)),
        Some(event.text.clone()),
        Some(event.detail_json.clone()),
    ];
    plain(&shorten(&parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" "), 600))
}
