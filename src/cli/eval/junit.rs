//! Results as JUnit XML, with a test case for each run.

use super::report::{Outcome, Report, Run, Totals};
use crate::cli::show::plain;

/// XML has no way to write most control characters, or these two.
fn escape(text: &str) -> String {
    let text = plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn test_case(suite: &str, name: &str, run: &Run) -> String {
    let problems: Vec<String> = run.problems.iter().map(|problem| escape(problem)).collect();
    let tag = match run.outcome {
        Outcome::Passed => None,
        Outcome::Failed => Some("failure"),
        Outcome::Error => Some("error"),
    };
    let (first, all) = (problems.first().map_or("", String::as_str), problems.join("\n"));
    let finding = tag.map(|tag| format!("      <{tag} message=\"{first}\">{all}</{tag}>\n")).unwrap_or_default();
    let task = if run.task_id.is_empty() {
        String::new()
    } else {
        format!("      <system-out>task {}</system-out>\n", escape(&run.task_id))
    };
    format!(
        "    <testcase classname=\"{suite}\" name=\"{}\" time=\"{:.3}\">\n{finding}{task}    </testcase>\n",
        escape(name),
        run.seconds
    )
}

pub fn document(report: &Report) -> String {
    let (suite, Totals { runs, failed, errors, seconds, .. }) = (escape(&report.suite), &report.totals);
    let totals =
        format!("name=\"{suite}\" tests=\"{runs}\" failures=\"{failed}\" errors=\"{errors}\" time=\"{seconds:.3}\"");
    let mut cases = String::new();
    for case in &report.cases {
        for (run, number) in case.runs.iter().zip(1..) {
            let name = if case.runs.len() > 1 { format!("{} #{number}", case.name) } else { case.name.clone() };
            cases += &test_case(&suite, &name, run);
        }
    }
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n  <testsuite {totals}>\n{cases}  </testsuite>\n</testsuites>\n"
    )
}
