//! A task's progress on stderr: a live tree on a terminal, and plain lines otherwise.

use std::io::{self, IsTerminal};

use console::{Term, style};
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};

use super::show::{self, plain};
use crate::proto::{Amount, Event, Task};

const TAIL_BYTES: usize = 240;

pub struct Progress {
    id: String,
    /// `None` if stderr is not a terminal.
    screen: Option<ProgressBar>,
    steps: IndexMap<String, Step>,
    is_paused: bool,
    /// How many steps wait for a slot or a person.
    queued: usize,
    spent: Amount,
    waiting_for: Vec<String>,
}

#[derive(Default)]
struct Step {
    agent: String,
    status: &'static str,
    attempt: u32,
    /// Its latest progress or error, or the end of what it has streamed.
    note: String,
    spent: Amount,
}

fn add(total: &mut Amount, charge: Amount) {
    *total = Amount {
        tokens: total.tokens + charge.tokens,
        nano_usd: total.nano_usd + charge.nano_usd,
        calls: total.calls + charge.calls,
    };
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
            steps: IndexMap::new(),
            is_paused: false,
            queued: 0,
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

    pub fn may_wait(&self) -> bool {
        self.queued > 0 || !self.waiting_for.is_empty()
    }

    pub fn show(&mut self, events: &[Event]) {
        for event in events {
            self.apply(event);
            if self.screen.is_none()
                && !matches!(event.r#type.as_str(), "live.delta" | "live.token" | "call.started")
                && !event.step.is_empty()
            {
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

    fn apply(&mut self, event: &Event) {
        if event.step.is_empty() {
            return;
        }
        let step = self.steps.entry(event.step.clone()).or_default();
        let waits = |step: &Step| usize::from(matches!(step.status, "queued" | "waiting"));
        let waited = waits(step);
        if !(event.agent.is_empty() && event.tool.is_empty()) {
            step.agent = format!("{}{}", event.agent, event.tool);
        }
        step.attempt = step.attempt.max(event.attempt);
        step.status = match event.r#type.as_str() {
            "step.started" | "part.started" | "step.resumed" | "part.resumed" if !event.agent.is_empty() => "queued",
            "step.started" | "step.resumed" | "attempt.assigned" | "approval.granted" => "running",
            "approval.requested" => "waiting",
            "attempt.failed" => "queued",
            "step.succeeded" => "succeeded",
            "step.failed" => "failed",
            "step.cancelled" => "cancelled",
            "step.skipped" => "skipped",
            _ => step.status,
        };
        self.queued = self.queued + waits(step) - waited;
        match event.r#type.as_str() {
            "live.progress" => {
                step.note = format!(
                    "{}{}",
                    event.fraction.map(|fraction| format!("{:.0}% ", fraction * 100.0)).unwrap_or_default(),
                    event.text
                )
            }
            "live.delta" | "live.token" => {
                step.note.push_str(&event.text.replace('\n', " "));
                step.note.drain(..step.note.floor_char_boundary(step.note.len().saturating_sub(TAIL_BYTES)));
            }
            "attempt.failed" | "step.failed" | "step.succeeded" | "call.started" => {
                step.note = event.error.as_ref().map(show::error).unwrap_or_default()
            }
            _ => {}
        }
        if let Some(charge) = event.call.as_ref().and_then(|call| call.charge) {
            add(&mut step.spent, charge);
            add(&mut self.spent, charge);
        }
    }

    fn draw(&self) {
        self.screen.iter().filter(|_| !self.is_paused).for_each(|screen| screen.set_message(self.tree()));
    }

    /// If the steps do not all fit, those that are under way come before the latest of the rest.
    fn tree(&self) -> String {
        let (height, width) = Term::stderr().size();
        let room = usize::from(height).saturating_sub(4 + self.waiting_for.len()).max(3);
        let newest = || self.steps.values().enumerate().rev().take(4096);
        let urgent = |step: &Step| matches!(step.status, "running" | "waiting" | "failed");
        let mut shown: Vec<usize> = newest()
            .filter(|(_, step)| urgent(step))
            .chain(newest().filter(|(_, step)| !urgent(step)))
            .map(|(place, _)| place)
            .take(room)
            .collect();
        let name = |place: usize| self.steps.get_index(place).map_or("", |(name, _)| name);
        // Each step below whatever it is inside, and otherwise in the order of starting.
        let ancestry = |place: usize| {
            name(place)
                .match_indices(['.', '[', '#', ':'])
                .filter_map(|(end, _)| self.steps.get_index_of(&name(place)[..end]))
                .chain([place])
                .collect::<Vec<_>>()
        };
        shown.sort_by_cached_key(|&place| ancestry(place));

        let mut lines = vec![format!(
            "task {}  {}",
            self.id,
            if self.spent.calls > 0 { show::amount(Some(self.spent)) } else { String::new() }
        )];
        for &place in &shown {
            let step = &self.steps[place];
            let mark = match step.status {
                "succeeded" => style("✓").green(),
                "failed" => style("✗").red(),
                "running" => style("●").cyan(),
                "waiting" => style("?").yellow(),
                "queued" => style("○").dim(),
                _ => style("–").dim(),
            };
            let facts = [
                step.agent.clone(),
                step.status.into(),
                if step.attempt > 1 { format!("attempt {}", step.attempt) } else { String::new() },
                if step.spent.calls > 0 { show::amount(Some(step.spent)) } else { String::new() },
                plain(&step.note),
            ];
            let facts: Vec<String> = facts.into_iter().filter(|data| !data.is_empty()).collect();
            lines.push(format!(
                "{}{} {}  {}",
                "  ".repeat(ancestry(place).len()),
                mark.for_stderr(),
                name(place),
                style(facts.join(" · ")).dim().for_stderr()
            ));
        }
        lines.extend(
            (self.steps.len() > shown.len()).then(|| format!("  and {} more steps", self.steps.len() - shown.len())),
        );
        lines.extend(self.waiting_for.iter().map(|reason| format!("  waiting: {}", plain(reason))));
        lines
            .iter()
            .map(|line| console::truncate_str(line, usize::from(width).saturating_sub(1), "…"))
            .collect::<Vec<_>>()
            .join("\n")
    }
}
