//! The past tasks that people rated well or corrected.

use std::collections::HashMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use ripieno_core::Json;
use ripieno_machine::{quality::Rating, task::differences};

use super::case::{all_steps, whole};
use crate::{
    cli::{
        client::{Client, rpc},
        exit::Stop,
    },
    proto::{task_service_client::TaskServiceClient, *},
};

const TASKS_AT_ONCE: usize = 8;

pub struct Wanted<'a> {
    /// Empty for every plan.
    pub plan: &'a str,
    /// A task is wanted if it has either.
    pub rated: Option<u8>,
    pub edited: bool,
    /// How many of the newest tasks are looked at.
    pub max_tasks: usize,
}

/// A live task that succeeded.
pub struct Reviewed {
    pub task: Task,
    /// Whether its mean rating is high enough.
    pub is_liked: bool,
    edits: Vec<Edit>,
}

/// A person approved `after` in place of `before`.
struct Edit {
    before: Json,
    after: Json,
}

/// What an agent was given in one step, and the answer that people liked or wrote.
pub struct Exchange {
    pub step: String,
    pub input: Json,
    pub output: Json,
}

/// Newest first.
pub async fn find(client: &Client, wanted: &Wanted<'_>) -> Result<Vec<Reviewed>, Stop> {
    let status = TaskStatus::Succeeded.into();
    let mut request = ListTasksRequest { plan_name: wanted.plan.into(), status, page_size: 500, ..Default::default() };
    let mut tasks = Vec::new();
    loop {
        let page = rpc!(client, TaskServiceClient.list_tasks(request.clone())).await?;
        tasks.extend(page.tasks.into_iter().filter(|task| !task.isolated && !task.erased));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() || tasks.len() >= wanted.max_tasks {
            break;
        }
    }
    let reviews = stream::iter(tasks).take(wanted.max_tasks).map(|task| review(client, task, wanted));
    let found: Vec<Option<Reviewed>> = reviews.buffered(TASKS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

async fn review(client: &Client, task: Task, wanted: &Wanted<'_>) -> Result<Option<Reviewed>, Stop> {
    let (id, types) = (&task.task_id, vec![Rating::EVENT.into(), "approval.granted".into()]);
    // Only each key's last rating counts.
    let (mut scores, mut edits) = (HashMap::new(), Vec::new());
    for event in client.events(WatchEventsRequest { task_id: id.clone(), types, ..Default::default() }).await? {
        if let Some(score) = Json::parse(event.detail_json).ok().and_then(|detail| detail.get("score")?.as_i64()) {
            scores.insert(event.actor, score);
        }
        let shown = event.approval.and_then(|approval| approval.content);
        if let Some((shown, approved)) = shown.zip(event.output).filter(|(shown, it)| shown.digest != it.digest) {
            let pair = whole(client, id, Some(&shown)).await?.zip(whole(client, id, Some(&approved)).await?);
            let pair = pair.filter(|(before, after)| !differences(before, after).is_empty());
            edits.extend(pair.map(|(before, after)| Edit { before, after }));
        }
    }
    let is_liked = wanted.rated.is_some_and(|least| {
        !scores.is_empty() && scores.values().sum::<i64>() >= i64::from(least) * scores.len() as i64
    });
    Ok((is_liked || wanted.edited && !edits.is_empty()).then_some(Reviewed { task, is_liked, edits }))
}

/// What became of `output`, if it was shown to the person: alone, or as a part of what they saw.
fn corrected(output: &Json, before: &Json, after: &Json) -> Option<Json> {
    if before == after {
        None
    } else if before == output || differences(before, output).is_empty() {
        Some(after.clone())
    } else {
        let in_fields = || before.fields().find_map(|(key, before)| corrected(output, &before, &after.field(&key)?));
        let in_elements =
            || before.elements().zip(after.elements()).find_map(|(old, new)| corrected(output, &old, &new));
        in_fields().or_else(in_elements)
    }
}

impl Reviewed {
    pub fn is_edited(&self) -> bool {
        !self.edits.is_empty()
    }

    /// Of a task that was only edited, they are the steps whose outputs the person changed.
    pub async fn exchanges(&self, client: &Client, agent: &str) -> Result<Vec<Exchange>, Stop> {
        let (id, mut exchanges) = (&self.task.task_id, Vec::new());
        for step in all_steps(client, id).await? {
            let Some(exchange) = Exchange::of(client, id, &step, agent).await? else { continue };
            match self.edits.iter().find_map(|edit| corrected(&exchange.output, &edit.before, &edit.after)) {
                Some(output) => exchanges.push(Exchange { output, ..exchange }),
                None if self.is_liked && !self.is_edited() => exchanges.push(exchange),
                // A rating is of the result, which the person may have written.
                None => {}
            }
        }
        Ok(exchanges)
    }
}

impl Exchange {
    /// `None` unless this agent did the step, and its answer stood.
    pub async fn of(client: &Client, task: &str, step: &Step, agent: &str) -> Result<Option<Self>, Stop> {
        if step.agent != agent || step.status() != StepStatus::Succeeded || step.superseded {
            return Ok(None);
        }
        let pair =
            whole(client, task, step.input.as_ref()).await?.zip(whole(client, task, step.output.as_ref()).await?);
        Ok(pair.map(|(input, output)| Self { step: step.step.clone(), input, output }))
    }
}
