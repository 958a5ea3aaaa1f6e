//! Tools that workers serve. Each is an agent, and its worker may have asked that a person confirm every call.
//!
//! Only the worker says so, and it may connect long after a job was queued. So the question is asked when the job is
//! about to be assigned, which every way of reaching an agent comes to.

use ripieno_core::{Code, FrameId, Json, Payload, Time};
use ripieno_plan::AgentCall;

use super::{Frame, JobState, Outcome, Task, turn::Turn};

/// What a worker registered for an agent that is a tool.
#[derive(Clone, Debug, Default)]
pub struct CodeTool {
    pub confirm: bool,
    /// Of its arguments. A person's edit is checked against it.
    pub schema: Option<Json>,
}

impl Frame {
    /// Whether it is a job that waits for a person's consent to run.
    pub fn is_unconfirmed(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.state == JobState::Unconfirmed)
    }

    /// Whether it is the job of a `tool` step that names a tool of an MCP server. The call is its child.
    pub fn is_mcp_step(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.agent == AgentCall::PLAN)
    }

    /// Whether it is a job that was asked for as a tool in code, and not as an agent.
    pub(super) fn is_code_tool(&self) -> bool {
        self.job.is_some() && !self.tool().is_empty() && !self.is_mcp_step()
    }
}

impl Task {
    /// `caller` is the job that asks for the call, or else the step that is the call.
    pub(super) fn tool_question(&self, caller: FrameId, tool: &str) -> String {
        let caller = &self[caller];
        match caller.agent() {
            agent if agent == tool || caller.is_mcp_step() => {
                format!("Step {:?} wants to call the tool {tool}.", caller.step)
            }
            agent => format!("Agent {agent:?} wants to call the tool {tool}."),
        }
    }

    /// A person has agreed to the job, with this input.
    pub(super) fn confirm_job(&mut self, id: FrameId, input: &Payload, time: Time) -> Option<()> {
        self.waits.remove(&id);
        self.close_question(id);
        let frame = self.frames.get_mut(id.0 as usize)?;
        frame.input = Some(input.clone());
        frame.job.as_mut()?.is_confirmed = true;
        self.set_state(id, self.queued_state(id, time, None))
    }
}

impl Turn<'_> {
    /// Whether a worker that registered the job's agent in this way may have the job now. If not, it leaves its queue.
    pub(super) fn admit_job(&mut self, id: FrameId, tool: Option<&CodeTool>) -> bool {
        let frame = &self.task[id];
        let Some(job) = &frame.job else { return false };
        if let Some(error) = tool.and_then(|_| self.task.check_real_tool(&job.agent).err()) {
            self.end(id, Outcome::Failed(self.failure(id, &error)));
            self.fail_task(&error);
            return false;
        }
        match tool {
            None if frame.is_code_tool() => {
                let error = Code::NotFound.error(format!("{:?} is an agent, and not a tool", job.agent));
                self.end(id, Outcome::Failed(self.failure(id, &error)));
                false
            }
            Some(CodeTool { confirm: true, schema }) if !job.is_confirmed => {
                let caller = frame.child_call().and(frame.parent).unwrap_or(id);
                let mut text = self.task.tool_question(caller, &job.agent);
                if job.attempts > 0 {
                    text += " An earlier attempt did not succeed, and left the outcome unknown.";
                }
                self.ask(id, &Json::of(&text), schema.clone());
                false
            }
            _ => true,
        }
    }
}
