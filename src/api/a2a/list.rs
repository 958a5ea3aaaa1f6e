//! `ListTasks`: filtered, counted, and ordered by the time of each task's status.
//!
//! The store has no index by that time or by context, so this reads every row that may match, and keeps one page.

use std::collections::BTreeMap;

use a2a::{ListTasksRequest, ListTasksResponse, TaskState};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ripieno_core::{Code, Error, Json};
use ripieno_machine::rows::TaskRow;

use super::tasks::state;
use crate::{api::Api, store::TaskFilter};

const DEFAULT_PAGE_SIZE: i32 = 50;
const ROWS_PER_QUERY: usize = 256;
/// Under the 4 MB that gRPC's clients take by default.
const MAX_PAGE_BYTES: usize = 3 << 20;

/// A task's place in the list, which starts with the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SortKey {
    status_time: i64,
    created: i64,
}

impl SortKey {
    fn token(self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(format!("{}/{}", self.status_time, self.created))
    }

    fn parse(token: &str) -> Option<Self> {
        let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (status_time, created) = text.split_once('/')?;
        Some(Self { status_time: status_time.parse().ok()?, created: created.parse().ok()? })
    }
}

/// The status under which the store has the tasks in a state.
fn stored_status(state: &TaskState) -> &'static str {
    match state {
        TaskState::Completed => "succeeded",
        TaskState::Failed => "failed",
        TaskState::Canceled => "cancelled",
        _ => TaskRow::OPEN,
    }
}

impl Api {
    pub(super) async fn list_a2a_tasks(
        &self,
        visible: TaskFilter,
        request: &ListTasksRequest,
    ) -> Result<ListTasksResponse, Error> {
        let page_size = request.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let damaged = || Code::InvalidArgument.error("`pageToken` is not one that this list gave");
        let after = request.page_token.as_deref().map(|token| SortKey::parse(token).ok_or_else(damaged)).transpose()?;
        let filter = TaskFilter { status: request.status.as_ref().map(stored_status), ..visible };
        let (mut page, mut total, mut remaining, mut before) = (BTreeMap::new(), 0_i32, 0_usize, i64::MAX);
        loop {
            let rows = self.engine.store.list_tasks(&filter, before, ROWS_PER_QUERY).await?;
            let Some(last) = rows.last() else { break };
            before = last.created;
            for (key, row) in self.matching(rows, request).await? {
                total = total.saturating_add(1);
                if after.is_none_or(|after| key < after) {
                    remaining += 1;
                    page.insert(key, row);
                }
                if page.len() > page_size as usize {
                    page.pop_first();
                }
            }
        }
        let (mut tasks, mut bytes, mut last) = (Vec::new(), 0, None);
        for (key, row) in page.into_iter().rev() {
            let mut task = self.a2a_task(row).await?;
            task.artifacts.take_if(|_| request.include_artifacts != Some(true));
            bytes += Json::of(&task).size();
            if bytes > MAX_PAGE_BYTES && !tasks.is_empty() {
                break;
            }
            tasks.push(task);
            last = Some(key);
        }
        let next_page_token = last.filter(|_| tasks.len() < remaining).map(SortKey::token).unwrap_or_default();
        Ok(ListTasksResponse { tasks, next_page_token, page_size, total_size: total })
    }

    async fn matching(
        &self,
        mut rows: Vec<TaskRow>,
        request: &ListTasksRequest,
    ) -> Result<Vec<(SortKey, TaskRow)>, Error> {
        rows.retain(|row| !row.head.is_erased() && request.status.as_ref().is_none_or(|wanted| *wanted == state(row)));
        if let Some(wanted) = &request.context_id {
            let mut context_ids = self.context_ids(&mut rows).await?.into_iter();
            rows.retain(|_| context_ids.next().as_ref() == Some(wanted));
        }
        let since = request.status_timestamp_after.map_or(i64::MIN, |time| time.timestamp_micros());
        let times = self.status_times(&rows).await?;
        let recent = times.into_iter().zip(rows).filter(|(time, _)| time.0.saturating_mul(1000) >= since);
        Ok(recent.map(|(time, row)| (SortKey { status_time: time.0, created: row.created }, row)).collect())
    }
}
