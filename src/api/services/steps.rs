//! `ListSteps`: the tree of a task's steps, whole or as it has changed.

use ripieno_core::{Code, Error, FrameId};
use ripieno_machine::{
    rows::TaskRow,
    task::{StepView, Tree},
};

use crate::{
    api::{
        Api,
        convert::{Encoder, Paging},
    },
    proto::{ListStepsRequest, ListStepsResponse},
    query::Previews,
    runtime::offload,
};

/// With a full page, this many ids still fit one message.
const MAX_CRITICAL_STEPS: usize = 100_000;

fn view(tree: &Tree, id: FrameId, omit_payloads: bool) -> StepView {
    let step = tree.step(id);
    if omit_payloads { StepView { input: None, output: None, first_draft: None, ..step } } else { step }
}

impl Api {
    pub(super) async fn steps(&self, row: &TaskRow, request: ListStepsRequest) -> Result<ListStepsResponse, Error> {
        let ListStepsRequest { changed_after, critical_path, omit_payloads, .. } = request;
        let mut paging = Paging::new(request.page_size, &request.page_token)?;
        let after = paging.number()?.map(|id| FrameId(u32::try_from(id).unwrap_or(u32::MAX)));
        let (replay, limit) = (self.engine.replay(row).await?, paging.limit());
        if changed_after > replay.sequence {
            let message = format!("task {} has no event {changed_after}; ask again without changed_after", row.id);
            return Err(Code::InvalidArgument.error(message));
        }
        let (mut steps, mut root, mut response) = offload(replay.frames().len() * 16, move || {
            let (tree, is_first) = (replay.tree(), after.is_none());
            let ids = tree.steps(after.unwrap_or(FrameId::ROOT), (changed_after > 0).then_some(changed_after));
            let steps: Vec<StepView> = ids.take(limit).map(|id| view(tree, id, omit_payloads)).collect();
            let path = if is_first && critical_path { tree.critical_path().steps } else { Default::default() };
            let skipped = path.len().saturating_sub(MAX_CRITICAL_STEPS);
            let response = ListStepsResponse {
                sequence: replay.sequence,
                resumable: is_first && tree.is_resumable(),
                critical_step_ids: path.into_iter().skip(skipped).map(|id| id.0).collect(),
                ..ListStepsResponse::default()
            };
            Ok((steps, is_first.then(|| view(tree, FrameId::ROOT, omit_payloads)), response))
        })
        .await?;
        response.resumable &= !row.head.is_erased();

        paging.fit(&mut steps, |step| Previews::bytes(step.payloads()));
        for elements in steps.iter_mut().chain(&mut root).filter_map(|step| step.elements.as_mut()) {
            if let (None, Some(list)) = (elements.total, &elements.list) {
                elements.total = self.engine.list_length(&row.id, list).await?;
            }
        }
        let payloads: Vec<_> = steps.iter().chain(&root).flat_map(StepView::payloads).map(|it| (&row.id, it)).collect();
        let previews = Previews::fetch(&*self.engine.store, payloads).await?;
        let encoder = Encoder(&row.id, &previews);
        response.root = root.map(|root| encoder.step(&root));
        (response.steps, response.next_page_token) =
            paging.cut(steps.iter().map(|step| (step.id.0.to_string(), encoder.step(step))));
        Ok(response)
    }
}
