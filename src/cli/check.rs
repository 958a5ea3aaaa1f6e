//! `ripieno check`, and the reading of files that users write.

use std::{fs, io, path::Path};

use miette::{GraphicalReportHandler, LabeledSpan, MietteDiagnostic, NamedSource, Report, Severity};
use ripieno_core::Unit;
use ripieno_plan::{Problem, Problems};

use super::{
    client::{Client, rpc},
    exit::Stop,
    show::{Printer, plain},
};
use crate::{
    proto::{self, CheckPlanRequest, CheckPlanResponse, plan_service_client::PlanServiceClient},
    server,
};

/// UTF-8, or UTF-16 with its byte order mark. `-` is stdin.
pub fn read_text(path: &Path) -> Result<String, Stop> {
    let bytes = if path == Path::new("-") { io::Read::bytes(io::stdin().lock()).collect() } else { fs::read(path) };
    let bytes = bytes.map_err(|error| Stop::Usage(format!("cannot read {}: {error}", path.display())))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Stop::Usage(format!("{} is not UTF-8; save it in that encoding", path.display()))),
    }
}

pub fn check(path: &Path, config: Option<&Path>, out: Printer) -> Result<(), Stop> {
    let (text, limits) = (read_text(path)?, server::limits(config)?);
    let checked = ripieno_plan::check(&text, &limits, &[]);
    let response = CheckPlanResponse::of(&text, &checked, &limits);
    if let Ok(plan) = &checked {
        warn(path, &text, &plan.warnings);
    }
    if out.json || checked.is_ok() {
        out.either(&response, || {
            let worst = response.worst_case.clone().unwrap_or_default();
            let spend = worst.spend.unwrap_or_default();
            let bounds = [
                (Unit::Calls, spend.calls, "calls"),
                (Unit::Tokens, spend.tokens, "tokens"),
                (Unit::Usd, spend.nano_usd, "dollars"),
            ];
            let bounds = bounds
                .map(|(unit, most, noun)| most.map_or_else(|| format!("unbounded {noun}"), |most| unit.show(most)));
            let notes: String = worst.notes.iter().map(|note| format!("\n  {}", plain(note))).collect();
            format!(
                "{} can run. At worst: {} attempts, {}{notes}",
                plain(&path.to_string_lossy()),
                worst.attempts,
                bounds.join(", ")
            )
        })?;
    }
    checked.map(drop).map_err(|problems| explain(path, &text, &problems))
}

/// Prints the warnings and then the errors, each with its excerpt.
pub fn explain(path: &Path, text: &str, problems: &Problems) -> Stop {
    warn(path, text, &problems.warnings);
    print_excerpts(path, text, &problems.list, Severity::Error);
    let count = problems.list.len();
    Stop::Usage(format!("{} has {count} problem{}", path.display(), if count == 1 { "" } else { "s" }))
}

pub fn warn(path: &Path, text: &str, warnings: &[Problem]) {
    print_excerpts(path, text, warnings, Severity::Warning);
}

/// Prints the server's warnings for a plan, as only the server knows which agents are connected.
pub async fn warn_from_server(client: &Client, path: &Path, text: &str) -> Result<(), Stop> {
    let reply =
        rpc!(client, PlanServiceClient.check_plan(CheckPlanRequest { plan: text.into(), outline: false })).await?;
    warn(path, text, &reply.warnings.into_iter().map(|warning| locate(warning, text)).collect::<Vec<_>>());
    Ok(())
}

/// Marks the word at the problem's line and column.
fn locate(problem: proto::Problem, text: &str) -> Problem {
    let ends = text.match_indices(['\n', '\r']).map(|(at, _)| at).filter(|&at| !text[at..].starts_with("\r\n"));
    let line = [0].into_iter().chain(ends.map(|at| at + 1)).nth(problem.line.saturating_sub(1) as usize).unwrap_or(0);
    let column = text[line..].char_indices().nth(problem.column.saturating_sub(1) as usize);
    let start = line + column.map_or(0, |(at, _)| at);
    let word = text[start..].split(|c: char| c.is_whitespace() || ",]}".contains(c)).next().unwrap_or_default();
    let suggestion = Some(problem.suggestion).filter(|suggestion| !suggestion.is_empty());
    Problem { span: start..start + word.len(), message: problem.message, suggestion }
}

fn print_excerpts(path: &Path, text: &str, problems: &[Problem], severity: Severity) {
    if problems.is_empty() {
        return;
    }
    let label = if severity == Severity::Warning { "warning: " } else { "" };
    // Byte for byte, so that the spans still fit.
    let harmless =
        |c: char| if c.is_control() && !matches!(c, '\n' | '\r' | '\t') { "?".repeat(c.len_utf8()) } else { c.into() };
    let source = std::sync::Arc::new(NamedSource::new(
        plain(&path.to_string_lossy()),
        text.chars().map(harmless).collect::<String>(),
    ));
    let longest_line = text.lines().map(str::len).max().unwrap_or(0);
    for problem in problems {
        let (line, _) = problem.position(text);
        let mut diagnostic =
            MietteDiagnostic::new(format!("{label}line {line}: {}", plain(&problem.message))).with_severity(severity);
        diagnostic.help = problem.suggestion.as_deref().map(plain);
        if longest_line < 2000 && problem.span.end > 0 {
            let [start, end] = [problem.span.start, problem.span.end.min(problem.span.start + 2000)]
                .map(|at| text.floor_char_boundary(at));
            diagnostic = diagnostic.with_label(LabeledSpan::underline(start..end));
        }
        let mut shown = String::new();
        _ = GraphicalReportHandler::new()
            .with_wrap_lines(false)
            .render_report(&mut shown, Report::new(diagnostic).with_source_code(source.clone()).as_ref());
        eprintln!("{shown}");
    }
}
