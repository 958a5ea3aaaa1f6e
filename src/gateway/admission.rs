//! Waiting for a hold, outside the writer and in order of arrival.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use ripieno_core::{Code, Error, Name, Payload};
use ripieno_machine::ledger::Scope;
use tokio::{
    sync::{Mutex as Turnstile, OwnedMutexGuard},
    time::Instant,
};

use super::{call::Caller, provider::Provider};
use crate::runtime::{Admitted, Reservation};

/// In case news of another node's settlement is lost, or a new period has begun.
const ASK_AGAIN: Duration = Duration::from_secs(1);
/// An attempt's timeout is stopped this far ahead, at first and at most, and again when half of that has passed.
const FIRST_EXTENSION: Duration = Duration::from_secs(5);
const LONGEST_EXTENSION: Duration = Duration::from_secs(60);
/// A shorter wait is not worth an event.
const EXTEND_AFTER: Duration = Duration::from_millis(20);

/// The next extension of an attempt's timeout, for one call's waits in the server's own queues.
pub struct Extension {
    due: Instant,
    length: Duration,
}

impl Extension {
    pub fn new() -> Self {
        Self { due: Instant::now() + EXTEND_AFTER, length: FIRST_EXTENSION }
    }
}

/// A line for each budget or rate that calls are waiting on. Only the call at the front asks the ledger.
#[derive(Default)]
pub struct Lines {
    waiting: Mutex<HashMap<String, Weak<Turnstile<()>>>>,
    pacers: Mutex<HashMap<Name, Arc<Turnstile<DefaultDirectRateLimiter>>>>,
}

impl Lines {
    fn waiting(&self) -> MutexGuard<'_, HashMap<String, Weak<Turnstile<()>>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn first_occupied(&self, mut names: impl Iterator<Item = String>) -> Option<String> {
        let mut waiting = self.waiting();
        waiting.retain(|_, line| line.strong_count() > 0);
        if waiting.is_empty() { None } else { names.find(|name| waiting.contains_key(name)) }
    }

    /// Tokio's mutex is fair.
    fn join(&self, name: &str) -> impl Future<Output = OwnedMutexGuard<()>> {
        let mut waiting = self.waiting();
        let line = waiting.get(name).and_then(Weak::upgrade).unwrap_or_default();
        waiting.insert(name.into(), Arc::downgrade(&line));
        line.lock_owned()
    }

    /// Spreads an agent's calls over the minute, as providers refuse a minute's worth that comes at once.
    async fn pace(&self, agent: &Name, rpm: NonZeroU32) {
        let burst = NonZeroU32::new((rpm.get() / 6).max(rpm.get().min(10))).unwrap_or(rpm);
        let new = || Arc::new(Turnstile::new(RateLimiter::direct(Quota::per_minute(rpm).allow_burst(burst))));
        let pacer =
            self.pacers.lock().unwrap_or_else(PoisonError::into_inner).entry(agent.clone()).or_insert_with(new).clone();
        pacer.lock().await.until_ready().await;
    }
}

pub enum Ticket {
    /// With the position of its `call.started`, and its step.
    Held(i64, Name),
    Recorded(Payload),
    /// As [`Admitted::Refused`].
    Refused(Payload, Option<u16>),
}

impl Caller<'_> {
    /// Waits only between requests to the node, never abandoning one, so that no hold is taken unawares.
    pub async fn admit(&self, mut reservation: Reservation, provider: &Provider) -> Result<Ticket, Error> {
        let (engine, lines) = (&self.gateway.engine, &self.gateway.lines);
        let extension = &mut Extension::new();
        for (scope, policy) in &reservation.scopes {
            if let (Scope::Agent(agent), Some(rpm)) = (scope, policy.rates.rpm) {
                self.queue(&format!("the rpm of {scope}"), extension, lines.pace(agent, rpm)).await?;
            }
        }
        let task = reservation.payer.attempt.as_ref().map(|(attempt, _)| &attempt.task);
        let names = reservation
            .scopes
            .iter()
            .map(|(scope, _)| scope.to_string())
            .chain(task.into_iter().map(|task| format!("task {task}")));
        reservation.behind = lines.first_occupied(names);
        let mut released = engine.feed.released.subscribe();
        let mut place: Option<(String, OwnedMutexGuard<()>)> = None;
        loop {
            self.outwait_pause(provider).await?;
            released.mark_unchanged();
            let (line, delay) = match engine.reserve(reservation.clone()).await {
                Ok(Admitted::Held { position, step }) => return Ok(Ticket::Held(position, step)),
                Ok(Admitted::Recorded(reply, outstanding)) => {
                    drop(place);
                    if let Some(((attempt, _), outstanding)) = reservation.payer.attempt.as_ref().zip(outstanding) {
                        self.patiently("its turn in the replay", engine.hold_answer(attempt, outstanding)).await??;
                    }
                    return Ok(Ticket::Recorded(reply));
                }
                Ok(Admitted::Refused { message, status }) => return Ok(Ticket::Refused(message, status)),
                Ok(Admitted::Wait { queue, delay }) => (queue, delay),
                Err(error) => {
                    if error.code == Code::Unavailable {
                        self.release_in_doubt(reservation.id, error.clone());
                    }
                    return Err(error);
                }
            };
            reservation.behind = None;
            let what = format!("the budget or rate of {line}");
            if place.as_ref().is_some_and(|(current, _)| *current == line) {
                let change = tokio::time::timeout(delay.unwrap_or(ASK_AGAIN).min(ASK_AGAIN), released.changed());
                _ = self.queue(&what, extension, change).await?;
            } else {
                // It leaves one line before it joins another, so that it never holds up calls that could go.
                drop(place.take());
                place = Some((line.clone(), self.queue(&what, extension, lines.join(&line)).await?));
            }
        }
    }

    pub async fn outwait_pause(&self, provider: &Provider) -> Result<(), Error> {
        while let Some(until) = provider.paused_until() {
            self.patiently(&format!("provider {:?}, which is paused", provider.name), tokio::time::sleep_until(until))
                .await?;
        }
        Ok(())
    }

    /// As `patiently`, for a wait that uses none of an attempt's timeout.
    pub async fn queue<T>(&self, what: &str, next: &mut Extension, wait: impl Future<Output = T>) -> Result<T, Error> {
        let mut wait = std::pin::pin!(self.patiently(what, wait));
        let Some((attempt, _)) = &self.request.payer.attempt else { return wait.await };
        loop {
            if let Ok(result) = tokio::time::timeout_at(next.due, &mut wait).await {
                return result;
            }
            match self.gateway.engine.extend(attempt, next.length).await {
                Ok(()) => {
                    *next = Extension {
                        due: Instant::now() + next.length / 2,
                        length: LONGEST_EXTENSION.min(next.length * 2),
                    }
                }
                Err(error) if error.code == Code::Unavailable => next.due = Instant::now() + ASK_AGAIN,
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives up at the deadline, when the caller hangs up, or when the node stops.
    pub async fn patiently<T>(&self, what: &str, wait: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = self.out.closed() => Err(Code::Cancelled.error("the caller hung up")),
            () = self.gateway.engine.stopping.cancelled() => Err(crate::runtime::stopping()),
            value = wait => Ok(value),
            () = tokio::time::sleep_until(self.request.deadline) => Err(Code::Timeout.error(format!("the call's deadline came while it waited for {what}"))),
        }
    }
}
