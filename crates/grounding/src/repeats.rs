//! Where a text repeats earlier figures and sentences, word for word or in other words.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    ops::Range,
};

use super::{
    Meaning,
    figures::{Figure, Scanner, Value},
    phrases::{Finder, normalise},
    quotations,
    sentences::{is_stop, sentences},
    spans::{Span, replace, spans},
    terms::terms,
};

/// A term that more sentences have says little about any of them, and is not looked up.
const MAX_POSTINGS: usize = 64;
/// Of what may stand before a colon, and leave the rest a sentence of its own.
const LABEL_BYTES: usize = 32;

/// Numbers, dates and quotations, to be found again however they are written.
#[derive(Default)]
pub struct Figures {
    /// Each with the index of its text.
    values: HashMap<Value, usize>,
    quoted: HashMap<Vec<String>, usize>,
}

impl Figures {
    pub fn new(texts: &[impl AsRef<str>]) -> Self {
        let mut this = Self::default();
        for (index, text) in texts.iter().enumerate() {
            match quotations::within(text.as_ref()).last() {
                Some((_, parts)) => drop(this.quoted.insert(parts, index)),
                None => Scanner::default()
                    .scan(text.as_ref(), |figure| this.values.extend(figure.repetitions().map(|value| (value, index)))),
            }
        }
        this
    }

    /// "seven" is no claim, but it would support a later "7", so it carries a mark. "one" is mostly a pronoun.
    pub(super) fn may_repeat(figure: &Figure) -> bool {
        figure.is_claim || figure.readings != [Value::whole(1)]
    }

    pub(super) fn has(&self, meaning: &Meaning) -> bool {
        match meaning {
            Meaning::Figure(readings) => readings.iter().any(|value| self.values.contains_key(value)),
            Meaning::Quotation(parts) => self.quoted.contains_key(parts),
        }
    }

    /// Which of them a number, a date or a quotation repeats.
    pub fn index_of(&self, text: &str) -> Option<usize> {
        if let Some((_, parts)) = quotations::within(text).last() {
            return self.quoted.get(&parts).copied();
        }
        let mut index = None;
        Scanner::default().scan(text, |figure| {
            index = index.or(figure.readings.iter().find_map(|value| self.values.get(value).copied()));
        });
        index
    }

    fn within(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if !self.quoted.is_empty() {
            found.extend(quotations::within(text).filter(|(_, parts)| self.quoted.contains_key(parts)).map(|it| it.0));
        }
        if !self.values.is_empty() {
            Scanner::default().scan(text, |figure| {
                if Self::may_repeat(&figure) && self.has(&Meaning::Figure(figure.readings)) {
                    found.push(figure.span);
                }
            });
        }
        found.sort_by_key(|range| range.start);
        found
    }

    /// The first places in a JSON text where one of them stands.
    pub fn spans(&self, json: &str, most: usize) -> Vec<Span> {
        let mut found = Vec::new();
        let find = |text: &str| self.within(text).into_iter().map(|range| (range, ())).collect();
        spans(json, find, |span, ()| found.extend((found.len() < most).then_some(span)));
        found
    }
}

/// A place where an earlier sentence stands word for word.
pub struct Repetition {
    /// Which of the earlier sentences.
    pub index: usize,
    /// It is a sentence of its own there, perhaps after a label, and no part of a longer one.
    pub is_whole: bool,
}

/// Those that no longer one holds, in order, each with its final stop.
fn repetitions(finder: &Finder, text: &str) -> Vec<(Range<usize>, Repetition)> {
    let mut found = finder.find(text);
    if found.is_empty() {
        return Vec::new();
    }
    found.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
    let (mut sentences, mut end) = (sentences(text).peekable(), 0);
    found.retain(|(range, _)| {
        let goes_further = range.end > end;
        end = end.max(range.end);
        goes_further
    });
    let has_no_words = |gap: &str| !gap.contains(char::is_alphanumeric);
    let is_label = |gap: &str| gap.len() <= LABEL_BYTES && gap.trim_end_matches([' ', '*']).ends_with([':', '：']);
    let widen = |(words, index): (Range<usize>, usize)| {
        while sentences.next_if(|sentence| sentence.end < words.end).is_some() {}
        let stop = text[words.end..].chars().next().filter(|c| is_stop(*c)).map_or(0, char::len_utf8);
        let ending = sentences.peek().filter(|it| it.start <= words.start && has_no_words(&text[words.end..it.end]));
        let (range, is_whole) = match ending.map(|sentence| (sentence, &text[sentence.start..words.start])) {
            Some((sentence, before)) if has_no_words(before) => (sentence.clone(), true),
            Some((sentence, before)) if is_label(before) => (words.start..sentence.end, true),
            _ => (words.start..words.end + stop, false),
        };
        (range, Repetition { index, is_whole })
    };
    let mut widened: Vec<_> = found.into_iter().map(widen).collect();
    widened.sort_by_key(|(range, _)| range.start);
    widened
}

