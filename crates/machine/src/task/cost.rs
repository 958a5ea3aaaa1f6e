//! Tells the commands that can take long from those that cannot, before either is decided.

use ripieno_core::{FrameId, Json, Time};
use ripieno_plan::{Kind, Template};

use super::{Command, Confidence, Report, Task, flows};

/// Reading, parsing or searching a value of this size takes about a millisecond.
const LARGE_BYTES: usize = 128 << 10;
/// Merely storing one of this size takes several.
const HUGE_BYTES: usize = 1 << 20;
/// Splitting this much into passages takes about as long.
const PROSE_BYTES: usize = 16 << 10;
const MANY_BYTES: usize = 4 << 20;
const MANY_FRAMES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cost {
    /// The command, and a turn of the work that follows from it.
    Cheap,
    /// The command is cheap. The work that follows from it is not, and is to be left for a [`Command::Tick`].
    CheapWithoutWork,
    Costly,
}

impl Command {
    /// The size of the content that it brings.
    fn size(&self) -> usize {
        match self {
            Command::Report { report: Report::Output(output, _) | Report::Rejected { output, .. }, .. }
            | Command::Answer { answer: Ok(output), .. } => output.size(),
            Command::ChildCall { request, .. } => request.input.size(),
            Command::RecordResult { value, .. } | Command::Signal(super::Signal { value, .. }) => value.size(),
            Command::Write { change, .. } => change.value.as_ref().map_or(0, Json::size),
            Command::Read(entry) => {
                entry.value.iter().flat_map(|value| &value.body).chain(&entry.findings).map(Json::size).sum()
            }
            Command::Decide(verdict) => verdict.value.as_ref().map_or(0, Json::size),
            _ => 0,
        }
    }
}

impl Task {
    pub fn cost(&self, command: &Command, now: Time) -> Cost {
        let (usage, size) =
            (self.contents.as_ref().map(|contents| contents.usage()).unwrap_or_default(), command.size());
        let is_heavy = usage.is_partial || usage.bytes > MANY_BYTES || usage.largest.max(size) > LARGE_BYTES;
        let is_searched =
            |frame: FrameId| self.has_marks || (frame.0 as usize) < self.frames.len() && self.grounded(frame).is_some();
        let is_costly = match command {
            Command::Resume { .. } | Command::Cancel { .. } => self.frames.len() > MANY_FRAMES,
            Command::Report { attempt, report: Report::Output(..), .. }
            | Command::ChildCall { attempt, .. }
            | Command::Write { writer: super::Writer::Attempt(attempt), .. }
                if usage.bytes + size > PROSE_BYTES && self.reads_passages(attempt.frame) =>
            {
                true
            }
            _ if !is_heavy => false,
            _ if size > HUGE_BYTES => true,
            Command::Start | Command::Begin(_) | Command::Decide(_) | Command::Signal(_) | Command::Abandon { .. } => {
                true
            }
            Command::ChildCall { request: super::Request { kind: super::CallKind::Signal { .. }, .. }, .. } => true,
            Command::Report { report: Report::Failed { .. }, .. } => usage.is_partial,
            Command::Tick => !self.work.is_empty() || self.timers.first().is_some_and(|(time, _)| *time <= now),
            Command::Report { attempt, report: Report::Output(_, cited), .. } => {
                let parent = self.frames.get(attempt.frame.0 as usize).and_then(|frame| frame.parent);
                is_searched(attempt.frame)
                    || !cited.citations.is_empty()
                    || cited.confidence == Some(Confidence::Unsupported)
                    || parent.and_then(|parent| flows::of(self.op(parent))).is_some_and(|flow| flow.absorbs())
            }
            Command::ChildCall { attempt, .. } | Command::Write { writer: super::Writer::Attempt(attempt), .. } => {
                is_searched(attempt.frame)
            }
            _ => false,
        };
        // A long list alone must not send every element's turn to another thread and back.
        let is_light = || !usage.is_partial && usage.largest <= HUGE_BYTES && self.only_opens_elements(command);
        match (is_costly, is_heavy && !is_light()) {
            (true, _) => Cost::Costly,
            (false, true) => Cost::CheapWithoutWork,
            (false, false) => Cost::Cheap,
        }
    }

    /// Whether what a job says may be compared with the passages of its sources.
    fn reads_passages(&self, job: FrameId) -> bool {
        let is_reviewed = || self[job].parent.is_some_and(|parent| matches!(self.op(parent).kind, Kind::Review(_)));
        let is_checked = || self.grounded(job).is_some() && (self.judge(job).is_some() || is_reviewed());
        let has_claims = || {
            self.has_marks
                && self.told(job).filter_map(|source| self.origin(&source)).any(|origin| origin.claims.is_some())
        };
        (job.0 as usize) < self.frames.len() && (is_checked() || has_claims())
    }

    /// Whether all that follows from the command is that a `for_each` opens more jobs, whose inputs it only selects.
    fn only_opens_elements(&self, command: &Command) -> bool {
        let (job, ends) = match command {
            Command::Assign { queue, .. } => (self.queued.get(queue).and_then(|jobs| Some(jobs.first()?.1)), false),
            Command::Report { attempt, report: Report::Output(..), .. } => (Some(attempt.frame), true),
            _ => return false,
        };
        let job = job.and_then(|job| self.frames.get(job.0 as usize)).filter(|job| job.input_size() <= LARGE_BYTES);
        let Some(parent) = job.and_then(|job| job.parent) else { return false };
        let Kind::ForEach(each) = &self.op(parent).kind else { return false };
        let Kind::Agent(call) = &each.body.kind else { return false };
        let has_window = |frame: &FrameId| flows::of(self.op(*frame)).is_some_and(|flow| flow.has_window());
        self.work.is_empty()
            && !self.has_marks
            && self.submission.inheritance.is_none()
            // The last one to end has the outputs gathered.
            && (!ends || self[parent].open_children > 1)
            && each.body.input.iter().chain([&call.agent]).all(Template::only_selects)
            && self.outwards(parent).filter(has_window).count() == 1
    }
}
