//! The passages of an agent's sources, each with the name of where it came from.
//!
//! Whatever is marked in a source is taken out before it is split, so no claim can rest on it.

use std::{cell::OnceCell, collections::HashMap};

use indexmap::IndexSet;
use ripieno_core::{FrameId, Json, Layer, Payload};
use ripieno_grounding::{Figures, Passage, Passages, redact, statements};

use super::{Basis, Documents, Findings, Quote, Support};
use crate::task::{Source, Task};

/// A shorter sentence in a tool's arguments is as likely a search term, which a true result has too.
const SHORTEST_ECHO_BYTES: usize = 20;
/// What an input was made from is searched only if it is no larger than this, or than a few times the input.
const UPSTREAM_BYTES: usize = 256 << 10;
const MAX_UPSTREAM: usize = 1000;

pub struct Library<'t> {
    task: &'t Task,
    passages: Passages,
    /// By [`Passage::source`].
    entries: Vec<Entry>,
}

enum Entry {
    Content(Box<Content>),
    /// A passage that came with a claim.
    Quote(Quote),
}

struct Content {
    source: Source,
    documents: Documents,
    /// What its supported sentences rest on.
    supported: HashMap<String, Quote>,
    /// For a job's input.
    upstream: OnceCell<Upstream>,
}

/// What a job's input was made from.
#[derive(Default)]
struct Upstream {
    sources: Vec<(Source, Option<Documents>)>,
    /// `None` if they are too large to search.
    passages: Option<Passages>,
}

impl Task {
    /// What a job's claims may rest on: its input, its tools' results, the knowledge that it read, and what it cites
    /// in the task. Other memory and the answers of agents bring only the passages that their own claims rest on.
    pub(in crate::task) fn library(&self, job: FrameId, cited: &[Source]) -> Library<'_> {
        let tools = self.tool_calls(job).into_iter().rev().map(Source::Output);
        let (mut sources, mut library) = (IndexSet::new(), Library::new(self));
        let is_read = |source: &Source| matches!(source, Source::Memory(it) if it.layer == Layer::Knowledge);
        for source in
            [Source::Input(job)].into_iter().chain(tools).chain(cited.iter().filter(|it| !is_read(it)).cloned())
        {
            if let Some(json) = sources.insert(source.clone()).then(|| self.content_of(job, &source)).flatten() {
                library.add(source, json);
            }
        }
        for (version, value) in self.knowledge_read_by(job) {
            sources.insert(version.clone().into());
            library.add(version.clone().into(), value.json());
        }
        for told in self.told(job).filter(|told| !sources.contains(told)) {
            library.add_quotes(self.findings_of(&told).claims.into_iter().filter(|it| it.verdict != Support::Cited));
        }
        library
    }

    /// As far as it is at hand while the job runs.
    fn content_of(&self, job: FrameId, source: &Source) -> Option<Json> {
        let version = match source {
            Source::Input(id) => return self[*id].input.as_ref()?.content(),
            Source::Output(id) => return self[*id].outcome()?.output()?.content(),
            Source::Memory(version) => version,
        };
        let read = self[job].journal().and_then(|it| it.current.values.get(&(version.layer, version.key.clone())));
        if let Some((_, value)) = read.filter(|(read, _)| read == &**version) {
            return value.content();
        }
        if version.layer == Layer::Knowledge {
            return Some(self.known(version)?.value.clone());
        }
        let newest = self.memory.versions(version.layer, &version.key).last();
        newest.filter(|it| it.memo.version == version.number)?.memo.value.as_ref().and_then(Payload::content)
    }

    /// The outputs, the memory and the task's input that a frame's input was made from.
    fn upstream(&self, id: FrameId) -> Vec<Source> {
        let mut met = IndexSet::from([Source::Input(id)]);
        for place in 0..MAX_UPSTREAM {
            let made_from = match met.get_index(place) {
                Some(Source::Input(inner)) => &self[*inner].input_origin.sources,
                Some(_) => continue,
                None => break,
            };
            met.extend(made_from.iter().take(MAX_UPSTREAM).cloned());
        }
        met.into_iter().filter(|it| !matches!(it, Source::Input(id) if *id != FrameId::ROOT)).collect()
    }

    fn quote(&self, text: &str, source: &Source, document: Option<String>) -> Quote {
        let document = document.unwrap_or_else(|| self.document_of(source));
        Quote { text: text.into(), source: self.uri(source), document, basis: None }
    }

    /// The name of a source that does not name its own documents.
    pub(in crate::task) fn document_of(&self, source: &Source) -> String {
        match source {
            Source::Memory(version) => version.key.to_string(),
            Source::Output(id) => self[*id].tool().into(),
            Source::Input(_) => String::new(),
        }
    }
}

impl Upstream {
    fn of(task: &Task, job: FrameId) -> Self {
        let sources = task.upstream(job);
        let size = |source: &Source| match source {
            Source::Input(id) => task[*id].input_size(),
            Source::Output(id) => task[*id].outcome().and_then(|it| it.output()).map_or(0, |output| output.size),
            Source::Memory(_) => task.content_of(job, source).map_or(0, |value| value.size()),
        };
        let is_searched = sources.iter().map(size).sum::<usize>() <= UPSTREAM_BYTES.max(4 * task[job].input_size());
        let read = |source: Source| (is_searched.then(|| task.content_of(job, &source)).flatten(), source);
        let sources: Vec<_> = sources.into_iter().map(read).map(|(json, source)| (source, json)).collect();
        let mut passages = Passages::default();
        for (index, json) in sources.iter().enumerate().filter_map(|(index, it)| Some((index, it.1.as_ref()?))) {
            passages.add(index, json.text());
        }
        let sources = sources.into_iter().map(|(source, json)| (source, json.map(Documents::new))).collect();
        Self { sources, passages: is_searched.then_some(passages) }
    }

