//! Tells the operator's webhook of waits for a person and of the ends of tasks: at least once each, from whichever node
//! gets to it first.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Client, Url, header::CONTENT_TYPE};
use ripieno_core::{Error, Json, object};
use ripieno_machine::rows::ApprovalRow;
use serde::Deserialize;
use tokio::sync::watch;
use toml::Spanned;

use crate::{
    query::Previews,
    runtime::Engine,
    setting::{ConfigError, http_url, variable},
    store::endings::Ending,
    tls,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const CLAIM_FOR: Duration = Duration::from_secs(15);
/// Otherwise the rows for a webhook that never answers would pile up for good.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 24 * 3600);

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum WebhookEvent {
    Approval,
    Task,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    url: Spanned<String>,
    api_key_env: Option<Spanned<String>>,
    events: Option<Vec<WebhookEvent>>,
}

pub struct Webhook {
    url: Url,
    key: Option<String>,
    client: Client,
    announces_waits: bool,
    pub announces_ends: bool,
}

/// It doubles with each failure.
fn delay_at(age: Duration) -> Duration {
    age.clamp(Duration::from_secs(1), Duration::from_secs(3600))
}

/// Until the node stops. `announce` returns whether there was anything to announce.
async fn keep_announcing<F: Future<Output = Result<bool, Error>>>(
    engine: &Engine,
    mut news: watch::Receiver<()>,
    announce: impl Fn() -> F,
) {
    while !engine.stopping.is_cancelled() {
        if !announce().await.unwrap_or(false) {
            _ = tokio::time::timeout(Duration::from_secs(1), news.changed()).await;
        }
    }
}

impl Webhook {
    pub fn new(config: WebhookConfig) -> Result<Self, ConfigError> {
        let url = http_url(&config.url)?;
        let client = tls::http_client(&url).map_err(|error| ConfigError(config.url.span(), error.message))?;
        let events = config.events.unwrap_or(vec![WebhookEvent::Approval]);
        Ok(Self {
            url,
            key: config.api_key_env.as_ref().map(variable).transpose()?,
            client,
            announces_waits: events.contains(&WebhookEvent::Approval),
            announces_ends: events.contains(&WebhookEvent::Task),
        })
    }

    /// The two go side by side, so that a backlog of ends holds up no approval.
    pub async fn serve(self, engine: Engine) {
        let waits = async {
            if self.announces_waits {
                keep_announcing(&engine, engine.feed.asked.subscribe(), || self.announce_due(&engine)).await
            }
        };
        let ends = async {
            if self.announces_ends {
                keep_announcing(&engine, engine.feed.ended.subscribe(), || self.announce_ends(&engine)).await
            }
        };
        tokio::join!(waits, ends);
    }

    /// Returns whether there were any.
    async fn announce_ends(&self, engine: &Engine) -> Result<bool, Error> {
        if engine.store.due_endings(engine.clock.steady(), 1).await?.is_empty() {
            return Ok(false);
        }
        let due = engine.claim_endings(CLAIM_FOR).await?;
        let again = join_all(due.iter().map(|ending| self.announce_end(engine, ending))).await;
        engine.endings_announced(due.iter().map(|ending| ending.position).zip(again).collect()).await?;
        Ok(!due.is_empty())
    }

    /// Returns how long to wait before trying again.
    async fn announce_end(&self, engine: &Engine, ending: &Ending) -> Option<Duration> {
        let body = object! {
            "type": format!("task.{}", ending.status),
            "task_id": ending.task,
            "sequence": ending.sequence,
            "plan": ending.plan,
            "status": ending.status,
        };
        let why = self.send(body).await.err()?;
        let again = Some(engine.clock.steady().since(ending.time)).filter(|age| *age < GIVE_UP_AFTER).map(delay_at);
        let next = if again.is_some() { "is told again later" } else { "is not told of this task's end again" };
        tracing::warn!(task_id = %ending.task, "the webhook {why}, and {next}");
        again
    }

    /// Returns whether there were any.
    async fn announce_due(&self, engine: &Engine) -> Result<bool, Error> {
        if engine.store.unannounced(engine.clock.steady(), 1).await?.is_empty() {
            return Ok(false);
        }
        let due = engine.claim_announcements(CLAIM_FOR).await?;
        let previews =
            Previews::fetch(&*engine.store, due.iter().map(|row| (&row.task, &row.question.text)).collect::<Vec<_>>())
                .await?;
        let announce = async |row: &ApprovalRow| {
            let delay = delay_at(engine.clock.now().wall.since(row.question.time));
            let failure = self.post(row, previews.string(&row.task, &row.question.text)).await.err();
            failure
                .iter()
                .for_each(|why| tracing::warn!(task_id = %row.task, "the webhook {why}, and is told again later"));
            engine.announced(row, failure.map(|_| delay)).await
        };
        join_all(due.iter().map(announce)).await.into_iter().collect::<Result<(), _>>().map(|()| !due.is_empty())
    }

    /// The content stays out of it. Whoever decides reads that with a key.
    async fn post(&self, row: &ApprovalRow, question: String) -> Result<(), String> {
        let body = object! {
            "type": if row.question.about == ripieno_plan::About::Question { "question.asked" } else { "approval.requested" },
            "approval_id": row.question.approval_id(&row.task),
            "task_id": row.task,
            "step": row.step,
            "kind": row.question.about,
            "question": question,
        };
        self.send(body).await
    }

    async fn send(&self, body: Json) -> Result<(), String> {
        let request =
            self.client.post(self.url.clone()).timeout(ANSWER_WITHIN).header(CONTENT_TYPE, "application/json");
        let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
        match request.body(body.text().to_owned()).send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("answered {}", response.status().as_u16())),
            Err(_) => Err("did not answer".into()),
        }
    }
}
