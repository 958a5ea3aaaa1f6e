//! `grounded`: marking the claims that have no source, and carrying each mark to whatever repeats the claim.

use std::ops::ControlFlow;

use indexmap::IndexSet;
use ripieno_core::{Error, FrameId, Json, Layer, Payload, shorten};
use ripieno_grounding::{Claim, Sources, statements};
use ripieno_plan::{Grounded, Issue, Kind, PromptAgent};

use super::{
    ChildCallKind, Citation, Citations, Confidence, Findings, Origin, Outcome, Quote, Source, Task, Version,
    claims::{MAX_MARKS, Repeater},
    flows,
    memory::Known,
    turn::Turn,
};

/// Of the passages that a critic is given.
const CRITIC_BYTES: usize = 32 << 10;

/// What is made of an agent's output.
pub struct Examined {
    /// What it cites in the task.
    pub sources: Vec<Source>,
    pub findings: Findings,
    /// Its citations that the task does not bear out.
    pub issues: Vec<Issue>,
}

/// What an output cites.
#[derive(Default)]
struct Cites<'a> {
    /// In the task, and the words that it quotes from there.
    sources: Vec<Source>,
    texts: Vec<&'a str>,
    outside: Vec<Quote>,
}

/// How closely an agent's own claims are checked. What it repeats is marked in any case.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Check {
    Nothing,
    Figures,
    Sentences,
}

impl Task {
    /// The frames whose `grounded` applies to this one. An agent that is sent a message is in none of them.
    pub(super) fn checked_within(&self, id: FrameId) -> impl Iterator<Item = FrameId> {
        // What a tool reports is a source, and needs none.
        self.outwards(id)
            .take_while(|&id| self[id].child_call().is_none() && self[id].tool().is_empty() && !self[id].is_judge())
    }

    /// The strictest setting of the steps round a frame.
    pub(super) fn grounded(&self, id: FrameId) -> Option<Grounded> {
        self.checked_within(id).filter_map(|id| self.op(id).grounded).max()
    }

    pub(super) fn is_strict(&self, id: FrameId) -> bool {
        self.grounded(id) == Some(Grounded::Strict)
    }

    fn check(&self, job: FrameId) -> Check {
        match self.grounded(job) {
            None => Check::Nothing,
            Some(_) if self.judge(job).is_some() => Check::Sentences,
            Some(_) => Check::Figures,
        }
    }

    pub(super) fn is_remark(&self, job: FrameId, output: &Json) -> bool {
        let flow = self[job].parent.and_then(|parent| flows::of(self.op(parent)));
        flow.is_some_and(|flow| flow.is_remark(self[job].slot, output))
    }

    /// Why `grounded: strict` sends an output back.
    pub(super) fn objections(&self, job: FrameId, output: &Json, findings: &Findings) -> Vec<Issue> {
        if findings.is_empty() || !self.is_strict(job) || self.is_remark(job, output) {
            return Vec::new();
        }
        let issue = |detail| Issue { item: "grounded".into(), detail };
        let figures = findings.figures.iter().map(|figure| {
            let figure = shorten(figure, 200);
            issue(format!("{figure} is in none of the sources; correct it, cite its source or leave it out"))
        });
        let has_judge = self.judge(job).is_some();
        let sentences = findings.marked().filter(|claim| !(has_judge && claim.awaits_judge()));
        let sentences = sentences.map(|claim| {
            issue(format!("no source supports {:?}; say only what they do, or leave it out", shorten(&claim.text, 500)))
        });
        figures.chain(sentences).collect()
    }

    pub(super) fn origin(&self, source: &Source) -> Option<&Origin> {
        match source {
            Source::Input(id) => Some(&self[*id].input_origin),
            Source::Output(id) => Some(&self[*id].output_origin),
            Source::Memory(version) if version.layer == Layer::Knowledge => self.memory.knowledge.get(version),
            Source::Memory(version) => {
                let versions = self.memory.versions(version.layer, &version.key);
                versions.get(usize::try_from(version.number - 1).ok()?).map(|entry| &entry.origin)
            }
        }
    }

