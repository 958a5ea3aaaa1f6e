//! Asking a provider how many tokens a request has. That is free, so it takes no hold and is not recorded.

use futures_util::TryStreamExt;
use ripieno_core::{Code, Error, Json, shorten};

use super::{CallError, Dialect, Gateway, ModelRequest, provider::Api, request};

/// A count or an error is far smaller.
const MAX_REPLY_BYTES: usize = 64 << 10;

impl Dialect {
    /// Below `/v1/`, for the dialects that have such a route.
    pub fn counting_path(self) -> Option<&'static str> {
        match self {
            Dialect::Messages => Some("messages/count_tokens"),
            Dialect::Responses => Some("responses/input_tokens"),
            _ => None,
        }
    }
}

impl Gateway {
    /// The provider's reply, as it sent it.
    pub async fn count_tokens(&self, request: ModelRequest) -> Result<Json, CallError> {
        let ModelRequest { payer, deadline, dialect, body, headers, .. } = request;
        if let Some((attempt, _)) = &payer.attempt {
            self.0.engine.require_running(attempt.clone()).await?;
        }
        let name = body.get("model").and_then(Json::as_str).filter(|name| !name.is_empty());
        let name =
            name.ok_or_else(|| Code::InvalidArgument.error("the request must be a JSON object that names a model"))?;
        let model = self.catalog().model(name)?;
        self.catalog().check_allowed(payer.attempt.as_ref().map(|(_, agent)| agent), &model.name)?;
        let provider = &*model.provider;
        let path =
            dialect.counting_path().filter(|_| (provider.api == Api::Anthropic) == (dialect == Dialect::Messages));
        let path = path.ok_or_else(|| {
            Code::InvalidArgument
                .error(format!("model {name:?} is served in the {} API, which lacks this route", provider.api))
        })?;

        let failed = |what: &str| Code::ProviderError.error(format!("provider {:?} {what}", provider.name));
        let sending = provider.post_to(path, &headers)?.body(request::for_counting(&body, &model).text().to_owned());
        let exchange = async {
            let response = sending.send().await.map_err(|_| failed("cannot be reached"))?;
            let (status, mut chunks, mut bytes) =
                (response.status(), std::pin::pin!(response.bytes_stream()), Vec::new());
            while let Some(chunk) = chunks.try_next().await.map_err(|_| failed("broke off"))? {
                bytes.extend_from_slice(&chunk);
                if bytes.len() > MAX_REPLY_BYTES {
                    return Err(failed("sent a reply that is too large to be a count of tokens"));
                }
            }
            Ok::<_, Error>((status, provider.redact(&String::from_utf8_lossy(&bytes))))
        };
        let deadline = deadline.min(tokio::time::Instant::now() + provider.timeout);
        let (status, text) = tokio::time::timeout_at(deadline, exchange)
            .await
            .map_err(|_| failed("gave no count of tokens in time"))??;
        if !status.is_success() {
            let error = failed(&format!("answered {}: {}", status.as_u16(), shorten(&text, 2000)));
            return Err(CallError { refusal: Some((status.as_u16(), text)), ..CallError::from(error) });
        }
        Ok(Json::parse(text).map_err(|_| failed("sent a count of tokens that is not JSON"))?)
    }
}
