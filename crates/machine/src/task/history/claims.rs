//! The claims of a finished output: as they were recorded, as a report, and through their earlier wordings.

use std::collections::HashSet;

use indexmap::IndexSet;
use ripieno_core::{Code, Error, FrameId, Json, Layer, Payload};

use super::TaskHistory;
use crate::task::{
    EventData, Findings, Format, Frame, Origin, Quote, ReaderReport, Source,
    claims::{Claim, Library},
};

/// A search follows a sentence through no more.
const MAX_WORDINGS: usize = 32;
/// A text with fewer letters is a figure, which is followed by its value alone.
const FEWEST_LETTERS: usize = 4;

impl TaskHistory {
    pub(super) fn no_output(&self, step: Option<&str>) -> Error {
        Code::FailedPrecondition.error(format!("{} has no output; name a step that has one", self.subject(step)))
    }

    pub(super) fn subject(&self, step: Option<&str>) -> String {
        step.map_or_else(|| format!("task {}", self.task.id), |step| format!("step {step:?}"))
    }

    pub(super) fn start(&self, step: Option<&str>) -> Result<FrameId, Error> {
        step.map_or(Ok(FrameId::ROOT), |step| self.step(step))
    }

    /// The output of a step or of the task, with its findings.
    pub fn checked_output(&self, step: Option<&str>) -> Result<(Json, Findings), Error> {
        let id = self.start(step)?;
        let output = self.output(id).ok_or_else(|| self.no_output(step))?;
        Ok((output.json(), self.task[id].output_origin.findings()))
    }

    /// Likewise its input. For a step that asks a person, that is what they are shown.
    pub fn checked_input(&self, step: Option<&str>) -> Result<(Json, Findings), Error> {
        let mut parts = vec![self.start(step)?];
        for place in 0.. {
            let Some(&part) = parts.get(place) else { break };
            parts.extend(self.task[part].children.values().filter(|&&child| !self.task[child].part.is_empty()));
        }
        let having = |has: fn(&Frame) -> bool| parts.iter().copied().find(|&part| has(&self.task[part]));
        let asking = having(|part| part.is_open() && part.question().is_some());
        let id = asking.or_else(|| having(|part| part.job.is_some())).or_else(|| having(|part| part.input.is_some()));
        let input = id.and_then(|id| {
            // The root's findings are those of its conversation's history.
            let findings = (id != FrameId::ROOT).then(|| self.task[id].input_origin.findings());
            Some((self.input(id)?, findings.unwrap_or_default()))
        });
        input.ok_or_else(|| Code::FailedPrecondition.error(format!("{} has no input", self.subject(step))))
    }

    pub fn report(&self, step: Option<&str>, format: Format) -> Result<String, Error> {
        let ((output, findings), start) = (self.checked_output(step)?, self.start(step)?);
        let mut report = ReaderReport::new(output, findings);
        report.add_copies(|| {
            let mut library = Library::new(&self.task);
            for source in self.sources_behind(start) {
                let contents = match &source {
                    Source::Input(FrameId::ROOT) => Vec::from_iter(self.input(FrameId::ROOT)),
                    Source::Output(id) if self.task.is_tool_result(*id) => {
                        Vec::from_iter(self.output(*id).map(Payload::json))
                    }
                    Source::Memory(it) if it.layer == Layer::Knowledge && !self.has_written(it) => self.values(it),
                    _ => Vec::new(),
                };
                for content in contents {
                    library.add(source.clone(), content);
                }
            }
            library
        });
        Ok(report.render(format))
    }

    /// Those of all the task's content, together.
    pub(super) fn all_findings(&self) -> Findings {
        let (mut all, mut seen) = (Findings::default(), HashSet::new());
        let digests = |origin: &Origin| [&origin.unsupported, &origin.claims].map(|it| it.as_ref().map(|it| it.digest));
        let settled = self.events.iter().filter(|event| !matches!(event.data, EventData::Answered { .. }));
        for origin in settled.map(|event| &event.origin).filter(|origin| origin.has_findings()) {
            if seen.insert(digests(origin)) {
                all.add(origin.findings());
            }
        }
        all
    }

    /// The texts, with the sentences that they reword and the passages that those rest on.
    pub(super) fn wordings(&self, texts: Vec<String>) -> Vec<String> {
        let mut wordings = IndexSet::<String>::from_iter(texts);
        let Some(first) = wordings.first().filter(|text| is_in_words(text)).cloned() else {
            return wordings.into_iter().collect();
        };
        let claims = self.all_findings().claims;
        for place in 0..MAX_WORDINGS {
            let Some(text) = wordings.get_index(place).cloned() else { break };
            for claim in claims.iter().filter(|it| if place == 0 { it.holds(&first) } else { it.text == text }) {
                wordings.extend(claim.rewords.iter().chain(claim.quote().map(|quote| &quote.text)).cloned());
            }
        }
        wordings.into_iter().take(MAX_WORDINGS).collect()
    }

    /// What the sentence of an output that has this text rests on.
    pub(super) fn quote_for(&self, id: FrameId, text: &str) -> Option<Quote> {
        let claims = is_in_words(text).then(|| self.task[id].output_origin.findings().claims)?;
        claims.iter().find(|claim| claim.holds(text))?.quote().cloned()
    }
}

fn is_in_words(text: &str) -> bool {
    text.chars().filter(|c| c.is_alphabetic()).map(char::len_utf8).sum::<usize>() >= FEWEST_LETTERS
}

impl Claim {
    fn holds(&self, text: &str) -> bool {
        !self.is_figure && ripieno_grounding::find(text, Json::of(&self.text).text()).is_some()
    }
}