    /// Where a passage of the input stood before, with the name of its document there.
    fn locate(&self, text: &str) -> Option<(&Source, Option<String>)> {
        let Some(passages) = &self.passages else {
            return if let [(only, _)] = &self.sources[..] { Some((only, None)) } else { None };
        };
        // A template may have put words before it, and a record has the name of its field before it.
        let is_same = |other: &&Passage| {
            let (short, long) = if other.text.len() < text.len() { (&*other.text, text) } else { (text, &*other.text) };
            short.len() * 2 > long.len() && long.contains(short)
        };
        let found =
            passages.copy_of(text).first().copied().or_else(|| passages.best(text).into_iter().find(is_same))?;
        let (source, documents) = &self.sources[found.source];
        Some((source, documents.as_ref().and_then(|it| it.name(&found.pointer))))
    }
}

impl<'t> Library<'t> {
    pub fn new(task: &'t Task) -> Self {
        Self { task, passages: Passages::default(), entries: Vec::new() }
    }

    pub fn add(&mut self, source: Source, json: Json) {
        let Findings { figures, claims, .. } = self.task.findings_of(&source);
        let arguments = match source {
            Source::Output(id) if !self.task[id].tool().is_empty() => self.task[id].input.as_ref(),
            _ => None,
        };
        let echoes = arguments.and_then(Payload::content).map(|it| statements(it.text())).unwrap_or_default();
        let echoes = echoes.iter().map(|span| span.text.as_str()).filter(|text| text.len() >= SHORTEST_ECHO_BYTES);
        let marked = claims.iter().filter(|claim| claim.is_marked()).map(|claim| claim.text.as_str());
        let sentences: Vec<&str> = marked.chain(echoes).collect();
        let cited = claims.iter().filter(|claim| claim.is_figure).map(|claim| &claim.text);
        let figures: Vec<&String> = figures.iter().chain(cited).collect();
        if figures.is_empty() && sentences.is_empty() {
            self.passages.add(self.entries.len(), json.text());
        } else {
            self.passages.add(self.entries.len(), &redact(json.text(), &Figures::new(&figures), &sentences));
        }
        let supported = claims.iter().filter(|claim| claim.verdict == Support::Supported);
        let supported = supported.filter_map(|claim| Some((claim.text.clone(), claim.quote()?.clone()))).collect();
        self.entries.push(Entry::Content(Box::new(Content {
            source,
            documents: Documents::new(json),
            supported,
            upstream: OnceCell::new(),
        })));
        self.add_quotes(claims.into_iter().filter(|claim| claim.verdict == Support::Unchecked));
    }

    fn add_quotes(&mut self, claims: impl Iterator<Item = super::Claim>) {
        for quote in claims.flat_map(|claim| claim.passages).collect::<IndexSet<_>>() {
            self.passages.add(self.entries.len(), Json::of(&quote.text).text());
            self.entries.push(Entry::Quote(quote));
        }
    }

    /// The passage that is this very sentence.
    pub fn copy_of(&self, sentence: &str) -> Option<Quote> {
        let first = self.passages.copy_of(sentence).into_iter().next()?;
        let quote = self.quote(first);
        // A long sentence is several passages.
        Some(if first.text.len() * 2 < sentence.len() { Quote { text: sentence.into(), ..quote } } else { quote })
    }

    /// The few that bear on a sentence, best first.
    pub fn best(&self, sentence: &str) -> Vec<Quote> {
        let distinct: IndexSet<Quote> = self.passages.best(sentence).into_iter().map(|it| self.quote(it)).collect();
        distinct.into_iter().collect()
    }

    /// As `best`, without those of the job's input.
    pub fn best_found(&self, sentence: &str) -> Vec<Quote> {
        self.passages.best(sentence).into_iter().filter(|it| it.source > 0).map(|it| self.quote(it)).collect()
    }

    fn quote(&self, passage: &Passage) -> Quote {
        let Content { source, documents, supported, upstream } = match &self.entries[passage.source] {
            Entry::Quote(quote) => return Quote { text: passage.text.clone(), ..quote.clone() },
            Entry::Content(content) => &**content,
        };
        let earlier = match source {
            Source::Input(job) if *job != FrameId::ROOT => {
                upstream.get_or_init(|| Upstream::of(self.task, *job)).locate(&passage.text)
            }
            _ => None,
        };
        let (source, document) = earlier.unwrap_or((source, None));
        let quote = self.task.quote(&passage.text, source, document.or_else(|| documents.name(&passage.pointer)));
        // A field's name, or a template's words, may stand before the sentence.
        let mut tails = [0].into_iter().chain(passage.text.match_indices([':', '：']).map(|(at, it)| at + it.len()));
        let basis = tails.find_map(|at| supported.get_key_value(passage.text[at..].trim()));
        let basis = basis.map(|(sentence, quote)| Box::new(Basis { sentence: sentence.clone(), quote: quote.clone() }));
        Quote { basis, ..quote }
    }
}
