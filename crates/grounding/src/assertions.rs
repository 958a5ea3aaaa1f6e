//! Tells the sentences that assert something from questions, labels and courtesies.

use super::{
    blocks::Kind,
    cursor::is_unspaced,
    sentences::{is_stop, without_closers},
};

/// Clauses that start so speak to the reader, or say where the answer comes from.
const COURTESIES: &str = "i hope|hope this|hope that|let me know|please let me know|feel free|thank you|thanks|\
    you're welcome|good luck|of course|i'm sorry|i am sorry|i apologize|i'd be happy|i would be happy|i can help|\
    if you have any|if you need|based on the|based solely on|according to the|\
    希望这|希望对|希望以上|如有|如果您有|如果你有|请告诉我|请随时|谢谢|感谢|抱歉|很抱歉|对不起|好的|根据";
/// Clauses with these decline to answer.
const REFUSALS: &str = "unable to answer|unable to provide|cannot answer|can't answer|cannot be answered|i don't know|\
    i do not know|i cannot|i could not find|i couldn't find|not enough information|not provide enough|\
    not provide information|not provide any information|not contain information|not contain enough|\
    无法回答|我不知道|我无法|没有足够的信息|未提供相关信息|没有找到相关";
/// Before a colon, these only announce what follows.
const ANNOUNCEMENTS: &str =
    "here is|here are|here's|below is|below are|the following|as follows|these steps|以下|如下|下面";
/// A longer clause says something of its own, however it starts.
const LONGEST_COURTESY: usize = 12;

pub fn makes_claim(sentence: &str, kind: Kind) -> bool {
    let body = without_closers(sentence);
    let is_question = body.ends_with(['?', '？', '؟']) && !sentence.ends_with(['"', '”', '」']);
    let is_lead_in = body.ends_with([':', '：']);
    let fewest_words = match kind {
        Kind::Heading | Kind::Code => return false,
        _ if is_question => return false,
        _ if is_lead_in => 5,
        _ if body.ends_with(is_stop) => 2,
        Kind::Item | Kind::Row => 3,
        Kind::Paragraph => 4,
    };
    if count_words(body) < fewest_words {
        return false;
    }
    let lower = body.to_lowercase().replace('’', "'");
    let is_aside = |clause: &str| {
        let has = |phrases: &str| phrases.split('|').any(|phrase| clause.contains(phrase));
        let is_courtesy = COURTESIES.split('|').any(|phrase| clause.starts_with(phrase));
        (is_courtesy && count_words(clause) <= LONGEST_COURTESY) || has(REFUSALS) || (is_lead_in && has(ANNOUNCEMENTS))
    };
    let clauses = || lower.split([',', ';', ':', '，', '；', '：']).flat_map(|each| each.split(" but ")).map(str::trim);
    !clauses().any(is_aside) || clauses().any(|clause| !is_aside(clause) && count_words(clause) > 1)
}

/// Two characters of a script without spaces count as one word.
fn count_words(text: &str) -> usize {
    let spaced = text.split(|c: char| c.is_whitespace() || is_unspaced(c));
    spaced.filter(|word| word.contains(char::is_alphanumeric)).count() + text.matches(is_unspaced).count() / 2
}
