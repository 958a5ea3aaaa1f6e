//! Claims in words: finding the passages for each sentence, and asking a judge about them.
//!
//! An attempt whose output has sentences to judge leaves its worker, and its job waits in [`JobState::Judging`] with the
//! output as its [`Draft`]. Each batch of sentences is a child job. When the last has ended, the draft is taken or
//! refused as any output is. Until a verdict says otherwise a sentence is [`Support::Unchecked`], which is marked, so
//! nothing that goes wrong with a judge can count as support.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use indexmap::IndexMap;
use ripieno_core::{Code, Error, FrameId, Json, Name, Payload, object};
use ripieno_grounding::{Rewordings, is_covered, statements};
use ripieno_plan::{AgentCall, Issue, Kind, Op, VERDICTS};
use serde::{Deserialize, Serialize};
use smol_str::format_smolstr;

use super::{
    Claim, Findings, Library, MAX_CLAIMS, Quote, Support,
    carry::{Placed, Suspects},
};
use crate::task::{
    AttemptRef, Draft, Event, EventData, Frame, JobState, Opening, Origin, Outcome, Task, frames::FrameSpec, turn::Turn,
};

/// A batch ends at whichever comes first. A small model keeps count of this many.
const BATCH_CLAIMS: usize = 10;
const BATCH_BYTES: usize = 24 << 10;

/// What a job holds while its judge is asked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Judging {
    pub draft: Draft,
    pub origin: Origin,
    /// The slot of the first batch.
    pub first_slot: u32,
}

/// An attempt's output that has passed its schemas, with what was found in it.
pub struct Answer {
    pub draft: Draft,
    pub sources: Vec<crate::task::Source>,
    pub findings: Findings,
}

#[derive(Deserialize)]
struct Verdicts {
    verdicts: Vec<Ruling>,
}

#[derive(Deserialize)]
struct Ruling {
    supported: bool,
    passage: Option<usize>,
}

pub fn judge_op() -> Arc<Op> {
    static OP: LazyLock<Arc<Op>> = LazyLock::new(|| {
        Arc::new(Op { output_schema: Some(VERDICTS.clone()), ..Kind::Agent(Arc::new(AgentCall::unplanned())).into() })
    });
    OP.clone()
}

/// The verdicts in a judge's answer, if there is a sound one for each claim of the batch.
fn rulings(batch: &Json, answer: &Json) -> Result<Vec<Ruling>, String> {
    let Verdicts { verdicts } = serde_json::from_str(answer.text())
        .map_err(|_| "each needs `supported`, true or false, and `passage`, an index from 0 or null".to_owned())?;
    let claims = batch.get("claims").and_then(Json::as_list).unwrap_or_default();
    if verdicts.len() != claims.len() {
        return Err(format!("there are {} verdicts for {} claims; give one for each", verdicts.len(), claims.len()));
    }
    for (place, (verdict, claim)) in verdicts.iter().zip(claims).enumerate() {
        let count = claim.get("passages").and_then(Json::count).unwrap_or(0);
        if let Some(index) = verdict.passage.filter(|index| *index >= count) {
            return Err(format!("verdict {place} names passage {index}, and its claim has {count}, counted from 0"));
        }
    }
    Ok(verdicts)
}

