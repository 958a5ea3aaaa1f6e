//! Waits for a person, and their answers.

use std::collections::{BTreeMap, BTreeSet};

use ripieno_core::{Code, Error, FrameId, Json, Name, Payload, Salt, TaskId, object, shorten};
use ripieno_plan::{About, Kind, Schema};

use super::{ChildCallKind, Decision, DecisionRequest, Event, EventData, Outcome, Question, Task, turn::Turn};

#[derive(Clone, Debug)]
pub struct Verdict {
    /// `None` answers the oldest wait, whatever its step.
    pub step: Option<Name>,
    /// The question that the person saw.
    pub question: Option<QuestionId>,
    pub approved: bool,
    /// In place of the question's content.
    pub value: Option<Json>,
    pub comment: String,
    /// Chosen by the caller. A verdict that is sent again with the same id decides nothing more.
    pub request_id: Option<Name>,
    /// It is from the task's owner, and so is only for an [`About::Question`].
    pub is_answer: bool,
}

/// What an approval's id says, after the id of its task.
#[derive(Clone, Debug)]
pub struct QuestionId {
    sequence: u64,
    tag: Name,
}

impl QuestionId {
    /// Reads what [`Question::approval_id`] wrote.
    pub fn parse(approval_id: &str, task: &TaskId) -> Option<Self> {
        let own = approval_id.strip_prefix(task.as_str())?.strip_prefix('/')?;
        let (sequence, tag) = own.split_once('-').unwrap_or((own, ""));
        Some(Self { sequence: sequence.parse().ok()?, tag: tag.into() })
    }
}

impl Question {
    pub fn approval_id(&self, task: &TaskId) -> String {
        format!("{task}/{}{}{}", self.sequence, if self.tag.is_empty() { "" } else { "-" }, self.tag)
    }
}

pub struct PendingToolCall {
    pub agent: Name,
    pub tool: Name,
}

/// Finds a task's waits without going through them all.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Questions {
    /// The open ones, by their questions' sequence numbers.
    open: BTreeMap<u64, FrameId>,
    open_by_step: BTreeSet<(Name, u64)>,
    /// Every frame that has asked.
    asked: BTreeSet<(Name, FrameId)>,
}

impl Task {
    /// For a frame that has just asked its question.
    pub(super) fn open_question(&mut self, id: FrameId) {
        let (frame, index) = (&self.frames[id.0 as usize], &mut self.questions);
        let Some(&Question { sequence, .. }) = frame.question() else { return };
        index.open.insert(sequence, id);
        index.open_by_step.insert((frame.step.clone(), sequence));
        index.asked.insert((frame.step.clone(), id));
    }

    /// For a frame that ends, or is about to ask again.
    pub(super) fn close_question(&mut self, id: FrameId) {
        let index = &mut self.questions;
        let Some(frame) = self.frames.get(id.0 as usize) else { return };
        let Some(&Question { sequence, .. }) = frame.question() else { return };
        index.open.remove(&sequence);
        index.open_by_step.remove(&(frame.step.clone(), sequence));
    }

    /// The questions that have been answered, in the order in which they were asked.
    pub(super) fn answered_questions(&self) -> Vec<(&Question, &Payload)> {
        let answered = self.questions.asked.iter().filter_map(|&(_, id)| {
            let question = self[id].question().filter(|question| question.about == About::Question)?;
            Some((question, self[id].extras.as_ref()?.decision.as_ref()?.value.as_ref()?))
        });
        let mut answered: Vec<_> = answered.collect();
        answered.sort_by_key(|(question, _)| question.sequence);
        answered
    }

    /// The oldest open wait that the verdict is for.
    fn wait_for(&self, verdict: &Verdict) -> Option<(FrameId, &Question)> {
        let (first, last) = verdict.question.as_ref().map_or((0, u64::MAX), |id| (id.sequence, id.sequence));
        let Questions { open, open_by_step, .. } = &self.questions;
        let fits = |id: &FrameId| Some((*id, self[*id].question().filter(|question| verdict.answers(question))?));
        let Some(step) = &verdict.step else { return open.range(first..=last).find_map(|(_, id)| fits(id)) };
        let mut named = open_by_step.range((step.clone(), first)..=(step.clone(), last));
        named.find_map(|(_, sequence)| fits(open.get(sequence)?)).or_else(|| {
            // A handler's question also goes by the name of the handler's step, if it has no other.
            let asker = |id: FrameId| self[id].child_call().and(self[id].parent).map(|job| &self[job].step);
            // So does the question before the one call of a `tool` step.
            let is_own = |id: FrameId| verdict.is_answer || self[id].parent.is_some_and(|job| self[job].is_mcp_step());
            let all = open.range(first..=last).filter_map(|(_, id)| fits(id));
            let mut own = all.filter(|(id, _)| asker(*id) == Some(step) && is_own(*id));
            own.next().filter(|_| own.next().is_none())
        })
    }

