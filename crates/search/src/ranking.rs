//! BM25, and which passages to score so that a search reads a bounded number however large its space is.
//!
//! Every passage that holds one of the query's rarest terms is scored. Any other passage holds only common terms, and
//! can rank high only by holding several, so those are looked for together, and only if they could make the list.

use crate::{Term, TermCounts};

const K1: f64 = 1.2;
const B: f64 = 0.75;

/// A long query is cut down to its rarest terms.
const MAX_TERMS: usize = 64;
/// The most passages that rare terms may bring.
const RARE_PASSAGES: i64 = 600;
/// Combinations are made of this many of the common terms, the rarest.
const COMBINED_TERMS: usize = 6;
/// A term that is in more than one passage in this many narrows a combination little, and has a long list to read.
const TOO_COMMON: i64 = 4;
const MAX_COMBINATIONS: usize = 5;
/// A combination is narrow enough if chance would put it in this many passages. Twice as many are read.
const PASSAGES_PER_COMBINATION: i64 = 60;

/// Of all the passages that are searched.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub passages: i64,
    pub words: i64,
}

/// Asks an index for up to `limit` passages.
#[derive(Debug, PartialEq)]
pub struct Probe {
    pub terms: Vec<Term>,
    /// A passage must hold every term, and not just one.
    pub needs_all: bool,
    pub limit: i64,
}

struct Weighted {
    term: Term,
    passages: i64,
    idf: f64,
}

pub struct Ranking {
    /// From the rarest.
    terms: Vec<Weighted>,
    /// How many of those are rare.
    rare: usize,
    totals: Totals,
}

impl Ranking {
    /// Each of the query's terms comes with the number of passages that hold it.
    pub fn new(terms: impl IntoIterator<Item = (Term, i64)>, totals: Totals) -> Self {
        let weigh = |(term, passages): (Term, i64)| {
            let others = (totals.passages - passages).max(0) as f64;
            Weighted { term, passages, idf: ((others + 0.5) / (passages as f64 + 0.5)).ln_1p() }
        };
        let mut terms: Vec<_> = terms.into_iter().filter(|(_, passages)| *passages > 0).map(weigh).collect();
        terms.sort_by_key(|term| term.passages);
        terms.truncate(MAX_TERMS);
        let mut sum = 0;
        let fits = |term: &&Weighted| {
            sum += term.passages;
            sum.min(totals.passages) <= RARE_PASSAGES
        };
        Self { rare: terms.iter().take_while(fits).count(), terms, totals }
    }

    /// Zero if it holds none of the terms.
    pub fn score(&self, passage: &TermCounts) -> f64 {
        let length = passage.words() as f64 * self.totals.passages as f64 / self.totals.words.max(1) as f64;
        let damping = K1 * (1.0 - B + B * length);
        let part = |term: &Weighted| {
            let count = f64::from(passage.of(&term.term));
            term.idf * count * (K1 + 1.0) / (count + damping)
        };
        self.terms.iter().map(part).sum()
    }

    /// The probes to try, in order, each with about the best score of a passage that it alone would find. One can be
    /// left out if enough hits have that score already.
    pub fn probes(&self) -> Vec<(Probe, f64)> {
        let (rare, common) = self.terms.split_at(self.rare);
        let any = |terms: &[Weighted]| Probe {
            terms: terms.iter().map(|it| it.term).collect(),
            needs_all: false,
            limit: RARE_PASSAGES,
        };
        let mut probes = Vec::from_iter((!rare.is_empty()).then(|| (any(rare), f64::INFINITY)));
        let best: f64 = common.iter().map(|term| term.idf).sum();
        let useful = common.partition_point(|term| term.passages * TOO_COMMON <= self.totals.passages);
        for combination in self.combinations(&common[..useful.clamp(2, COMBINED_TERMS).min(common.len())]) {
            let terms = combination.iter().map(|it| it.term).collect();
            probes.push((Probe { terms, needs_all: true, limit: 2 * PASSAGES_PER_COMBINATION }, best));
        }
        // The last resort is a sample of the passages of each term.
        probes.extend(common.chunks(1).take(COMBINED_TERMS).map(|term| (any(term), term[0].idf)));
        probes
    }

    /// All of the terms, and then the smallest sets of them that few passages should hold, with rarer terms first.
    fn combinations<'a>(&self, terms: &'a [Weighted]) -> Vec<Vec<&'a Weighted>> {
        let members = |set: u32| terms.iter().enumerate().filter(move |(bit, _)| set >> bit & 1 == 1).map(|it| it.1);
        let total = self.totals.passages as f64;
        let is_narrow = |set: u32| {
            let share: f64 = members(set).map(|term| term.passages as f64 / total).product();
            share * total <= PASSAGES_PER_COMBINATION as f64
        };
        let (all, mut sets) = ((1u32 << terms.len()) - 1, Vec::new());
        for set in 1..all {
            if sets.len() < MAX_COMBINATIONS && is_narrow(set) && !sets.iter().any(|smaller| smaller & !set == 0) {
                sets.push(set);
            }
        }
        (terms.len() > 1).then_some(all).into_iter().chain(sets).map(|set| members(set).collect()).collect()
    }
}
