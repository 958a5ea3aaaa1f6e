use tonic::{Request, Response};

use super::{Reply, acting, open, require_acting};
use crate::{
    api::{
        Api,
        convert::{self, Paging},
    },
    proto::{tool_service_server::ToolService, *},
    tools::ToolCall,
    types::Json,
};

#[tonic::async_trait]
impl ToolService for Api {
    async fn call_tool(&self, request: Request<CallToolRequest>) -> Reply<CallToolResponse> {
        let (caller, request) = open(request)?;
        let (acting, id) = (require_acting(&caller)?, convert::request_id(&request.request_id)?);
        let arguments =
            self.json("the text of the arguments", request.arguments_json).await?.unwrap_or_else(|| Json::map([]));
        let task = acting.attempt.task.clone();
        let (step, outcome) = self.tools.call(acting, ToolCall { id, name: request.name.into(), arguments }).await?;
        let (output_json, error) = convert::errand(&task, &step, Some(&outcome));
        Ok(Response::new(CallToolResponse { step: step.into(), output_json, error }))
    }

    async fn list_tools(&self, request: Request<ListToolsRequest>) -> Reply<ListToolsResponse> {
        let (caller, request) = open(request)?;
        let (paging, acting) = (Paging::new(request.page_size, &request.page_token)?, acting(&caller));
        if let Some(acting) = &acting {
            self.engine.require_running(acting.attempt.clone()).await?;
        }
        let all = self.tools.list(acting.as_ref().map(|acting| &acting.agent), &["*".into()]).await?;
        let later = all.iter().filter(|tool| tool.name.as_str() > paging.after.as_str()).map(|tool| Tool {
            name: tool.name.to_string(),
            description: tool.description.clone(),
            input_schema_json: tool.source.text().into(),
            confirm: tool.confirm,
        });
        let (tools, next_page_token) = paging.cut(later.map(|tool| (tool.name.clone(), tool)));
        Ok(Response::new(ListToolsResponse { tools, next_page_token }))
    }
}
