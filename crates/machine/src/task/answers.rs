//! An attempt's output: taking it, sending it back, or holding it for a judge.

use ripieno_core::{Code, Error, Json};
use ripieno_plan::Issue;

use super::{
    AttemptRef, Citation, Citations, Cited, Draft, Envelope, Failure, Outcome, attempts::Circumstances, claims::Answer,
    ending::Ending, marks::Examined, turn::Turn,
};

const MAX_OBJECTIONS: usize = 20;

impl Turn<'_> {
    pub(super) fn take_output(&mut self, attempt: AttemptRef, output: Json, cited: Citations) -> Result<(), Error> {
        let Examined { sources, findings, mut issues } = self.examine(attempt.frame, &output, &cited)?;
        let kept = self.keep(output.clone())?;
        let mut cite = |cited: &Citation| Cited {
            uri: self.payload(Json::of(&cited.uri)),
            text: self.payload(Json::of(&cited.text)),
        };
        let citations = cited.citations.iter().map(&mut cite).collect();
        let answer =
            Answer { draft: Draft { output: kept, citations, confidence: cited.confidence }, sources, findings };
        let is_judged = self.task.judge(attempt.frame).is_some() && !self.task.is_remark(attempt.frame, &output);
        if !issues.is_empty() {
            issues.extend(self.task.objections(attempt.frame, &output, &answer.findings));
            self.refuse(attempt, &output, &issues, Some(answer));
        } else if is_judged && answer.findings.needs_judge() {
            self.ask_judge(attempt, answer);
        } else {
            self.take_answer_or_refuse(attempt, answer);
        }
        Ok(())
    }

    /// For an output whose findings are complete.
    pub(super) fn take_answer_or_refuse(&mut self, attempt: AttemptRef, answer: Answer) {
        let output = answer.draft.output.json();
        let objections = self.task.objections(attempt.frame, &output, &answer.findings);
        if !objections.is_empty() {
            return self.refuse(attempt, &output, &objections, Some(answer));
        }
        let Answer { draft: Draft { output, citations, confidence }, sources, findings } = answer;
        if let Err(error) = self.absorb(attempt, &output, &findings) {
            return self.fail_attempt(attempt, &error, true);
        }
        let message = Envelope { citations, confidence, ..self.answer(attempt, "result", output.clone()) };
        let ending =
            Ending { result: Some((attempt.number, message)), early: false, sources, findings: Some(findings) };
        self.end_with(attempt.frame, Outcome::Succeeded(output), ending);
    }

    /// `last` is set if the output has the right shape. A step that ends on it leaves it to `on_failure`.
    pub(super) fn refuse(&mut self, attempt: AttemptRef, output: &Json, issues: &[Issue], last: Option<Answer>) {
        let issues = &issues[..if last.is_some() { issues.len().min(MAX_OBJECTIONS) } else { issues.len() }];
        let error = Code::InvalidOutput.error(format!("the output was refused: {}", Issue::summary(issues)));
        let feedback = Json::map([("output", output), ("issues", &Json::of(issues))]);
        let circumstances = Circumstances { feedback: Some(feedback), ..Default::default() };
        if let Some(failure) = self.end_attempt(attempt, &error, false, circumstances) {
            self.end_on(attempt, failure, last);
        }
    }

    /// Fails the job without a retry, and leaves its output to `on_failure`.
    pub(super) fn fail_answer(&mut self, attempt: AttemptRef, error: &Error, last: Answer) {
        if let Some(failure) = self.end_attempt(attempt, error, true, Circumstances::default()) {
            self.end_on(attempt, failure, Some(last));
        }
    }

    fn end_on(&mut self, attempt: AttemptRef, failure: Failure, last: Option<Answer>) {
        let (output, findings) = last.map(|last| (Box::new(last.draft.output), last.findings)).unzip();
        let ending = Ending { findings, ..Ending::default() };
        self.end_with(attempt.frame, Outcome::Failed(Failure { output, ..failure }), ending);
    }
}
