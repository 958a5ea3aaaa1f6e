//! Checking what a caller asks of an isolated task.

use std::collections::BTreeMap;

use ripieno_core::{Code, Error, Json, Limit, Name, TaskId};
use ripieno_machine::task::IsolationRequest;

use super::{Engine, Giver, offload};

pub struct NewIsolation {
    /// The results are not yet known to be JSON.
    pub stand_ins: BTreeMap<Name, String>,
    pub real_tools: Vec<Name>,
    pub as_of_task: Option<TaskId>,
    pub budget: Option<Limit>,
}

impl Engine {
    /// For the task that is to have this id.
    pub(super) async fn isolate(
        &self,
        id: &TaskId,
        asked: NewIsolation,
        giver: Giver<'_>,
    ) -> Result<IsolationRequest, Error> {
        let NewIsolation { stand_ins, real_tools, as_of_task, budget } = asked;
        let (limits, bytes) = (self.limits.clone(), stand_ins.values().map(String::len).sum());
        let mut request = offload(bytes, move || {
            let admit = |(name, result): (Name, String)| {
                let result = limits.admit(&format!("the stand-in of {name:?}"), result, Code::InvalidArgument)?;
                Ok((name, result))
            };
            let stand_ins: BTreeMap<Name, Json> = stand_ins.into_iter().map(admit).collect::<Result<_, Error>>()?;
            let request = IsolationRequest::new(&Json::of(&stand_ins), &real_tools, budget);
            limits.check_payload("the task's isolation", &request.tools).map(|()| request)
        })
        .await?;
        if let Some(task) = as_of_task {
            let row = self.task(&task, (!giver.is_admin).then_some(giver.name)).await;
            let row = row.map_err(|error| error.within("knowledge_as_of_task"))?;
            request.as_of = Some(row.summary.submission.isolation.map_or(row.created, |isolation| isolation.as_of));
        }
        self.offer_files(id, &request.tools, giver).await?;
        Ok(request)
    }
}