    /// The tool call that a verdict would decide, if it would decide one.
    pub fn tool_call_for(&self, verdict: &Verdict, by: &Name) -> Option<PendingToolCall> {
        let is_repeat = verdict.request(by, &self.salt).is_some_and(|it| self.decision_requests.contains_key(&it.id));
        let (id, _) = self.wait_for(verdict).filter(|(_, question)| question.about == About::Tool && !is_repeat)?;
        // The question about a tool in code has its own schema.
        let caller = self[id].parent.filter(|_| self[id].job.is_none())?;
        Some(PendingToolCall { agent: self[caller].agent(), tool: self[id].tool() })
    }

    /// Why a verdict finds no wait. `Ok` if it is one that has already been given.
    fn explain(&self, verdict: &Verdict, by: &Name) -> Result<(), Error> {
        let Some(name) = &verdict.step else {
            let why = if verdict.question.is_some() {
                "that question is no longer open"
            } else if verdict.is_answer {
                "no question is open"
            } else {
                "nothing waits"
            };
            return Err(Code::FailedPrecondition.error(format!("task {} takes no answer: {why}", self.id)));
        };
        let step = shorten(name, 200);
        let named = self.questions.asked.range((name.clone(), FrameId::ROOT)..=(name.clone(), FrameId(u32::MAX)));
        let asked = named
            .rev()
            .map(|&(_, id)| &self[id])
            .find(|frame| frame.question().is_some_and(|question| verdict.answers(question)));
        let decision = asked.and_then(|frame| frame.extras.as_ref()?.decision.as_ref());
        let why = match decision {
            Some(decision) => {
                let value = verdict.value.as_ref().map(|value| self.salt.digest(value));
                let shown = || asked?.question()?.content.as_ref().map(|content| content.digest);
                let same_value =
                    !verdict.approved || value.or_else(shown) == decision.value.as_ref().map(|value| value.digest);
                if decision.by == *by && decision.approved == verdict.approved && same_value {
                    return Ok(());
                }
                let verb = if verdict.is_answer { "answered" } else { "approved" };
                format!("it was already {} by {}", if decision.approved { verb } else { "rejected" }, decision.by)
            }
            None if verdict.is_answer && self.waits.iter().any(|&id| self[id].step == *name) => {
                let why = "asks for an approval, which an answer cannot give; an approver runs `ripieno task approve`";
                return Err(Code::FailedPrecondition.error(format!("step {step:?} {why}")));
            }
            None if verdict.question.is_some() => "that question is no longer open".into(),
            None => match self.frames.iter().rfind(|frame| frame.step == *name && frame.part.is_empty()) {
                Some(frame) => frame
                    .outcome()
                    .map_or("it is running".into(), |outcome| format!("it has ended as {}", outcome.status())),
                None => "no step of that name has started".into(),
            },
        };
        let waiting: Vec<String> = self.waits.iter().take(10).map(|&id| format!("{:?}", self[id].step)).collect();
        let waiting = if waiting.is_empty() {
            "nothing in this task waits".into()
        } else {
            format!("these wait: {}", waiting.join(", "))
        };
        Err(Code::FailedPrecondition.error(format!("step {step:?} does not wait for a person: {why}; {waiting}")))
    }
}

impl Verdict {
    /// For the oldest open question.
    pub fn answer(value: Json, request_id: Option<Name>) -> Self {
        let (step, question, comment) = Default::default();
        Self { step, question, approved: true, value: Some(value), comment, request_id, is_answer: true }
    }

    fn answers(&self, question: &Question) -> bool {
        (!self.is_answer || question.about == About::Question)
            && self.question.as_ref().is_none_or(|id| id.sequence == question.sequence && id.tag == question.tag)
    }

    fn request(&self, by: &Name, salt: &Salt) -> Option<DecisionRequest> {
        let Self { step, question, approved, value, comment, request_id, .. } = self;
        let id = salt.digest(&Json::of(request_id.as_ref()?));
        let question = question.as_ref().map(|id| id.sequence);
        let value = value.as_ref().map(|value| salt.digest(&value.canonical()));
        Some(DecisionRequest { id, verdict: salt.digest(&Json::of(&(by, step, question, approved, value, comment))) })
    }
}

