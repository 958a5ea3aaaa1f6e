//! A step that calls one tool.

use ripieno_core::{Json, Name, check_name};

use super::Compiler;
use crate::{AgentCall, Op, Template, document::Node, expression::Expression, fields::Fields, is_code_tool};

impl Compiler<'_> {
    pub(super) fn tool(&mut self, node: &Node, fields: &Fields) -> Op {
        // The operator's grant is to the plans that people write.
        if self.author.is_some() {
            let advice = "use `agent`, with one of the agents that are allowed";
            self.problems.advise(&node.span, "a supervisor's plan cannot call a tool", advice);
        }
        let tool = self.tool_name(node).unwrap_or_default();
        if self.header.agents.contains_key(&tool) {
            self.problems.advise(
                &node.span,
                format!("{tool:?} is an agent of this plan, and not a tool"),
                "use `agent`",
            );
        }
        self.tools.insert(tool.clone());
        let agent = if is_code_tool(&tool) { tool.clone() } else { AgentCall::PLAN };
        self.job(Template::Constant(Json::of(&agent)), tool, Some(fields))
    }

    /// It is written out, so that its grant can be checked when the plan is submitted.
    fn tool_name(&mut self, node: &Node) -> Option<Name> {
        let text = self.problems.text(node, "tool")?;
        if Expression::occurs_in(text) {
            let advice = "write one step for each tool, and choose with `when`";
            self.problems.advise(&node.span, "a tool's name cannot be an expression", advice);
            return None;
        }
        let extra: &[char] = if is_code_tool(text) { &['-'] } else { &['-', '.', '/'] };
        check_name("tool name", text, extra).map_err(|error| self.problems.add(&node.span, error.message)).ok()
    }
}
