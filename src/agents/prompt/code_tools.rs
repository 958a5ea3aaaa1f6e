//! Finding the tools in code that a prompt agent lists. Its model is not asked until their workers have described them.

use std::time::Duration;

use ripieno_core::{Code, Error, Name, nearest};
use ripieno_plan::{PromptAgent, is_code_tool};
use tokio::time::{Instant, sleep};

use super::{Prompter, patiently};
use crate::agents::mcp::Tool;

/// How long one attempt waits for a worker, as during a deploy.
const CONNECT_WITHIN: Duration = Duration::from_secs(30);

pub async fn find(prompter: &Prompter, agent: &PromptAgent) -> Result<Vec<Tool>, Error> {
    let mut names: Vec<&Name> = agent.tools.iter().filter(|name| is_code_tool(name)).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    names.sort();
    names.dedup();
    let began = Instant::now();
    loop {
        let registered = patiently(prompter, || prompter.tools.registered()).await?;
        let found = names.iter().map(|name| registered.tool(name)).collect::<Result<Vec<_>, _>>()?;
        let Some(absent) = found.iter().position(Option::is_none).map(|place| names[place]) else {
            return Ok(found.into_iter().flatten().collect());
        };
        if began.elapsed() >= CONNECT_WITHIN {
            let near = nearest(absent, registered.tool_names().map(Name::as_str));
            let advice = near.map_or("start its worker".into(), |near| format!("did you mean {near:?}?"));
            return Err(Code::ToolError.error(format!("no worker serves the tool {absent:?}; {advice}")));
        }
        sleep((began.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
    }
}
