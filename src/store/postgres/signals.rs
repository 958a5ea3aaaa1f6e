//! `LISTEN` and `NOTIFY` on a connection of their own, outside every write transaction.

use std::{future::poll_fn, time::Duration};

use ripieno_core::Error;
use tokio::{sync::mpsc, time::timeout};
use tokio_postgres::AsyncMessage;

use super::{Connector, PATIENCE, failed, within};
use crate::store::{Signal, Signals};

/// PostgreSQL takes less than 8,000.
const MAX_BYTES: usize = 7900;
const QUEUE: usize = 4096;
/// A node with nothing to say sends an empty list this often, to find out if its connection hangs.
const PING_EVERY: Duration = Duration::from_secs(5);

pub fn start(connector: Connector, channel: String) -> Signals {
    let (send, mut outgoing) = mpsc::channel(QUEUE);
    let (incoming, receive) = mpsc::channel(QUEUE);
    tokio::spawn(async move {
        while let Err(error) = relay(&connector, &channel, &mut outgoing, &incoming).await {
            tracing::debug!("the connection for signals failed: {error}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    });
    Signals { send, receive }
}

async fn answer<T>(request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Error> {
    within(PATIENCE, async { request.await.map_err(failed) }).await
}

async fn relay(
    connector: &Connector,
    channel: &str,
    outgoing: &mut mpsc::Receiver<Signal>,
    incoming: &mpsc::Sender<Signal>,
) -> Result<(), Error> {
    let (client, mut connection) = connector.connect().await?;
    // A message starts with its sender and a count: PostgreSQL sends it back to us too, and merges equal ones.
    let sender = format!("{:08x}", rand::random::<u32>());
    let receive = async {
        while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notification(note) = message.map_err(failed)?
                && !note.payload().starts_with(&sender)
            {
                for line in note.payload().split('\n').skip(1) {
                    _ = incoming.try_send(if line.is_empty() { Signal::Committed } else { Signal::Live(line.into()) });
                }
            }
        }
        Ok(())
    };
    let send = async {
        answer(client.batch_execute(&format!("SET synchronous_commit = off; LISTEN {channel}"))).await?;
        let notify = answer(client.prepare("SELECT pg_notify($1, note) FROM unnest($2::text[]) note")).await?;
        // Whatever was committed while nobody listened.
        _ = incoming.try_send(Signal::Committed);
        let mut signals = Vec::new();
        while timeout(PING_EVERY, outgoing.recv_many(&mut signals, QUEUE)).await != Ok(0) {
            signals.dedup_by(|a, b| *a == Signal::Committed && *b == Signal::Committed);
            let mut notes: Vec<String> = Vec::new();
            for signal in signals.drain(..) {
                let line = if let Signal::Live(line) = signal { line } else { String::new() };
                match notes.last_mut() {
                    _ if line.len() > MAX_BYTES - 20 => {}
                    Some(note) if note.len() + line.len() < MAX_BYTES => note.extend(["\n", &line]),
                    _ => notes.push(format!("{sender}{}\n{line}", notes.len())),
                }
            }
            answer(client.execute(&notify, &[&channel, &notes])).await?;
        }
        Ok(())
    };
    tokio::select! {
        // A connection that ends quietly is noticed by the next use of the client.
        result = receive => result.and(answer(client.check_connection()).await),
        result = send => result,
    }
}
