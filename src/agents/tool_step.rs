//! A `tool` step that names a tool of an MCP server. It is a job of a built-in agent that makes that one call, so it
//! has the lease, the journal and the retries of any other step.

use ripieno_core::{Code, Error};
use ripieno_machine::task::{Assignment, Outcome};

use super::{
    mcp::{ToolCall, main_value},
    prompt::{Prompter, patiently},
};
use crate::runtime::{Acting, Answer};

pub async fn run(prompter: &Prompter, assignment: &Assignment) -> Result<Answer, Error> {
    let acting = Acting { attempt: assignment.id.clone(), agent: assignment.agent.clone() };
    let call = || ToolCall {
        id: "call".into(),
        place: Default::default(),
        name: assignment.tool.clone(),
        arguments: assignment.message.payload.json(),
    };
    match patiently(prompter, || prompter.tools.call(acting.clone(), call())).await {
        Ok((_, Outcome::Succeeded(output))) => {
            Ok(Answer::Output(main_value(&output.json()).text().into(), Default::default()))
        }
        // With the same message, by which the journal knows to make the call again.
        Ok((_, Outcome::Failed(failure) | Outcome::Cancelled(failure))) => {
            Err(failure.code.error(failure.message.json().as_str().unwrap_or_default()))
        }
        Ok((_, Outcome::Skipped)) => Err(Code::Internal.error("a tool call was skipped")),
        Err(error) if error.code == Code::InvalidArgument => Err(Code::InvalidInput.error(error.message)),
        Err(error) => Err(error),
    }
}