fn with_finder<T>(sentences: &[&str], search: impl FnOnce(&Finder) -> T) -> T {
    let normal: Vec<String> = sentences.iter().map(|sentence| normalise(sentence)).collect();
    search(&Finder::new(&normal.iter().map(String::as_str).collect::<Vec<_>>()))
}

/// Visits each place where a JSON text has one of the sentences, whatever its case, spacing and punctuation. Of
/// sentences with the same words, the first is named.
pub fn find_sentences(sentences: &[&str], json: &str, visit: impl FnMut(Span, Repetition)) {
    if !sentences.is_empty() {
        with_finder(sentences, |finder| spans(json, |text| repetitions(finder, text), visit));
    }
}

/// The JSON text without these figures and sentences, so that nothing can rest on them.
pub fn redact(json: &str, figures: &Figures, sentences: &[&str]) -> String {
    with_finder(sentences, |finder| {
        replace(json, &|text| {
            let sentences = repetitions(finder, text).into_iter().map(|(range, _)| (range, "\n\n"));
            let mut found: Vec<_> = sentences.chain(figures.within(text).into_iter().map(|it| (it, "…"))).collect();
            found.sort_by_key(|(range, _)| range.start);
            found
        })
    })
}

fn terms_of<'a>(texts: impl IntoIterator<Item = &'a str>) -> HashSet<String> {
    let mut all = HashSet::new();
    for text in texts {
        terms(text, |term| _ = all.insert(term.to_owned()));
    }
    all
}

/// Whether the passages have most of the sentence's terms.
pub fn is_covered<'a>(sentence: &str, passages: impl IntoIterator<Item = &'a str>) -> bool {
    let own = terms_of([sentence]);
    own.intersection(&terms_of(passages)).count() * 2 > own.len()
}

/// Whether the piece is what a cut has left of the sentence: any stretch of it, or its start after a short label.
pub fn is_cut_from(piece: &str, sentence: &str) -> bool {
    let (piece, sentence) = (normalise(piece), normalise(sentence));
    let starts = piece.match_indices(' ').map(|(at, _)| at + 1);
    let mut after_label = starts.take_while(|&at| at <= LABEL_BYTES.min(piece.len() / 2));
    sentence.contains(&piece) || after_label.any(|at| sentence.starts_with(&piece[at..]))
}

/// Earlier sentences, indexed to find the one that a later sentence rewords.
pub struct Rewordings {
    terms: Vec<HashSet<String>>,
    postings: HashMap<String, Vec<usize>>,
}

impl Rewordings {
    pub fn new(sentences: &[&str]) -> Self {
        let terms: Vec<_> = sentences.iter().map(|sentence| terms_of([*sentence])).collect();
        let mut postings = HashMap::<_, Vec<_>>::new();
        for (index, term) in terms.iter().enumerate().flat_map(|(index, own)| own.iter().map(move |it| (index, it))) {
            postings.entry(term.clone()).or_default().push(index);
        }
        Self { terms, postings }
    }

    /// The one that shares most terms with the sentence, if that is two or more, and half of those of the shorter.
    pub fn closest(&self, sentence: &str) -> Option<usize> {
        let own = terms_of([sentence]);
        let postings = own.iter().filter_map(|term| self.postings.get(term)).filter(|it| it.len() <= MAX_POSTINGS);
        let candidates: HashSet<usize> = postings.flatten().copied().collect();
        let shared = |index: usize| (own.intersection(&self.terms[index]).count(), Reverse(index));
        let is_close = |&(count, Reverse(index)): &(usize, Reverse<usize>)| {
            count >= 2 && count * 2 >= own.len().min(self.terms[index].len())
        };
        candidates.into_iter().map(shared).filter(is_close).max().map(|(_, Reverse(index))| index)
    }