impl Findings {
    /// Gives each sentence of the content a claim: supported if it is a copy, and otherwise unchecked, with its passages.
    /// `self` has what the content repeats of `earlier`. `cited` is what the agent cites outside the task. Returns false
    /// if there are too many to check.
    pub(in crate::task) fn add_sentences(
        &mut self,
        content: &Json,
        earlier: &Findings,
        library: &Library,
        cited: &[Quote],
    ) -> bool {
        let (carried, figures): (Vec<_>, _) = self.claims.drain(..).partition(|claim| !claim.is_figure);
        let (placed, suspects) = (Placed::new(&carried), Suspects::new(earlier));
        let citations = Rewordings::new(&cited.iter().map(|quote| quote.text.as_str()).collect::<Vec<_>>());
        let (spans, mut open) = (statements(content.text()), 0);
        for span in spans {
            let repeated = placed.within(&span);
            let mut claim = Claim::new(span, Support::Unchecked, Vec::new());
            if let Some(same) = repeated.iter().find(|it| !it.is_marked() && it.text == claim.text) {
                claim = (*same).clone();
            } else if let Some(copy) = library.copy_of(&claim.text) {
                claim.support_with(copy);
            } else if open == MAX_CLAIMS {
                return false;
            } else {
                open += 1;
                claim.passages = library.best(&claim.text);
                let passages = || claim.passages.iter().map(|quote| quote.text.as_str());
                let marked = repeated.iter().copied().find(|it| it.is_marked());
                // A judge's "no" stands, unless there is something new to read.
                let stands = marked.filter(|it| it.verdict != Support::Unchecked && !is_covered(&it.text, passages()));
                let suspect = marked.or_else(|| suspects.behind(&claim.text, || claim.passages.clone()));
                let citation =
                    citations.closest(&claim.text).filter(|&it| citations.rests_on(it, &claim.text, passages()));
                claim.rewords = suspect
                    .and_then(|it| if it.text == claim.text { it.rewords.clone() } else { Some(it.text.clone()) });
                if let Some(index) = citation.filter(|_| !is_covered(&claim.text, passages())) {
                    (claim.verdict, claim.passages) = (Support::Cited, vec![cited[index].shortened()]);
                } else if let Some(earlier) = stands {
                    (claim.verdict, claim.passages) = (earlier.verdict, earlier.passages.clone());
                } else if claim.passages.is_empty() {
                    claim.verdict = Support::Unsupported;
                }
            }
            self.claims.push(claim);
        }
        // A marked sentence stays marked in a heading, or wherever else it makes no claim of its own.
        let checked = Placed::new(&self.claims);
        let apart: Vec<Claim> = carried.iter().filter(|it| checked.within(&it.span()).is_empty()).cloned().collect();
        self.claims.extend(apart.into_iter().chain(figures));
        true
    }

    /// What the judge is asked: each distinct sentence that is unchecked, with its passages.
    fn questions(&self) -> IndexMap<&str, &[Quote]> {
        let open = self.claims.iter().filter(|claim| claim.awaits_judge());
        open.map(|claim| (claim.text.as_str(), claim.passages.as_slice())).collect()
    }

    pub(in crate::task) fn needs_judge(&self) -> bool {
        !self.questions().is_empty()
    }

    fn batches(&self) -> Vec<Json> {
        let mut batches: Vec<Vec<Json>> = Vec::new();
        for (text, passages) in self.questions() {
            let claim = object! {"text": text, "passages": Vec::from_iter(passages.iter().map(|it| &it.text))};
            let has_room = |batch: &&mut Vec<Json>| {
                batch.len() < BATCH_CLAIMS && batch.iter().chain([&claim]).map(Json::size).sum::<usize>() <= BATCH_BYTES
            };
            match batches.last_mut().filter(has_room) {
                Some(batch) => batch.push(claim),
                None => batches.push(vec![claim]),
            }
        }
        batches.into_iter().map(|claims| object! {"claims": claims}).collect()
    }

    /// `answers` has one for each of `batches`, or `None` where the judge failed.
    fn settle(&mut self, answers: impl Iterator<Item = Option<Json>>) {
        let mut verdicts: HashMap<String, Option<Quote>> = HashMap::new();
        let mut questions = self.questions().into_iter();
        for (batch, answer) in self.batches().iter().zip(answers) {
            let count = batch.get("claims").and_then(Json::count).unwrap_or(0);
            let asked: Vec<_> = questions.by_ref().take(count).collect();
            let rulings = answer.and_then(|answer| rulings(batch, &answer).ok()).unwrap_or_default();
            for ((text, passages), Ruling { supported, passage }) in asked.into_iter().zip(rulings) {
                verdicts.insert(text.into(), passages.get(passage.unwrap_or(0)).filter(|_| supported).cloned());
            }
        }
        for claim in self.claims.iter_mut().filter(|claim| claim.verdict == Support::Unchecked) {
            match verdicts.get(&claim.text) {
                Some(Some(quote)) => claim.support_with(quote.clone()),
                Some(None) => (claim.verdict, claim.passages) = (Support::Unsupported, Vec::new()),
                None => {}
            }
        }
    }

