//! What an attempt asks of its journal: children, waits, results and its budget.

use std::time::Duration;

use ripieno_core::{AttemptId, Code, Error, Json, Limit, Name};
use ripieno_machine::{
    ledger::{Policy, Scope},
    node::{AttemptRequest, ChildCallAnswer, Command},
    task::{JournalPlace, Outcome, Outstanding, RecordedResult, Request},
};
use tokio::time::{Instant, sleep};

use super::{Engine, requests::Answer, stopping};

/// A request or an answer that is held is asked about again after a quarter of the time that it has been held, within these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

async fn pause(began: Instant) {
    sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
}

impl Engine {
    /// Waits for as long as the child call is open. `room` is dropped once the request is committed.
    pub async fn child_call(
        &self,
        attempt: &AttemptId,
        mut request: Request,
        room: impl Send + 'static,
    ) -> Result<ChildCallAnswer, Error> {
        let (began, mut room) = (Instant::now(), Some(room));
        loop {
            let place = (self.try_place()?, self.room_for(request.input.size()).await, room.take());
            let (receipt, pending, _) = Answer::new(place);
            let answer = self.await_answer(attempt.task.clone(), Some(pending), |reply| Command::Attempt {
                attempt: attempt.clone(),
                request: AttemptRequest::ChildCall { request: Box::new(request), reply, receipt },
            });
            let answer = match self.stopping.run_until_cancelled(answer).await.ok_or_else(stopping)?? {
                ChildCallAnswer::Early(answer, outstanding) => {
                    self.hold_answer(attempt, outstanding).await.map(|()| *answer)?
                }
                answer => answer,
            };
            match answer {
                ChildCallAnswer::Held(held) => {
                    pause(began).await;
                    request = Request { held: began.elapsed(), ..*held };
                }
                ChildCallAnswer::Done { step, mut outcome } => {
                    self.complete(&attempt.task, outcome.iter_mut().flat_map(Outcome::payloads).collect()).await?;
                    return Ok(ChildCallAnswer::Done { step, outcome });
                }
                answer => return Ok(answer),
            }
        }
    }

    /// For a message or a wait. Returns the child's step, and its outcome if it was waited for or was refused at once.
    pub async fn child(
        &self,
        attempt: &AttemptId,
        request: Request,
        room: impl Send + 'static,
    ) -> Result<(Name, Option<Outcome>), Error> {
        match self.child_call(attempt, request, room).await? {
            ChildCallAnswer::Done { step, outcome } => Ok((step, outcome)),
            _ => Err(Code::Internal.error("a request was taken for a tool call")),
        }
    }

    /// Returns when a recorded answer has its turn.
    pub async fn hold_answer(&self, attempt: &AttemptId, outstanding: Outstanding) -> Result<(), Error> {
        let began = Instant::now();
        loop {
            pause(began).await;
            let request = |reply| AttemptRequest::IsAnswerDue { outstanding, held: began.elapsed(), reply };
            if self.ask_for((attempt.clone(), 0), request).await? {
                return Ok(());
            }
        }
    }

    pub async fn abandon_wait(&self, attempt: AttemptId, request_id: Name) -> Result<(), Error> {
        self.ask_for((attempt, 0), |reply| AttemptRequest::Abandon { request_id, reply }).await
    }

    /// Its value has its content.
    pub async fn result(&self, attempt: AttemptId, place: JournalPlace) -> Result<Option<RecordedResult>, Error> {
        let task = attempt.task.clone();
        let mut found = self.ask_for((attempt, 0), |reply| AttemptRequest::GetResult { place, reply }).await?;
        self.complete(&task, found.iter_mut().map(|result| &mut result.value).collect()).await?;
        Ok(found)
    }

    pub async fn record_result(
        &self,
        attempt: AttemptId,
        place: JournalPlace,
        value: Json,
        failed: bool,
    ) -> Result<(), Error> {
        self.ask_for((attempt, value.size()), |reply| AttemptRequest::RecordResult { place, value, failed, reply })
            .await
    }

    pub async fn remaining_budget(
        &self,
        attempt: AttemptId,
        place: JournalPlace,
        scopes: Vec<(Scope, Policy)>,
    ) -> Result<Limit, Error> {
        self.ask_for((attempt, 0), |reply| AttemptRequest::RemainingBudget { place, scopes, reply }).await
    }
}
