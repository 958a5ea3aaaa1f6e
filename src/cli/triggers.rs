//! `ripieno trigger` and `ripieno publish`.

use std::time::Duration;

use clap::{Args, Subcommand};

use super::{
    client::{Client, pages, rpc},
    exit::Stop,
    run::{new_id, read_json},
    show::{self, Printer},
};
use crate::proto::{
    self, ListTriggersRequest, PauseTriggersRequest, PublishRequest, ResumeTriggersRequest,
    trigger_service_client::TriggerServiceClient,
};

#[derive(Subcommand)]
pub enum Trigger {
    /// List every trigger, with its next and last runs
    List,
    /// Stop a plan's triggers from starting tasks
    Pause { plan: String },
    /// Let them start tasks again, from now on
    Resume { plan: String },
}

#[derive(Args)]
pub struct Publish {
    topic: String,
    /// JSON, @FILE, or - for stdin [default: {}]
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    value: Option<String>,
    /// The message's id. The same id again starts nothing
    #[arg(long)]
    id: Option<String>,
}

pub async fn trigger(client: &Client, command: Trigger, out: Printer) -> Result<(), Stop> {
    let triggers = match command {
        Trigger::List => {
            pages!(client, TriggerServiceClient.list_triggers(ListTriggersRequest::default()).triggers, usize::MAX)
        }
        Trigger::Pause { plan } => {
            rpc!(client, TriggerServiceClient.pause_triggers(PauseTriggersRequest { plan })).await?.triggers
        }
        Trigger::Resume { plan } => {
            rpc!(client, TriggerServiceClient.resume_triggers(ResumeTriggersRequest { plan })).await?.triggers
        }
    };
    out.table(&triggers, ["PLAN", "TRIGGER", "NEXT", "LAST", "TASK", "SKIPPED"], |trigger| {
        let skipped =
            trigger.last_skip_time.map(|time| format!("{}: {}", show::time(Some(time)), trigger.last_skip_reason));
        [
            trigger.plan.clone(),
            describe(trigger),
            if trigger.paused { "paused".into() } else { show::time(trigger.next_run_time) },
            show::time(trigger.last_run_time),
            trigger.last_task_id.clone(),
            skipped.unwrap_or_default(),
        ]
    })
}

fn describe(trigger: &proto::Trigger) -> String {
    match trigger.every.and_then(|every| Duration::try_from(every).ok()) {
        Some(every) => format!("every {}", humantime::format_duration(every)),
        None if trigger.topic.is_empty() => format!("cron {} {}", trigger.cron, trigger.timezone),
        None => format!("topic {}", trigger.topic),
    }
}

pub async fn publish(client: &Client, Publish { topic, value, id }: Publish, out: Printer) -> Result<(), Stop> {
    let value_json = value.map(|value| read_json("the value", &value)).transpose()?.unwrap_or_default();
    let request =
        PublishRequest { topic, value_json, id: id.filter(|id| !id.is_empty()).unwrap_or_else(new_id), place: None };
    let published = rpc!(client, TriggerServiceClient.publish(request)).await?;
    let (mut tasks, mut refusals) = (Vec::new(), Vec::new());
    for delivery in &published.deliveries {
        match &delivery.error {
            None => tasks.push(delivery.task_id.as_str()),
            Some(error) => refusals.push(format!("plan {:?} was not started: {}", delivery.plan, error.message)),
        }
    }
    if out.json || !tasks.is_empty() {
        out.either(&published, || tasks.join("\n"))?;
    }
    if published.deliveries.is_empty() {
        eprintln!("ripieno: no plan subscribes to this topic with a `when` that the message meets");
    } else if published.duplicate {
        eprintln!("ripieno: this id was published before, so nothing was started");
    } else if tasks.is_empty() {
        return Err(Stop::Failed(refusals.join("\n")));
    }
    // Some plans have started, and a script that took this for a failure would start them twice.
    refusals.iter().for_each(|refusal| eprintln!("ripieno: {}", show::plain(refusal)));
    Ok(())
}