    pub(in crate::task) fn too_many() -> Error {
        Code::LimitExceeded.error(format!(
            "the output has more than {MAX_CLAIMS} sentences for its judge to check; split the step with for_each"
        ))
    }
}

impl Frame {
    /// Whether it is a job that judges a batch of its parent's sentences.
    pub fn is_judge(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_judge)
    }

    pub(in crate::task) fn is_judged(&self) -> bool {
        self.job.as_ref().is_some_and(|job| matches!(job.state, JobState::Judging { .. }))
    }
}

impl Task {
    /// The judge of a job's sentences, with the frame whose step names it. The nearest counts.
    pub(in crate::task) fn judge(&self, job: FrameId) -> Option<(FrameId, &Name)> {
        self.checked_within(job).find_map(|id| Some((id, self.op(id).judge.as_ref()?)))
    }

    /// Why the output of a job cannot stand as verdicts, if it is a judge's.
    pub(in crate::task) fn verdict_issue(&self, job: FrameId, output: &Json) -> Option<Issue> {
        let batch = Some(&self[job]).filter(|frame| frame.is_judge())?.input();
        rulings(&batch, output).err().map(|detail| Issue { item: "verdicts".into(), detail })
    }
}

impl Turn<'_> {
    /// Takes the attempt from its worker, and opens a job for each batch of its sentences.
    pub fn ask_judge(&mut self, attempt: AttemptRef, Answer { draft, sources, mut findings }: Answer) {
        let id = attempt.frame;
        let Some((home, judge)) = self.task.judge(id).map(|(home, judge)| (home, judge.clone())) else { return };
        self.cancel_inside(id, &Outcome::Skipped);
        findings.trim();
        let batches = findings.batches();
        let origin = Origin { sources: sources.into(), ..self.record_findings(findings) };
        let data = EventData::Answered { attempt, draft: Box::new(draft) };
        self.emit(id, Event { origin, ..Event::draft("attempt.answered", data) });
        for batch in batches {
            if let Err(error) = self.check_room() {
                return self.fail_task(&error);
            }
            let (input, job) = (Some(self.payload(batch)), &self.task[id]);
            let slot = job.children.len() as u32;
            let opening = Opening {
                parent: id,
                slot,
                priority: job.priority,
                hops: job.hops,
                input,
                declared: self.task.declared(home, &judge).is_some(),
                is_judge: true,
                ..Opening::default()
            };
            let step = format_smolstr!("{}:judge[{slot}]", job.step);
            self.begin(FrameSpec { opening, step, agent: judge.clone(), ..FrameSpec::default() }, Ok(None));
        }
    }

    /// Takes or refuses a job's draft, once its judge has ended every batch.
    pub fn conclude(&mut self, id: FrameId) {
        let frame = &self.task[id];
        let Some(job) = frame.job.as_ref().filter(|_| frame.open_children == 0) else { return };
        let Some(Judging { draft, origin, first_slot }) = job.judging.as_deref() else { return };
        let batches = || frame.children.range(first_slot..).filter_map(|(_, &batch)| self.task[batch].outcome());
        let mut findings = origin.findings();
        findings.settle(batches().map(|outcome| outcome.output().map(Payload::json)));
        let failure = batches().find_map(Outcome::failure).map(|failure| {
            let message = failure.message.json();
            failure.code.error(format!("its judge failed: {}", message.as_str().unwrap_or_default()))
        });
        let attempt = AttemptRef { frame: id, number: job.attempts };
        let answer = Answer { draft: draft.clone(), sources: origin.sources.to_vec(), findings };
        self.effort += answer.findings.claims.len() as u64 / 10;
        match failure.filter(|_| self.task.is_strict(id)) {
            // Its author could do no better on a retry.
            Some(error) => self.fail_answer(attempt, &error, answer),
            None => self.take_answer_or_refuse(attempt, answer),
        }
    }
}