    /// A version of knowledge that expressions can read in this turn.
    pub(super) fn known(&self, version: &Version) -> Option<&Known> {
        self.knowledge.get(&(version.space.clone(), version.key.clone())).filter(|it| it.version == version.number)
    }

    pub(super) fn findings_of(&self, source: &Source) -> Findings {
        let shared = || {
            let Source::Memory(version) = source else { return None };
            Some(Findings::of_shared(self.known(version)?.findings.as_ref()?, &self.submission.owner))
        };
        self.origin(source).map(Origin::findings).or_else(shared).unwrap_or_default()
    }

    /// Values, or passages of them that a search found.
    pub(super) fn knowledge_read_by(&self, job: FrameId) -> impl Iterator<Item = (&Version, &Payload)> {
        let read = self[job].journal().into_iter().flat_map(|journal| &journal.current.knowledge);
        read.map(|((version, _), value)| (version, value))
    }

    /// The calls that a job, or an agent that it asked, has made to tools outside the task.
    pub(super) fn tool_calls(&self, job: FrameId) -> Vec<FrameId> {
        let (mut unvisited, mut calls) = (vec![job], Vec::new());
        while let Some(id) = unvisited.pop() {
            calls.extend((id != job && self.is_tool_result(id)).then_some(id));
            unvisited.extend(self[id].children.values().filter(|&&child| !self[child].is_judge()));
        }
        calls
    }

    pub(super) fn is_tool_result(&self, id: FrameId) -> bool {
        let frame = &self[id];
        let is_call = frame.child_call().is_some_and(|child_call| matches!(child_call.kind, ChildCallKind::Tool(_)));
        (is_call || frame.is_code_tool()) && !PromptAgent::MEMORY_TOOLS.contains(&frame.tool().as_str())
    }
}

