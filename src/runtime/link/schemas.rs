//! Checking inputs and outputs against the schemas of a worker's agents and of a plan.

use std::{collections::HashMap, sync::Arc};

use ripieno_core::{Code, Error, Json, Limits, Name, shorten};
use ripieno_machine::{
    rows::AgentRow,
    task::{Assignment, Citations, Report},
};
use ripieno_plan::{Issue, Schema};

use crate::runtime::offload;

/// Those that a worker registered for one agent.
#[derive(Clone, Default)]
pub struct Schemas {
    input: Option<Arc<Schema>>,
    input_id: Name,
    pub output: Option<Arc<Schema>>,
}

pub fn compile(agents: &[AgentRow]) -> Result<HashMap<Name, Schemas>, Error> {
    let schema = |agent: &AgentRow, which: &str, text: &str| {
        let schema = Json::parse(text.into())
            .map_err(|error| format!("is not JSON: {error}"))
            .and_then(|json| Schema::compile_declared(&json));
        let wrong = |why| Code::InvalidArgument.error(format!("the {which} schema of agent {:?} {why}", agent.name));
        (!text.is_empty()).then(|| schema.map(Arc::new).map_err(wrong)).transpose()
    };
    let both = |agent: &AgentRow| {
        Ok((
            agent.name.clone(),
            Schemas {
                input: schema(agent, "input", &agent.input_schema)?,
                input_id: agent.input_schema_id(),
                output: schema(agent, "output", &agent.output_schema)?,
            },
        ))
    };
    agents.iter().map(both).collect()
}

/// The error is what to report in place of sending the assignment.
pub async fn check_input(assignment: &Assignment, registered: Option<Schemas>) -> Result<(), Report> {
    // A plan's own agent has one schema, whichever worker runs it.
    let (schema, id) = match (&assignment.declared, registered) {
        (Some(agent), _) => (agent.input_schema.clone(), None),
        (None, Some(Schemas { input, input_id, .. })) => (input, Some(input_id)),
        (None, None) => (None, None),
    };
    let Some(schema) = schema else { return Ok(()) };
    let input = assignment.message.payload.json();
    let what = format!("the input does not match the schema of agent {:?}", assignment.agent);
    offload(input.size(), move || schema.require(&input, Code::InvalidInput, &what)).await.map_err(|error| match id {
        Some(schema) => Report::Unfit { error, schema, connected: Vec::new() },
        None => Report::fatal(error),
    })
}

pub fn check_output(
    text: String,
    cited: Citations,
    schemas: [Option<Arc<Schema>>; 2],
    limits: &Limits,
) -> Result<Report, Error> {
    cited.check(text.len(), limits)?;
    let start = shorten(&text, 1024).into_owned();
    let output = match limits.admit("the output", text, Code::InvalidOutput) {
        Err(error) if error.code == Code::InvalidOutput => {
            return Ok(Report::Rejected {
                output: Json::of(&start),
                issues: vec![Issue { item: "/".into(), detail: error.message }],
            });
        }
        output => output?,
    };
    let mut issues = Vec::new();
    for schema in schemas.into_iter().flatten() {
        let new: Vec<Issue> = schema.issues(&output)?.into_iter().filter(|issue| !issues.contains(issue)).collect();
        issues.extend(new);
    }
    Ok(if issues.is_empty() { Report::Output(output, cited) } else { Report::Rejected { output, issues } })
}
