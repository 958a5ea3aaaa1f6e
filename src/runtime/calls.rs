//! Holding and settling model calls.

use std::time::Duration;

use ripieno_core::{AttemptId, CallId, Code, Error, Json, TaskId};
use ripieno_machine::{
    node::{Admitted, AttemptRequest, Command, Reservation},
    task::CallEnd,
};

use super::{Engine, HEAVY, offload};

impl Engine {
    /// After a hold, and after an `unavailable` error, the caller must settle the call.
    pub async fn reserve(&self, reservation: Reservation) -> Result<Admitted, Error> {
        let (id, mailbox) = (reservation.id.clone(), reservation.payer.mailbox());
        if reservation.record {
            self.encode_ahead(&mailbox, &reservation.request).await;
        }
        self.calls.lock().insert(id.clone(), mailbox.clone());
        // The gateway has a bound of its own on the bytes of its calls.
        let command = |reply| Command::Reserve { reservation: Box::new(reservation), reply };
        let admitted = self.try_ask((mailbox, 0), command).await;
        if !admitted
            .as_ref()
            .map_or_else(|error| error.code == Code::Unavailable, |it| matches!(it, Admitted::Held { .. }))
        {
            self.calls.lock().remove(&id);
        }
        admitted
    }

    /// Does nothing, and returns false, if the hold is already settled or was never taken.
    pub async fn settle(&self, call: CallId, end: CallEnd) -> Result<bool, Error> {
        let Some(mailbox) = self.calls.lock().get(&call).cloned() else { return Ok(false) };
        if let Some(reply) = end.reply.as_ref().ok().filter(|_| end.record) {
            self.encode_ahead(&mailbox, reply).await;
        }
        let command = |reply| Command::Settle { call: call.clone(), end: Box::new(end), reply: Some(reply) };
        let was_held = self.ask((mailbox, 0), command).await?;
        self.calls.lock().remove(&call);
        Ok(was_held)
    }

    /// Stops the attempt's timeout for this long, or until a model call of its starts.
    pub async fn extend(&self, attempt: &AttemptId, wait: Duration) -> Result<(), Error> {
        let command =
            |reply| Command::Attempt { attempt: attempt.clone(), request: AttemptRequest::Extend { wait, reply } };
        self.ask((attempt.task.clone(), 0), command).await
    }

    /// Spares the writer the work on a large request or reply.
    pub(super) async fn encode_ahead(&self, mailbox: &TaskId, json: &Json) {
        if json.size() >= HEAVY {
            let chain = if mailbox.is_task() { mailbox.clone() } else { TaskId::calls(self.clock.now().wall) };
            let (encoder, json) = (self.encoder.lock().clone(), json.clone());
            let encode = move || {
                encoder.remember(&chain, &json, encoder.encode(&chain, &json));
                Ok(())
            };
            _ = offload(usize::MAX, encode).await;
        }
    }
}
