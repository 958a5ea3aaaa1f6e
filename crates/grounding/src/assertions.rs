//! Tells the sentences that assert something from questions, labels and courtesies.

use super::{
    blocks::Kind,
    cursor::is_unspaced,
    sentences::{is_stop, without_closers},
};

/// Clauses that start so speak to the reader.
const COURTESIES: &str = "i hope|hope this|hope that|let me know|please let me know|feel free|thank you|thanks for|\
    you're welcome|good luck|i'm sorry|i am sorry|i apologize|i'd be happy|i would be happy|i can help|\
    if you have any|if you need|希望这|希望对|希望以上|如有疑问|如有问题|如有其他|如有任何|如果您有|如果你有|请告诉我|\
    请随时|谢谢|感谢|抱歉|很抱歉|对不起";
/// These do so only as a whole clause.
const INTERJECTIONS: &str = "thanks|thanks again|thanks a lot|of course|好的|如有需要";
/// Clauses that start so say where the answer comes from, and may go on to give it.
const ATTRIBUTIONS: &str = "based on the|based solely on|according to the|根据";
/// Clauses with these decline to answer.
const REFUSALS: &str = "unable to answer|unable to provide|cannot answer|can't answer|cannot be answered|i don't know|\
    i do not know|i could not find|i couldn't find|not enough information|not provide enough|\
    not provide information|not provide any information|not contain information|not contain enough|\
    无法回答|我不知道|没有足够的信息|未提供相关信息|没有找到相关";
/// These do so only near the start of a clause. Later, they follow a reason.
const INABILITIES: &str = "i cannot|我无法";
/// Before a colon, these only announce what follows.
const ANNOUNCEMENTS: &str =
    "here is|here are|here's|below is|below are|the following|as follows|these steps|以下|如下|下面";
/// Before a colon, these deny what follows, even if that is copied from a source.
const REBUTTALS: &str = "false|untrue|not true|myth|不属实|不正确|谣言|假的";
/// A question that starts or ends so tells the reader something, unless it has one of the question words.
const DISCLOSURES: &str = "did you know|你知道|您知道";
const TAGS: &str = "right|isn't it|isn't that great|doesn't it|aren't they|对吧|不是吗";
const QUESTION_WORDS: &str = "多少|什么|哪|怎|谁|如何|是否";
/// A longer clause says something of its own, however it starts.
const LONGEST_COURTESY: usize = 12;

pub fn makes_claim(sentence: &str, kind: Kind) -> bool {
    let body = without_closers(sentence);
    let is_question = body.ends_with(['?', '？', '؟']) && !sentence.ends_with(['"', '”', '」']);
    let is_lead_in = body.ends_with([':', '：']);
    let lower = body.to_lowercase().replace('’', "'");
    let fewest_words = match kind {
        Kind::Code => return false,
        Kind::Literal if !is_prose(sentence) => return false,
        Kind::Heading if sentence.starts_with('|') => return false,
        _ if is_question && !is_rhetorical(&lower) => return false,
        _ if is_question => 4,
        _ if is_lead_in && has(&lower, REBUTTALS) => 1,
        _ if is_lead_in => 5,
        _ if body.ends_with(is_stop) => 2,
        Kind::Item if sentence.starts_with("**") && sentence.ends_with("**") => 3,
        Kind::Item | Kind::Row => 2,
        Kind::Paragraph | Kind::Literal => 4,
        Kind::Heading => 5,
    };
    if count_words(body) < fewest_words {
        return false;
    }
    let is_aside = |clause: &str| is_courtesy(clause) || declines(clause) || (is_lead_in && has(clause, ANNOUNCEMENTS));
    let is_attribution = |clause: &str| opens(clause, ATTRIBUTIONS) && count_words(clause) <= LONGEST_COURTESY;
    let says_more = |clause: &str| !is_aside(clause) && !is_attribution(clause) && count_words(clause) > 1;
    !clauses(&lower).any(|clause| is_aside(clause) || (is_lead_in && is_attribution(clause)))
        || clauses(&lower).any(says_more)
}

/// Whether a line that may be code reads as a sentence, and is no comment.
fn is_prose(line: &str) -> bool {
    let is_closed = without_closers(line.trim_end_matches([',', '}', ']'])).ends_with(is_stop);
    is_closed && !line.contains('=') && !opens(line, "#|//|/*|--|$ ")
}

fn is_rhetorical(question: &str) -> bool {
    (opens(question, DISCLOSURES) && !has(question, QUESTION_WORDS))
        || clauses(question).last().is_some_and(|clause| equals(clause, TAGS))
}

fn clauses(sentence: &str) -> impl Iterator<Item = &str> {
    let parts = sentence.split([',', ';', ':', '，', '；', '：']).flat_map(|each| each.split(" but "));
    parts.map(|clause| clause.trim().trim_end_matches(is_stop))
}

fn is_courtesy(clause: &str) -> bool {
    equals(clause, INTERJECTIONS) || (opens(clause, COURTESIES) && count_words(clause) <= LONGEST_COURTESY)
}

fn declines(clause: &str) -> bool {
    let mut starts = INABILITIES.split('|').filter_map(|phrase| clause.find(phrase));
    has(clause, REFUSALS) || starts.any(|at| count_words(&clause[..at]) <= 2)
}

fn has(clause: &str, phrases: &str) -> bool {
    phrases.split('|').any(|phrase| clause.contains(phrase))
}

fn opens(clause: &str, phrases: &str) -> bool {
    phrases.split('|').any(|phrase| clause.starts_with(phrase))
}

fn equals(clause: &str, phrases: &str) -> bool {
    phrases.split('|').any(|phrase| clause == phrase)
}

/// Two characters of a script without spaces count as one word.
fn count_words(text: &str) -> usize {
    let spaced = text.split(|c: char| c.is_whitespace() || is_unspaced(c));
    spaced.filter(|word| word.contains(char::is_alphanumeric)).count() + text.matches(is_unspaced).count() / 2
}
