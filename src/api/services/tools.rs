use ripieno_core::Json;
use tonic::{Request, Response};

use super::{Reply, acting, open, require_acting};
use crate::{
    agents::mcp::{Inventory, ToolCall, content_blocks, main_value},
    api::{
        Api,
        convert::{self, Paging},
        guard::take_request_bytes,
    },
    proto::{tool_service_server::ToolService, *},
};

serve! {
    ToolService:
    fn call_tool(CallToolRequest) -> CallToolResponse;
    fn list_tools(ListToolsRequest) -> ListToolsResponse;
}

impl Api {
    async fn call_tool(&self, request: Request<CallToolRequest>) -> Reply<CallToolResponse> {
        let (caller, request) = open(request)?;
        let (acting, id) = (require_acting(&caller)?, convert::request_id(&request.request_id)?);
        let arguments =
            self.json("the text of the arguments", request.arguments_json).await?.unwrap_or_else(|| Json::map([]));
        let task = acting.attempt.task.clone();
        // The call may wait for a person.
        drop(take_request_bytes());
        let call = ToolCall { id, place: convert::place(request.place)?, name: request.name.into(), arguments };
        let (step, outcome) = self.tools.call(acting, call).await?;
        self.budgets.reserve_reply(outcome.output().map_or(0, |output| output.size)).await;
        let view = if request.content { content_blocks } else { main_value };
        let (output_json, error) = match outcome.output() {
            Some(output) => (view(&output.json()).text().into(), None),
            None => convert::child_call(&task, &step, Some(&outcome)),
        };
        Ok(Response::new(CallToolResponse { step: step.into(), output_json, error }))
    }

    async fn list_tools(&self, request: Request<ListToolsRequest>) -> Reply<ListToolsResponse> {
        let (caller, request) = open(request)?;
        let (paging, acting) = (Paging::new(request.page_size, &request.page_token)?, acting(&caller));
        let Inventory { tools: mut all, unavailable } = match &acting {
            // An agent that went on without one of its tools could report work that was never done.
            Some(acting) => {
                self.engine.require_running(acting.attempt.clone()).await?;
                Inventory { tools: self.tools.list(Some(&acting.agent), &["*".into()]).await?, ..Inventory::default() }
            }
            None => self.tools.inventory().await,
        };
        all.extend(self.tools.code_tools(acting.as_ref().map(|acting| &acting.agent)).await?);
        all.sort_by(|a, b| a.name.cmp(&b.name));
        let unavailable_servers = unavailable
            .into_iter()
            .map(|(name, error)| UnavailableToolServer { name: name.into(), message: error.message })
            .collect();
        let later = all.iter().filter(|tool| tool.name.as_str() > paging.after.as_str()).map(|tool| Tool {
            name: tool.name.to_string(),
            description: tool.description.clone(),
            input_schema_json: tool.source.text().into(),
            confirm: tool.confirm,
        });
        let (tools, next_page_token) = paging.cut(later.map(|tool| (tool.name.clone(), tool)));
        Ok(Response::new(ListToolsResponse { tools, next_page_token, unavailable_servers }))
    }
}