impl Turn<'_> {
    pub fn ask(&mut self, id: FrameId, text: &Json, schema: Option<Json>) {
        let (frame, op) = (&self.task[id], self.task.op(id));
        let about = match (&op.kind, frame.child_call().map(|child_call| child_call.kind)) {
            (Kind::Wait(wait), _) => wait.about,
            (_, Some(ChildCallKind::Question)) => About::Question,
            (_, Some(ChildCallKind::Approval)) => About::Handler,
            _ => About::Tool,
        };
        let of_answer = || Some(op.output_schema.as_ref().filter(|_| about == About::Question)?.source().clone());
        let schema = schema.or_else(of_answer);
        let content = frame.input.as_ref().map(|input| input.digest);
        let tag = self.task.salt.digest(&Json::of(&(self.now, &frame.step, text.text(), content)));
        let question = Question {
            about,
            schema: schema.map(|schema| self.task.salt.payload(schema)),
            text: self.task.salt.payload(if text.as_str().is_some() { text.clone() } else { Json::of(text.text()) }),
            content: frame.input.clone(),
            unsupported: frame.input_origin.unsupported.as_deref().cloned(),
            sequence: self.task.sequence + 1,
            tag: hex::encode(&tag.0[..6]).into(),
            time: self.now,
            deadline: frame.deadline,
        };
        let kind = if about == About::Question { "question.asked" } else { "approval.requested" };
        self.emit(id, Event::draft(kind, EventData::Asked(id, Box::new(question))));
    }

    pub fn resolve_approval(&mut self, verdict: Verdict) -> Result<(), Error> {
        let request = verdict.request(self.actor, &self.task.salt);
        if let Some(request) = &request
            && let Some(earlier) = self.task.decision_requests.get(&request.id)
        {
            let why = "the id of this answer was already used for another answer in this task; give each its own id";
            return if *earlier == request.verdict { Ok(()) } else { Err(Code::InvalidArgument.error(why)) };
        }
        let Some((id, question)) = self.task.wait_for(&verdict).map(|(id, question)| (id, question.clone())) else {
            return self.task.explain(&verdict, self.actor);
        };
        let Verdict { approved, value, comment, .. } = verdict;
        if question.about == About::Question && approved {
            check_answer(&question, value.as_ref())?;
        }
        let is_job = self.task[id].job.is_some();
        if let Some(edit) = value.as_ref().filter(|_| is_job && approved) {
            check_edit(&question, edit)?;
        }
        let value = value.or_else(|| question.content.as_ref().map(Payload::json));
        let output = match (question.about, approved) {
            (About::Step, _) | (About::Handler, true) => {
                Some(object! {"approved": approved, "comment": comment, "value": value})
            }
            (_, false) => None,
            (_, true) => Some(value.clone().ok_or_else(|| {
                Code::InvalidArgument
                    .error("the step produced no output to approve; give the value that it should have")
            })?),
        };
        let op = self.task.op(id).clone();
        let outcome = match output {
            // The decision puts the job back in its queue.
            Some(_) if is_job => None,
            Some(output) => Some(Outcome::Succeeded(self.accept(&op, output)?)),
            None => {
                let remark = if comment.is_empty() { String::new() } else { format!(": {comment}") };
                let error = Code::Rejected.error(format!("rejected by {}{remark}", self.actor));
                Some(Outcome::Failed(self.failure(id, &error)))
            }
        };
        let decision = Decision {
            by: self.actor.clone(),
            approved,
            value: value.filter(|_| approved).map(|value| self.payload(value)),
            comment: self.payload(Json::of(&comment)),
            request,
        };
        let kind = match question.about {
            _ if !approved => "approval.rejected",
            About::Question => "question.answered",
            _ => "approval.granted",
        };
        self.emit(id, Event::draft(kind, EventData::Decided(id, Box::new(question), Box::new(decision))));
        if let Some(outcome) = outcome {
            self.end(id, outcome);
        }
        Ok(())
    }
}

fn check_edit(question: &Question, arguments: &Json) -> Result<(), Error> {
    let Some(schema) = &question.schema else { return Ok(()) };
    let schema = Schema::compile_declared(&schema.json()).map_err(|why| Code::Internal.error(why))?;
    schema
        .require(arguments, Code::InvalidArgument, "the arguments miss the tool's schema")
        .map_err(|error| error.code.error(format!("{error}; nothing was decided, and the step still waits")))
}

fn check_answer(question: &Question, answer: Option<&Json>) -> Result<(), Error> {
    let answer =
        answer.ok_or_else(|| Code::InvalidArgument.error("this is a question, so give the answer as a value"))?;
    let Some(schema) = &question.schema else { return Ok(()) };
    let schema = Schema::compile_declared(&schema.json()).map_err(|why| Code::Internal.error(why))?;
    schema.require(
        answer,
        Code::InvalidArgument,
        "the answer fails the question's schema, and the question is still open",
    )
}
