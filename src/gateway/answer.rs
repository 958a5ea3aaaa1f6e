//! Whether a model's reply to a conversation is an answer. Only an ending that is known to be good makes it one.

use ripieno_core::{Code, Error, Json, Name, shorten};
use ripieno_machine::ledger::Usage;

use super::{
    CallError, Mode, ModelRequest,
    catalog::Model,
    conversation::{Ending, Origin, Reply, given_cap},
    failure::{Failure, Remedy},
};

/// A reply that ended with `Stop`, `ToolCalls` or `Length`.
pub struct Answered {
    pub reply: Reply,
    /// Whether the caller or the operator set the cap on output. Otherwise it is the server's default.
    pub is_cap_chosen: bool,
    cap: i64,
    model: Name,
}

impl Model {
    pub(super) fn origin(&self) -> Origin {
        Origin { provider: self.provider.name.clone(), model: self.name.clone() }
    }
}

impl Answered {
    pub(super) fn read(body: &Json, usage: Usage, model: &Model, request: &ModelRequest) -> Result<Self, Failure> {
        let mut reply = Reply::read(body, model.origin(), usage, model.family.may_reason_in_tags());
        let format = request.body.get("response_format").and_then(|format| format.get("type")?.as_str());
        if format == Some("json_object") {
            reply.remove_fence();
        }
        let given = given_cap(&request.body);
        let answered = Self {
            reply,
            is_cap_chosen: given.is_some() || model.max_tokens != 4096,
            cap: given.unwrap_or(model.max_tokens),
            model: model.name.clone(),
        };

        let (reply, name) = (&answered.reply, &model.name);
        let quote = |words: &str| model.provider.redact(&shorten(words, 1000));
        let calls_tools = !reply.message.tool_calls.is_empty();
        let (error, remedy) = match &reply.ending {
            Ending::Stop | Ending::ToolCalls => return Ok(answered),
            Ending::Length if request.mode == Mode::Diagnostic => return Ok(answered),
            Ending::Length if reply.is_empty() || calls_tools && reply.has_reasoned => {
                (answered.cap_used_up(), Remedy::None)
            }
            Ending::Length if calls_tools => {
                let why = format!("a tool call was cut short by max_tokens ({}), and was not made", answered.cap);
                (Code::InvalidOutput.error(why), Remedy::None)
            }
            Ending::Length => return Ok(answered),
            Ending::ContextFull => {
                let why = format!("model {name:?} filled its context window before it finished; send it less");
                (Code::LimitExceeded.error(why), Remedy::Fallback)
            }
            Ending::Refused(words) => {
                let error = Code::ProviderError.error(format!("model {name:?} refused to answer ({})", quote(words)));
                return Err(Failure::new(CallError { is_final: true, ..error.into() }, Remedy::None));
            }
            Ending::Broken(words) => {
                let how = if words.is_empty() { "no reason".into() } else { format!("{:?}", quote(words)) };
                let why = format!("model {name:?} did not finish its answer: the provider gave {how} for its end");
                (Code::ProviderError.error(why), Remedy::Retry(None))
            }
        };
        Err(Failure::new(error, remedy))
    }

    pub fn cap_used_up(&self) -> Error {
        let Self { model, cap, .. } = self;
        Code::LimitExceeded.error(format!(
            "model {model:?} used up max_tokens ({cap}) before it had answered, as reasoning counts against it; \
             raise max_tokens, or lower the model's reasoning_effort"
        ))
    }
}