impl Turn<'_> {
    /// All that is known of the claims in these sources.
    fn earlier(&mut self, sources: impl IntoIterator<Item = Source>) -> Findings {
        let mut earlier = Findings::default();
        if self.task.has_marks || self.task.knowledge.values().any(|known| known.findings.is_some()) {
            for source in sources {
                earlier.add(self.task.findings_of(&source));
            }
        }
        self.effort += (earlier.figures.len() + earlier.claims.len()) as u64 / 10;
        earlier
    }

    fn repeated(&mut self, earlier: &Findings, content: &Json, repeater: Repeater) -> Findings {
        if earlier.is_empty() {
            return Findings::default();
        }
        self.effort += content.size() as u64 / 1024;
        earlier.repeated_in(content, repeater)
    }

    /// The origin of content that comes with these findings from another task.
    pub fn carry(&mut self, earlier: &Findings, content: Option<&Payload>) -> Origin {
        let findings = content.map(|content| self.repeated(earlier, &content.json(), Repeater::Server));
        self.record_findings(findings.unwrap_or_default())
    }

    /// The origin of content that the server has made from these sources.
    pub fn derive(&mut self, sources: Vec<Source>, content: Option<&Json>) -> Origin {
        let findings = content.map(|content| {
            let earlier = self.earlier(sources.iter().cloned());
            self.repeated(&earlier, content, Repeater::Server)
        });
        Origin { sources: sources.into(), ..self.record_findings(findings.unwrap_or_default()) }
    }

    /// The findings of a frame's output, if no agent gave it.
    pub fn carried(&mut self, id: FrameId, recorded: &[Source], outcome: &Outcome) -> Findings {
        let may_have_marks = self.task.has_marks || !self.task.knowledge.is_empty();
        let Some(output) = outcome.last_output().filter(|_| may_have_marks) else { return Findings::default() };
        let earlier = self.earlier(self.task.basis(id, recorded, output));
        if earlier.is_empty() { earlier } else { self.repeated(&earlier, &output.json(), Repeater::Server) }
    }

    /// The origin of what a running job writes to memory, or sends. That is marked as its output is, and never refused.
    /// No judge is asked, so its own sentences are unchecked. With `has_claims` unset, they are left alone.
    pub fn mark_side_output(&mut self, job: FrameId, content: &Json, has_claims: bool) -> Origin {
        let check = match self.task.check(job) {
            Check::Sentences if !has_claims => Check::Figures,
            check => check,
        };
        let (findings, _) = self.assess(job, content, check, &Cites::default());
        self.record_findings(findings)
    }

    pub fn examine(&mut self, job: FrameId, output: &Json, cited: &Citations) -> Result<Examined, Error> {
        let (mut cites, mut sources) = (Cites::default(), IndexSet::new());
        let mut issues = Vec::from_iter(self.task.verdict_issue(job, output));
        for (resolved, Citation { uri, text }) in self.resolve(job, &cited.citations)?.into_iter().zip(&cited.citations)
        {
            match resolved {
                // What an agent that it asked has answered is no more a source than its own words are.
                Ok(Some(Source::Output(step))) if self.task.outwards(step).any(|id| id == job) => {}
                Ok(Some(source)) => {
                    cites.texts.push(text);
                    sources.insert(source);
                }
                Ok(None) => cites.outside.push(Quote { text: text.clone(), source: uri.clone(), ..Quote::default() }),
                Err(issue) => issues.push(issue),
            }
        }
        cites.sources = Vec::from_iter(sources);
        let check = match self.task.check(job) {
            Check::Nothing if cited.confidence == Some(Confidence::Unsupported) => Check::Figures,
            Check::Sentences if self.task.is_remark(job, output) => Check::Figures,
            check => check,
        };
        let (mut findings, is_whole) = self.assess(job, output, check, &cites);
        if !is_whole {
            return Err(Findings::too_many());
        }
        let is_reviewed = |parent| matches!(self.task.op(parent).kind, Kind::Review(_));
        if check > Check::Nothing && self.task[job].parent.is_some_and(is_reviewed) && !self.task.is_remark(job, output)
        {
            findings.passages = self.passages_for_critic(job, output, &cites.sources);
        }
        Ok(Examined { sources: cites.sources, findings, issues })
    }

    /// The critic has the input already. Each sentence gets its best passage before any gets a second.
    fn passages_for_critic(&self, job: FrameId, output: &Json, cited: &[Source]) -> Vec<Quote> {
        let (library, spans) = (self.task.library(job, cited), statements(output.text()));
        let ranked = spans.iter().take(MAX_MARKS).flat_map(|it| library.best_found(&it.text).into_iter().enumerate());
        let mut ranked: Vec<(usize, Quote)> = ranked.collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        let distinct: IndexSet<Quote> = ranked.into_iter().map(|(_, quote)| Quote { basis: None, ..quote }).collect();
        let mut room = CRITIC_BYTES;
        distinct
            .into_iter()
            .take_while(|it| room.checked_sub(it.text.len()).map(|left| room = left).is_some())
            .collect()
    }

    /// What a job repeats of earlier findings, with those of its own claims. Also whether every sentence had room.
    fn assess(&mut self, job: FrameId, content: &Json, check: Check, cites: &Cites) -> (Findings, bool) {
        let told: Vec<Source> =
            if self.task.has_marks { self.task.told(job).chain(cites.sources.clone()).collect() } else { Vec::new() };
        let earlier = self.earlier(told);
        let mut findings = self.repeated(&earlier, content, Repeater::Author);
        findings.figures = self.without_findings(job, std::mem::take(&mut findings.figures));
        if check > Check::Nothing {
            self.add_figures(&mut findings, job, content, cites);
        }
        let library = || self.task.library(job, &cites.sources);
        if check < Check::Sentences {
            findings.add_rewordings(content, &earlier, library);
            return (findings, true);
        }
        let is_whole = findings.add_sentences(content, &earlier, &library(), &cites.outside);
        self.effort += findings.claims.len() as u64 + self.task[job].input_size() as u64 / 256;
        (findings, is_whole)
    }

    /// Adds the job's own figures that have no source, and those that have only its word for one.
    fn add_figures(&mut self, findings: &mut Findings, job: FrameId, content: &Json, cites: &Cites) {
        let mut sources = Sources::default();
        let knowledge = self.task.knowledge_read_by(job).map(|(_, value)| value.json());
        for json in [self.task[job].input()].into_iter().chain(knowledge).collect::<Vec<_>>() {
            self.effort += json.size() as u64 / 1024;
            sources.add_json(json.text());
        }
        cites.texts.iter().for_each(|text| sources.add_text(text));
        let mut own = self.lacking(job, content, &sources);
        let unseen = if cites.outside.is_empty() { IndexSet::new() } else { own.clone() };
        if !unseen.is_empty() {
            cites.outside.iter().for_each(|quote| sources.add_text(&quote.text));
            own = self.lacking(job, content, &sources);
        }
        let mut cited = ripieno_grounding::claims(Json::of(&Vec::from_iter(unseen.difference(&own))).text());
        own.extend(findings.figures.drain(..));
        findings.figures = own.into_iter().take(MAX_MARKS).collect();
        let mut quoted = Vec::new();
        for quote in &cites.outside {
            let lacking = lacking_in(&quote.text, &cited);
            let held = cited.extract_if(.., |claim| !lacking.contains(&claim.text));
            quoted.extend(held.map(|claim| (claim.text, quote)));
        }
        let excerpt = |figure: &str, quote: &Quote| {
            let around = || ripieno_grounding::find(figure, Json::of(&quote.text).text());
            let text = (quote.text.len() > Quote::MAX_CITED_BYTES).then(around).flatten();
            Quote {
                text: text.unwrap_or_else(|| quote.shortened().text),
                source: quote.source.clone(),
                ..Quote::default()
            }
        };
        findings
            .add_cited(content, quoted.iter().map(|(figure, quote)| (figure.as_str(), Some(excerpt(figure, quote)))));
    }

    /// The figures of the content that neither the sources nor the job's tools have.
    fn lacking(&mut self, job: FrameId, content: &Json, sources: &Sources) -> IndexSet<String> {
        let mut marks = IndexSet::new();
        self.effort += content.size() as u64 / 1024;
        sources.check(content.text(), |unsupported| {
            marks.extend(self.without_findings(job, unsupported));
            if marks.len() < MAX_MARKS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        marks
    }

    /// Takes away the claims that a tool has reported, unless it only echoed its arguments.
    fn without_findings(&mut self, job: FrameId, mut marks: Vec<String>) -> Vec<String> {
        if marks.is_empty() {
            return marks;
        }
        let mut claims: Vec<Claim> = ripieno_grounding::claims(Json::of(&marks).text());
        for call in self.task.tool_calls(job) {
            if claims.is_empty() {
                break;
            }
            let lacking = |content: Json| lacking_in(content.as_str().unwrap_or(content.text()), &claims);
            self.effort += (claims.len() + self.task[call].output().size() / 100) as u64 / 10;
            let (unasked, unanswered) = (lacking(self.task[call].input()), lacking(self.task[call].output()));
            let is_found = |claim: &String| unasked.contains(claim) && !unanswered.contains(claim);
            marks.retain(|mark| !is_found(mark));
            claims.retain(|claim| !is_found(&claim.text));
        }
        marks
    }
}

fn lacking_in(text: &str, claims: &[Claim]) -> IndexSet<String> {
    let mut sources = Sources::default();
    sources.add_text(text);
    IndexSet::from_iter(sources.unsupported(claims))
}