    /// Whether the sentence takes from that earlier one what the passages do not have: at least two terms, or half of
    /// those that are the earlier one's alone.
    pub fn rests_on<'a>(&self, index: usize, sentence: &str, passages: impl IntoIterator<Item = &'a str>) -> bool {
        let (own, elsewhere) = (terms_of([sentence]), terms_of(passages));
        let novel: Vec<_> = self.terms[index].difference(&elsewhere).collect();
        let taken = novel.iter().filter(|term| own.contains(**term)).count();
        taken >= 2 || taken > 0 && taken * 2 >= novel.len()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::statements;

    fn found(sentences: &[&str], value: &Value) -> Vec<(String, String, Range<usize>, bool)> {
        let mut all = Vec::new();
        find_sentences(sentences, &value.to_string(), |span, it| {
            all.push((span.pointer, span.text, span.range, it.is_whole));
        });
        all
    }

    #[test]
    fn a_sentence_is_found_whole_or_inside_another_with_its_place_in_characters() {
        let value = json!({"a/b": [1, "很好。它是高端产品。"], "c": "I say the kettle is HIGH-end."});
        assert_eq!(
            found(&["它是高端产品", "The kettle is high-end."], &value),
            [
                ("/a~1b/1".into(), "它是高端产品。".into(), 3..10, true),
                ("/c".into(), "the kettle is HIGH-end.".into(), 6..29, false)
            ]
        );
    }

    #[test]
    fn a_piece_is_cut_from_a_sentence_only_if_it_adds_nothing_but_a_label() {
        let sentence = "The kettle is a high-end product.";
        for piece in ["The kettle is a hi...", "ttle is a high-end", "Note: The kettle is a high…"] {
            assert!(is_cut_from(piece, sentence), "{piece}");
        }
        assert!(is_cut_from("这个水壶是高端…", "这个水壶是高端产品。"));
        assert!(!is_cut_from("The kettle is a steel product.", sentence));
    }

    #[test]
    fn a_figure_is_found_by_its_value_and_not_inside_another() {
        let spans = Figures::new(&["5"]).spans(r#"["In 2015, 15 had 5.", 5]"#, 10);
        let places: Vec<_> = spans.iter().map(|span| (span.pointer.as_str(), span.range.clone())).collect();
        assert_eq!(places, [("/0", 16..17), ("/1", 0..1)]);
    }

    #[test]
    fn redacting_reaches_into_json_inside_a_string() {
        let inner = json!({"t": "It rose 37%. It is high-end. It is red.", "n": 37}).to_string();
        let redacted = redact(&json!([inner]).to_string(), &Figures::new(&["37%"]), &["It is high-end."]);
        assert!(!redacted.contains("37") && !redacted.contains("high") && redacted.contains("It is red."));
    }

    #[test]
    fn a_rewording_rests_on_a_sentence_only_for_what_no_passage_has() {
        let earlier = Rewordings::new(&["Tides are weak here.", "The Acme kettle is a luxury product."]);
        let source = ["The Acme kettle is a steel product."];
        for (sentence, rests) in [("Acme makes a luxury kettle.", true), ("Acme makes a steel kettle.", false)] {
            assert_eq!(earlier.closest(sentence), Some(1));
            assert_eq!(earlier.rests_on(1, sentence, source), rests, "{sentence}");
        }
        assert_eq!(earlier.closest("The kettle boils water quickly."), None);
    }

    proptest! {
        #![proptest_config(ripieno_core::seeded!())]
        #[test]
        fn each_statement_stands_at_its_place_and_can_be_redacted(
            texts in prop::collection::vec("([a-c潮汐é]{1,4}[ ,.。\n\"]{1,2}){0,20}", 0..4),
        ) {
            let value = json!({"k~": texts});
            let spans = statements(&value.to_string());
            for span in &spans {
                let whole = value.pointer(&span.pointer).unwrap().as_str().unwrap();
                let text: String = whole.chars().skip(span.range.start).take(span.range.len()).collect();
                prop_assert_eq!(&text, &span.text);
            }
            let sentences: Vec<&str> = spans.iter().map(|span| span.text.as_str()).collect();
            let redacted = redact(&value.to_string(), &Figures::default(), &sentences);
            prop_assert_eq!(serde_json::from_str::<Value>(&redacted).unwrap() == value, spans.is_empty());
        }
    }
}
