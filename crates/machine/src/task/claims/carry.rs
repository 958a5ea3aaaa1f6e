//! Carrying findings from content to whatever repeats it.

use std::collections::HashSet;

use indexmap::IndexMap;
use ripieno_core::Json;
use ripieno_grounding::{Figures, Rewordings, Span, find_sentences, is_cut_from, recurring, statements};

use super::{Claim, Findings, Library, MAX_CLAIMS, MAX_MARKS, Quote, Support};

/// Who made the content that repeats a claim.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeater {
    /// By the plan's expressions, which only put texts together.
    Server,
    /// An agent or a person, whose words round a supported sentence may deny it.
    Author,
}

/// The claims that stand in each value, to find those that overlap a sentence.
pub(super) struct Placed<'a>(IndexMap<&'a str, Vec<&'a Claim>>);

impl<'a> Placed<'a> {
    pub fn new(claims: impl IntoIterator<Item = &'a Claim>) -> Self {
        let mut by_value = IndexMap::<_, Vec<_>>::new();
        for claim in claims {
            by_value.entry(claim.pointer.as_str()).or_default().push(claim);
        }
        by_value.values_mut().for_each(|claims| claims.sort_by_key(|claim| claim.start));
        Self(by_value)
    }

    pub fn within(&self, span: &Span) -> &[&'a Claim] {
        let claims = self.0.get(span.pointer.as_str()).map_or(&[][..], Vec::as_slice);
        let claims = &claims[..claims.partition_point(|claim| claim.start < span.range.end)];
        &claims[claims.partition_point(|claim| claim.end <= span.range.start)..]
    }
}

/// The marked sentences of an author's sources.
pub(super) struct Suspects<'a> {
    claims: Vec<&'a Claim>,
    index: Rewordings,
}

impl<'a> Suspects<'a> {
    pub fn new(earlier: &'a Findings) -> Self {
        let claims: Vec<&Claim> = earlier.sentences().into_iter().filter(|claim| claim.is_marked()).collect();
        Self { index: Rewordings::new(&texts(&claims)), claims }
    }

    /// The one that the sentence has its matter from, which is in none of the passages that bear on it.
    pub fn behind(&self, sentence: &str, passages: impl FnOnce() -> Vec<Quote>) -> Option<&'a Claim> {
        let closest = self.index.closest(sentence)?;
        let rests_on = self.index.rests_on(closest, sentence, passages().iter().map(|quote| quote.text.as_str()));
        rests_on.then(|| self.claims[closest])
    }
}

fn texts<'a>(claims: &[&'a Claim]) -> Vec<&'a str> {
    claims.iter().map(|claim| claim.text.as_str()).collect()
}

impl Findings {
    /// Each sentence once. One that has a source anywhere does not rest on a marked one alone.
    fn sentences(&self) -> Vec<&Claim> {
        let mut distinct = IndexMap::<&str, &Claim>::new();
        for claim in self.claims.iter().filter(|claim| !claim.is_figure) {
            let kept = distinct.entry(&claim.text).or_insert(claim);
            if claim.verdict == Support::Supported {
                *kept = claim;
            }
        }
        // Of two that differ only in signs and punctuation, a search names the first.
        distinct.sort_by(|_, a, _, b| b.is_marked().cmp(&a.is_marked()));
        distinct.into_values().collect()
    }

    /// What the content repeats of these findings, word for word.
    pub(in crate::task) fn repeated_in(&self, content: &Json, repeater: Repeater) -> Findings {
        let mut found = Findings { figures: recurring(&self.figures, content.text()), ..Findings::default() };
        let (sentences, mut supported, mut repeated) = (self.sentences(), 0, HashSet::new());
        find_sentences(&texts(&sentences), content.text(), |span, repetition| {
            let claim = sentences[repetition.index];
            repeated.insert(repetition.index);
            let is_kept = if claim.is_marked() {
                found.claims.len() - supported < MAX_CLAIMS
            } else {
                supported < MAX_CLAIMS
                    && (repeater == Repeater::Server || repetition.is_whole && span.text == claim.text)
            };
            if is_kept {
                supported += usize::from(!claim.is_marked());
                found.claims.push(claim.moved(span));
            }
        });
        if repeater == Repeater::Server {
            let lost = sentences.iter().enumerate().filter(|(index, it)| it.is_marked() && !repeated.contains(index));
            found.add_pieces(content, &Vec::from_iter(lost.map(|(_, claim)| *claim)));
        }
        let cited = self.claims.iter().filter(|claim| claim.is_figure);
        found.add_cited(content, cited.map(|claim| (claim.text.as_str(), claim.quote().cloned())));
        found
    }

    /// Marks what an expression, such as a slice, has left of these marked sentences.
    fn add_pieces(&mut self, content: &Json, marked: &[&Claim]) {
        if marked.is_empty() {
            return;
        }
        let (index, placed) = (Rewordings::new(&texts(marked)), Placed::new(&self.claims));
        let pieces = statements(content.text()).into_iter().filter(|span| placed.within(span).is_empty());
        let pieces = pieces.filter_map(|span| {
            let whole = marked[index.closest(&span.text)?];
            is_cut_from(&span.text, &whole.text)
                .then(|| Claim { rewords: Some(whole.text.clone()), ..whole.moved(span) })
        });
        let pieces: Vec<Claim> = pieces.take(MAX_CLAIMS).collect();
        self.claims.extend(pieces);
    }

    /// Adds a claim for each place where the content has one of these figures, each of which rests on a citation.
    pub(in crate::task) fn add_cited<'a>(
        &mut self,
        content: &Json,
        figures: impl IntoIterator<Item = (&'a str, Option<Quote>)>,
    ) {
        let quotes: IndexMap<&str, Option<Quote>> = figures.into_iter().take(MAX_MARKS).collect();
        if quotes.is_empty() {
            return;
        }
        let (figures, marked) = (Figures::new(&Vec::from_iter(quotes.keys())), Figures::new(&self.figures));
        let cited = self.claims.iter().filter(|claim| claim.is_figure);
        let mut places: HashSet<(String, usize)> = cited.map(|claim| (claim.pointer.clone(), claim.start)).collect();
        for span in figures.spans(content.text(), MAX_MARKS) {
            let quote = figures.index_of(&span.text).and_then(|index| quotes[index].clone());
            if marked.index_of(&span.text).is_none() && places.insert((span.pointer.clone(), span.range.start)) {
                self.claims.push(Claim { is_figure: true, ..Claim::new(span, Support::Cited, Vec::from_iter(quote)) });
            }
        }
    }

    /// Marks the content's sentences that say an earlier marked one in other words. No judge is asked, so it goes by
    /// the terms that they share. `library` gives the author's sources, and is called only if they are needed.
    pub(in crate::task) fn add_rewordings<'t>(
        &mut self,
        content: &Json,
        earlier: &Findings,
        library: impl Fn() -> Library<'t>,
    ) {
        if earlier.marked().next().is_none() {
            return;
        }
        let (suspects, mut sources) = (Suspects::new(earlier), None);
        let placed = Placed::new(self.claims.iter().filter(|claim| !claim.is_figure));
        let reworded = statements(content.text()).into_iter().filter(|span| placed.within(span).is_empty());
        let reworded = reworded.filter_map(|span| {
            let suspect = suspects.behind(&span.text, || sources.get_or_insert_with(&library).best(&span.text))?;
            Some(Claim { rewords: Some(suspect.text.clone()), ..suspect.moved(span) })
        });
        let reworded: Vec<Claim> = reworded.take(MAX_CLAIMS).collect();
        self.claims.extend(reworded);
    }
}
