//! Reads a message as a person's answer to a wait. Whatever could mean something else is refused.

use ripieno_core::{Code, Error, Json, Name, TaskId, shorten};
use ripieno_machine::task::Verdict;

use crate::api::convert;

const MAX_COMMENT_BYTES: usize = 16 << 10;
const FIELDS: [&str; 5] = ["approved", "comment", "value", "step", "approval_id"];
const YES: &[&str] = &["yes", "approve", "approved", "true", "是", "是的", "同意", "批准"];
const NO: &[&str] = &["no", "reject", "rejected", "false", "不", "否", "不同意", "不批准", "拒绝"];
/// All that may follow the word. Free text can reverse it: "yes, but don't pay", "no problem".
const AFTER_YES: &[&str] = &["", "please", "thanks", "thank you", "fine", "looks good", "go ahead", "谢谢"];
const AFTER_NO: &[&str] = &["", "thanks", "thank you", "谢谢"];

fn refuse(why: &str) -> Error {
    Code::InvalidArgument.error(format!(
        "{why}, so nothing was decided. Send only the word yes or no, or only data such as \
         {{\"approved\": false, \"comment\": \"too expensive\"}}"
    ))
}

pub fn verdict(task: &TaskId, message_id: &str, answer: &Json) -> Result<Verdict, Error> {
    let verdict = match answer.as_str() {
        // From a client that can only send text.
        Some(text) if text.trim_start().starts_with('{') => {
            from_data(task, &Json::parse(text.into()).map_err(|_| refuse("the answer is not valid JSON"))?)?
        }
        Some(text) => from_text(text).ok_or_else(|| refuse("the answer is not a plain yes or no"))?,
        None => from_data(task, answer)?,
    };
    Ok(Verdict { request_id: Some(message_id.into()), ..verdict })
}

fn from_text(text: &str) -> Option<Verdict> {
    let text = text.trim().trim_end_matches(['.', '!', '。', '！']);
    let (word, rest) = text.split_once(|c: char| c.is_whitespace() || ",:，：".contains(c)).unwrap_or((text, ""));
    let comment = rest.trim();
    let is_among = |words: &[&str], said: &str| words.iter().any(|word| word.eq_ignore_ascii_case(said));
    let approved = is_among(YES, word) && is_among(AFTER_YES, comment);
    let rejected = is_among(NO, word) && is_among(AFTER_NO, comment);
    (approved || rejected).then(|| Verdict {
        step: None,
        question: None,
        approved,
        value: None,
        comment: comment.into(),
        request_id: None,
        is_answer: false,
    })
}

fn from_data(task: &TaskId, answer: &Json) -> Result<Verdict, Error> {
    let approved = match answer.get("approved").map(Json::text) {
        Some("true") => true,
        Some("false") => false,
        _ => return Err(refuse("the answer is not one object with `approved` set to true or false")),
    };
    // A misspelt `value` would approve the original, and a misspelt `step` another wait.
    if let Some((field, _)) = answer.fields().find(|(field, _)| !FIELDS.contains(&&**field)) {
        return Err(refuse(&format!("the field {:?} is not one of {}", shorten(&field, 64), FIELDS.join(", "))));
    }
    let text = |field: &str| {
        let given = answer.get(field).filter(|value| !value.is_null());
        given.map(|value| value.as_str().ok_or_else(|| refuse(&format!("`{field}` is not text")))).transpose()
    };
    let comment = text("comment")?.unwrap_or_default();
    if comment.len() > MAX_COMMENT_BYTES {
        return Err(refuse(&format!("the comment is over {MAX_COMMENT_BYTES} bytes")));
    }
    Ok(Verdict {
        step: text("step")?.map(Name::new),
        question: convert::question_id(text("approval_id")?.unwrap_or_default(), task)?,
        approved,
        value: answer.get("value").filter(|_| approved).cloned(),
        comment: comment.into(),
        request_id: None,
        is_answer: false,
    })
}
