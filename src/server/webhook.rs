//! Tells the operator's webhook of each wait for a person: at least once, from whichever node gets to it first.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Client, Url, header::CONTENT_TYPE};
use ripieno_core::{Error, object};
use ripieno_machine::rows::ApprovalRow;
use serde::Deserialize;
use toml::Spanned;

use crate::{
    query::Previews,
    runtime::Engine,
    setting::{ConfigError, http_url, variable},
    tls,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    url: Spanned<String>,
    api_key_env: Option<Spanned<String>>,
}

pub struct Webhook {
    url: Url,
    key: Option<String>,
    client: Client,
}

impl Webhook {
    pub fn new(config: WebhookConfig) -> Result<Self, ConfigError> {
        let url = http_url(&config.url)?;
        let client = tls::http_client(&url).map_err(|error| ConfigError(config.url.span(), error.message))?;
        Ok(Self { url, key: config.api_key_env.as_ref().map(variable).transpose()?, client })
    }

    pub async fn serve(self, engine: Engine) {
        let mut asked = engine.feed.asked.subscribe();
        while !engine.stopping.is_cancelled() {
            if !self.announce_due(&engine).await.unwrap_or(false) {
                _ = tokio::time::timeout(Duration::from_secs(1), asked.changed()).await;
            }
        }
    }

    /// Returns whether there were any.
    async fn announce_due(&self, engine: &Engine) -> Result<bool, Error> {
        if engine.store.unannounced(engine.clock.steady(), 1).await?.is_empty() {
            return Ok(false);
        }
        let due = engine.claim_announcements(ANSWER_WITHIN * 3 / 2).await?;
        let previews =
            Previews::fetch(&*engine.store, due.iter().map(|row| (&row.task, &row.question.text)).collect::<Vec<_>>())
                .await?;
        let announce = async |row: &ApprovalRow| {
            let delay = engine
                .clock
                .now()
                .wall
                .since(row.question.time)
                .clamp(Duration::from_secs(1), Duration::from_secs(3600));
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
