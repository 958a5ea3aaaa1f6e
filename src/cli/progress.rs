//! A task's progress on stderr: a live tree on a terminal, and plain lines otherwise.

use std::{
    collections::HashMap,
    io::{self, IsTerminal},
};

use console::{Term, style};
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    show::{self, plain},
    steps::{self, Steps},
};
use crate::proto::{Amount, Event, ListStepsRequest, ListStepsResponse, Step, StepStatus, Task};

const TAIL_BYTES: usize = 240;

pub struct Progress {
    id: String,
    /// `None` if stderr is not a terminal.
    screen: Option<ProgressBar>,
    steps: Steps,
    /// Of the event as of which `steps` stand.
    sequence: u64,
    /// By step: its latest progress or failed attempt, or the end of what it has streamed.
    notes: HashMap<String, String>,
    is_paused: bool,
    spent: Amount,
    waiting_for: Vec<String>,
}

fn tick(screen: &ProgressBar) {
    screen.enable_steady_tick(std::time::Duration::from_millis(100));
}

impl Progress {
    pub fn new(id: &str) -> Self {
        let screen = io::stderr().is_terminal().then(|| {
            ProgressBar::new_spinner()
                .with_style(ProgressStyle::with_template("{msg}").unwrap_or(ProgressStyle::default_spinner()))
        });
        if screen.as_ref().is_none_or(ProgressBar::is_hidden) {
            eprintln!("task {id}");
        }
        let screen = screen.filter(|screen| !screen.is_hidden()).inspect(tick);
        Self {
            id: id.into(),
            screen,
            steps: Steps::default(),
            sequence: 0,
            notes: HashMap::new(),
            is_paused: false,
            spent: Amount::default(),
            waiting_for: Vec::new(),
        }
    }

    /// Takes the tree off the screen, while a person is asked something there.
    pub fn pause(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        match &self.screen {
            Some(screen) if is_paused => screen.finish_and_clear(),
            Some(screen) => self.screen = Some(ProgressBar::new_spinner().with_style(screen.style())).inspect(tick),
            None => {}
        }
        self.draw();
    }

    /// What to ask the server, if there is a tree to draw.
    pub fn request(&self) -> Option<ListStepsRequest> {
        self.screen.as_ref().map(|_| ListStepsRequest {
            task_id: self.id.clone(),
            changed_after: self.sequence,
            omit_payloads: true,
            ..ListStepsRequest::default()
        })
    }

    pub fn update(&mut self, changes: ListStepsResponse) {
        self.sequence = changes.sequence;
        self.spent = changes.root.and_then(|root| root.spent).unwrap_or_default();
        self.steps.update(changes.steps);
        self.draw();
    }

    pub fn show(&mut self, events: &[Event]) {
        for event in events.iter().filter(|event| !event.step.is_empty()) {
            if self.screen.is_some() {
                self.note(event);
            } else if !matches!(event.r#type.as_str(), "live.delta" | "live.token" | "call.started") {
                eprintln!("{}", show::event(event));
            }
        }
        self.draw();
    }

    pub fn waiting(&mut self, reasons: Vec<String>) {
        if self.screen.is_none() {
            reasons
                .iter()
                .filter(|reason| !self.waiting_for.contains(reason))
                .for_each(|reason| eprintln!("waiting: {}", plain(reason)));
        }
        self.waiting_for = reasons;
        self.draw();
    }

    pub fn finish(mut self, task: &Task) {
        self.waiting_for.clear();
        if let Some(screen) = &self.screen {
            screen.finish_and_clear();
            eprintln!("{}", self.tree());
        }
        let spent =
            task.spent.filter(|spent| spent.calls > 0).map(|spent| format!("; spent {}", show::amount(Some(spent))));
        eprintln!("task {} {}{}", self.id, show::word(task.status().as_str_name()), spent.unwrap_or_default());
    }

    fn note(&mut self, event: &Event) {
        match event.r#type.as_str() {
            "live.progress" => {
                let share = event.fraction.map(|fraction| format!("{:.0}% ", fraction * 100.0)).unwrap_or_default();
                self.notes.insert(event.step.clone(), share + &event.text);
            }
            "live.delta" | "live.token" => {
                let note = self.notes.entry(event.step.clone()).or_default();
                note.push_str(&event.text.replace('\n', " "));
                note.drain(..note.floor_char_boundary(note.len().saturating_sub(TAIL_BYTES)));
            }
            "attempt.failed" => {
                self.notes.insert(event.step.clone(), event.error.as_ref().map(show::error).unwrap_or_default());
            }
            "step.succeeded" | "step.failed" | "step.cancelled" | "call.started" => _ = self.notes.remove(&event.step),
            _ => {}
        }
    }

    fn draw(&self) {
        self.screen.iter().filter(|_| !self.is_paused).for_each(|screen| screen.set_message(self.tree()));
    }

    /// If the steps do not all fit, those that are under way come before the latest of the rest.
    fn tree(&self) -> String {
        let (height, width) = Term::stderr().size();
        let room = usize::from(height).saturating_sub(4 + self.waiting_for.len()).max(3);
        let newest = || self.steps.0.values().rev().take(4096);
        let urgent = |step: &&Step| {
            !step.superseded && matches!(step.status(), StepStatus::Running | StepStatus::Waiting | StepStatus::Failed)
        };
        let mut shown: Vec<&Step> =
            newest().filter(urgent).chain(newest().filter(|step| !urgent(step))).take(room).collect();
        shown.sort_by_cached_key(|step| self.steps.ancestry(step));

        let mut lines = vec![format!(
            "task {}  {}",
            self.id,
            if self.spent.calls > 0 { show::amount(Some(self.spent)) } else { String::new() }
        )];
        lines.extend(shown.iter().map(|step| self.line(step)));
        let hidden = self.steps.0.len() - shown.len();
        lines.extend((hidden > 0).then(|| format!("  and {hidden} more steps")));
        lines.extend(self.waiting_for.iter().map(|reason| format!("  waiting: {}", plain(reason))));
        lines
            .iter()
            .map(|line| console::truncate_str(line, usize::from(width).saturating_sub(1), "…"))
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn line(&self, step: &Step) -> String {
        let mark = match step.status() {
            _ if step.superseded => style("–").dim(),
            StepStatus::Succeeded => style("✓").green(),
            StepStatus::Failed => style("✗").red(),
            StepStatus::Running => style("●").cyan(),
            StepStatus::Waiting => style("?").yellow(),
            StepStatus::Queued => style("○").dim(),
            StepStatus::Skipped | StepStatus::Cancelled | StepStatus::Unspecified => style("–").dim(),
        };
        let note = match step.status() {
            StepStatus::Failed => step.error.as_ref().map(show::error),
            _ => self.notes.get(&step.step).filter(|_| step.end_time.is_none()).cloned(),
        };
        let facts = [
            if step.tool.is_empty() { &step.agent } else { &step.tool }.clone(),
            show::word(step.status().as_str_name()),
            steps::elements(step),
            if step.attempts > 1 { format!("attempt {}", step.attempts) } else { String::new() },
            step.spent.filter(|spent| spent.calls > 0).map(|spent| show::amount(Some(spent))).unwrap_or_default(),
            plain(&note.unwrap_or_default()),
        ];
        let facts: Vec<String> = facts.into_iter().filter(|fact| !fact.is_empty()).collect();
        let indent = "  ".repeat(self.steps.ancestry(step).len());
        format!("{indent}{} {}  {}", mark.for_stderr(), step.step, style(facts.join(" · ")).dim().for_stderr())
    }
}
