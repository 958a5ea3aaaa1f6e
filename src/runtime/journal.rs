//! What an attempt asks of its journal: children, waits, results and its budget.

use std::time::Duration;

use ripieno_core::{AttemptId, Code, Error, Json, Limit, Name};
use ripieno_machine::{
    ledger::{Policy, Scope},
    node::{AttemptRequest, ChildCallAnswer, Command},
    task::{JournalPlace, Outcome, Request},
};
use tokio::time::{Instant, sleep};

use super::{Engine, requests::Answer, stopping};

/// A request that is held is made again after a quarter of the time that it has been held, within these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// How long after its withdrawal a wait may still be on its way.
const STRAGGLER_TIME: Duration = Duration::from_secs(1);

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
            match self.stopping.run_until_cancelled(answer).await.ok_or_else(stopping)?? {
                ChildCallAnswer::Held(held) => {
                    sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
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

    pub async fn abandon_wait(&self, attempt: AttemptId, request_id: Name) -> Result<(), Error> {
        let give_up = Instant::now() + STRAGGLER_TIME;
        loop {
            let request = |reply| AttemptRequest::Abandon { request_id: request_id.clone(), reply };
            match self.ask_for((attempt.clone(), 0), request).await {
                Err(error) if error.code == Code::NotFound && Instant::now() < give_up => {
                    sleep(STRAGGLER_TIME / 20).await
                }
                Err(error) if error.code == Code::NotFound => return Ok(()),
                result => return result,
            }
        }
    }

    pub async fn result(&self, attempt: AttemptId, place: JournalPlace) -> Result<Option<Json>, Error> {
        let task = attempt.task.clone();
        let mut found = self.ask_for((attempt, 0), |reply| AttemptRequest::GetResult { place, reply }).await?;
        self.complete(&task, found.iter_mut().collect()).await?;
        Ok(found.map(|value| value.json()))
    }

    pub async fn record_result(&self, attempt: AttemptId, place: JournalPlace, value: Json) -> Result<(), Error> {
        self.ask_for((attempt, value.size()), |reply| AttemptRequest::RecordResult { place, value, reply }).await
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
