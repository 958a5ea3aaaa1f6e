//! `ripieno plan`: stored plans, their versions and their trials.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::{Args, Subcommand};

use super::{
    check::warn_from_server,
    client::{Client, pages, rpc},
    exit::Stop,
    run::read_plan,
    show::{self, Printer},
};
use crate::proto::{plan_service_client::PlanServiceClient, *};

#[derive(Subcommand)]
pub enum Plans {
    /// Store a plan under its name, as the next version
    Put {
        file: PathBuf,
        /// Put it on trial: it takes this share of new tasks, such as 10%, beside the current version
        #[arg(long, value_name = "PERCENT", value_parser = share)]
        share: Option<f64>,
        /// Refuse if a version later than this one is in use. With 0, refuse if the name is taken
        #[arg(long, value_name = "VERSION")]
        expected_version: Option<u32>,
    },
    /// List the current version of each plan
    List,
    /// List a plan's versions, newest first
    Versions { name: String },
    /// Print a stored plan
    Show {
        name: String,
        /// [default: the current one]
        #[arg(long)]
        version: Option<u32>,
    },
    /// End a trial, and make its version the current one
    Promote(Trial),
    /// End a trial, and send all new tasks to the current version
    Rollback(Trial),
}

#[derive(Args)]
pub struct Trial {
    name: String,
    /// Refuse unless this is the version on trial
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    version: Option<u32>,
}

/// The sign is required, as "1" could mean 1% or all.
fn share(text: &str) -> Result<f64, String> {
    let percent = text.trim().strip_suffix(['%', '％']).and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| *percent > 0.0 && *percent <= 100.0);
    percent.map(|percent| percent / 100.0).ok_or_else(|| "give a percentage above 0 and up to 100, such as 10%".into())
}

fn describe(plan: &Plan) -> String {
    let trial = match (plan.status(), show::percent(plan.share)) {
        (PlanStatus::Trial, share) => format!(", on trial with {share} of new tasks"),
        (_, share) if plan.trial_version > 0 => {
            format!(", with {share} of new tasks; version {} is on trial", plan.trial_version)
        }
        _ => String::new(),
    };
    format!("{} version {}{trial}", plan.name, plan.version)
}

fn print_current(plan: Option<Plan>, out: Printer) -> Result<(), Stop> {
    let plan = plan.unwrap_or_default();
    out.either(&plan, || format!("{} takes all new tasks", describe(&plan)))
}

pub async fn plan(client: &Client, command: Plans, out: Printer) -> Result<(), Stop> {
    match command {
        Plans::Put { file, share, expected_version } => {
            let text = read_plan(&file)?;
            warn_from_server(client, &file, &text).await?;
            let request = PutPlanRequest { plan: text, expected_version: expected_version.map(Into::into), share };
            let plan = rpc!(client, PlanServiceClient.put_plan(request)).await?.plan.unwrap_or_default();
            out.either(&plan, || describe(&plan))
        }
        Plans::List => {
            let plans = pages!(client, PlanServiceClient.list_plans(ListPlansRequest::default()).plans, usize::MAX);
            out.table(&plans, ["PLAN", "VERSION", "STORED", "DESCRIPTION"], |plan| {
                let version = match plan.trial_version {
                    0 => plan.version.to_string(),
                    trial => format!("{} ({} to {trial})", plan.version, show::percent(1.0 - plan.share)),
                };
                [plan.name.clone(), version, show::time(plan.create_time), plan.description.trim().into()]
            })
        }
        Plans::Versions { name } => {
            let request = ListPlanVersionsRequest { name, ..Default::default() };
            let plans = pages!(client, PlanServiceClient.list_plan_versions(request).plans, usize::MAX);
            out.table(&plans, ["VERSION", "STATUS", "SHARE", "STORED", "DESCRIPTION"], |plan| {
                [
                    plan.version.to_string(),
                    plan.status().as_str_name().trim_start_matches("PLAN_STATUS_").to_lowercase().replace('_', " "),
                    show::percent(plan.share),
                    show::time(plan.create_time),
                    plan.description.trim().into(),
                ]
            })
        }
        Plans::Show { name, version } => {
            let request = GetPlanRequest { name, version: version.unwrap_or(0).into() };
            let plan = rpc!(client, PlanServiceClient.get_plan(request)).await?.plan.unwrap_or_default();
            out.either(&plan, || {
                if io::stdout().is_terminal() {
                    show::plain_lines(&plan.text)
                } else {
                    plan.text.strip_suffix('\n').unwrap_or(&plan.text).into()
                }
            })
        }
        Plans::Promote(Trial { name, version }) => {
            let request = PromotePlanRequest { name, version: version.unwrap_or(0).into() };
            print_current(rpc!(client, PlanServiceClient.promote_plan(request)).await?.plan, out)
        }
        Plans::Rollback(Trial { name, version }) => {
            let request = RollBackPlanRequest { name, version: version.unwrap_or(0).into() };
            print_current(rpc!(client, PlanServiceClient.roll_back_plan(request)).await?.plan, out)
        }
    }
}
