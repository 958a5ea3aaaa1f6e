//! A task's reply as server-sent events.

use std::convert::Infallible;

use axum::{
    Extension,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response, Sse, sse},
};
use futures_util::{StreamExt, stream};
use ripieno_core::{Error, Json, TaskId, object};

use super::{one_line, reply::Update};
use crate::{
    api::{
        Api,
        auth::Caller,
        status::{ErrorFormat, HttpError},
    },
    proto::watch_reply_response::Event,
};

const DONE: &str = "done";

fn frame(update: Result<Update, Error>) -> sse::Event {
    let (name, data) = match update.map(Update::into_event) {
        Err(error) => return sse::Event::default().event("error").data(ErrorFormat::OpenAi.body(&error.into())),
        Ok(None) => return sse::Event::default().comment(""),
        Ok(Some(Event::Delta(text))) => ("delta", object! {"text": text}),
        Ok(Some(Event::Reset(_))) => ("reset", object! {"text": ""}),
        Ok(Some(Event::Waiting(waiting))) => {
            let given = |text: String| Some(text).filter(|text| !text.is_empty());
            let data = object! {
                "question": given(waiting.question),
                "question_id": given(waiting.question_id),
                "schema": given(waiting.schema_json).map(Json::trusted),
                "awaits_approval": waiting.awaits_approval,
            };
            ("waiting", data)
        }
        Ok(Some(Event::Done(done))) => {
            let status = done.status().as_str_name().trim_start_matches("TASK_STATUS_").to_lowercase();
            let error = done.error.map(|error| object! {"code": error.code, "message": error.message});
            (DONE, object! {"text": done.text, "status": status, "error": error})
        }
    };
    sse::Event::default().event(name).id(name).data(one_line(&data))
}

pub async fn serve(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let row = api.visible_task(&caller, &TaskId::parse(&id)?).await?;
    let last = headers.get("last-event-id").filter(|id| !id.is_empty());
    if last.is_some_and(|id| id == DONE) && row.summary.end.is_some() {
        // It tells a browser not to connect again.
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    // A browser that reconnects by itself still shows what it had.
    let fresh_start = last.into_iter().flat_map(|_| [Ok(Update::Reset), Ok(Update::Waits(Vec::new()))]);
    let updates = stream::iter(fresh_start.collect::<Vec<_>>()).chain(api.reply(&caller, row.id));
    Ok(Sse::new(updates.map(|update| Ok::<_, Infallible>(frame(update)))).into_response())
}
