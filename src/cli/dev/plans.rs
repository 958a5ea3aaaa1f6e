//! Tells the folder's plans from its other YAML files, and keeps the server's copies up to date.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ripieno_core::Limits;

use crate::{
    cli::{
        check::{explain, read_text, warn},
        client::{Client, rpc},
        exit::Stop,
        init::model::DEFAULT_MODEL,
        show::plain,
    },
    proto::{PutPlanRequest, plan_service_client::PlanServiceClient},
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

struct PlanFile {
    /// Empty if the plan is too large to compile within the default limits. The server's may be higher.
    name: String,
    /// The last text without a mistake.
    text: String,
    uses_default_model: bool,
    is_sent: bool,
    /// `None` until it has been stored.
    version: Option<i64>,
}

#[derive(Default)]
pub struct Plans(BTreeMap<PathBuf, PlanFile>);

/// For text that does not compile. The pipelines of CI services have `steps` too, as a list.
fn resembles_plan(text: &str) -> bool {
    let lines = || text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
    let has_key = |key: &str| lines().any(|line| line.starts_with(key));
    let first_step = lines().skip_while(|line| !line.starts_with("steps:")).nth(1);
    text.contains("$schema=plan.schema.json")
        || has_key("name:") && has_key("steps:") && !first_step.is_some_and(|line| line.trim_start().starts_with('-'))
}

impl Plans {
    pub fn use_default_model(&self) -> bool {
        self.0.values().any(|plan| plan.uses_default_model)
    }

    pub fn read<'a>(&mut self, changed: impl Iterator<Item = &'a PathBuf>) {
        // Deletions come first, so that a renamed file does not clash with itself.
        self.0.retain(|path, _| path.is_file());
        for path in changed.filter(|path| path.is_file()) {
            if let Err(stop) = self.read_file(path) {
                stop.print();
                if let Some(PlanFile { name, version: Some(version), .. }) = self.0.get(path) {
                    eprintln!("{name} version {version} stays in use until the file is mended");
                }
            }
        }
    }

    fn read_file(&mut self, path: &Path) -> Result<(), Stop> {
        let is_meant = |text: &str| self.0.contains_key(path) || resembles_plan(text);
        let text = match read_text(path) {
            Ok(text) => text,
            Err(stop) if is_meant(&String::from_utf8_lossy(&fs::read(path).unwrap_or_default())) => return Err(stop),
            Err(_) => return Ok(()),
        };
        let (name, uses_default_model) = match ripieno_plan::compile(&text, &Limits::default()) {
            Ok(plan) if plan.name.is_empty() => {
                eprintln!("{} has no `name`, so it is not stored", shown(path));
                return Ok(());
            }
            Ok(plan) => {
                warn(path, &text, &plan.warnings);
                let mut models = plan.header.agents.values().flat_map(|agent| agent.models());
                (plan.name.to_string(), models.any(|model| model.as_str() == DEFAULT_MODEL))
            }
            Err(_) if !is_meant(&text) => return Ok(()),
            Err(problems) if problems.over_limit => (String::new(), false),
            Err(problems) => return Err(explain(path, &text, &problems)),
        };
        let clash = self.0.iter().find(|(other, plan)| *other != path && plan.name == name && !name.is_empty());
        if let Some((other, _)) = clash {
            let (path, other) = (shown(path), shown(other));
            return Err(Stop::Usage(format!("{path} is not stored, because the plan in {other} is named {name} too")));
        }
        if let Some(earlier) = self.0.get(path).filter(|it| it.name != name && !it.name.is_empty() && !name.is_empty())
        {
            eprintln!(
                "{} is now named {name}; the plan {} stays stored, without this change",
                shown(path),
                earlier.name
            );
        }
        let version = self.0.get(path).filter(|earlier| earlier.name == name).and_then(|earlier| earlier.version);
        self.0.insert(path.into(), PlanFile { name, text, uses_default_model, is_sent: false, version });
        Ok(())
    }

    /// For a new server, which may have another store or other limits.
    pub fn mark_unsent(&mut self) {
        for plan in self.0.values_mut() {
            plan.is_sent = false;
        }
    }

    pub async fn store(&mut self, client: &Client) {
        for (path, plan) in self.0.iter_mut().filter(|(_, plan)| !plan.is_sent) {
            plan.is_sent = true;
            let request = PutPlanRequest { plan: plan.text.clone(), ..Default::default() };
            let stored = match rpc!(client, PlanServiceClient.put_plan(request)).await {
                Ok(response) => response.plan.unwrap_or_default(),
                Err(status) => {
                    Stop::Usage(format!("{} is not stored: {}", path.display(), status.message())).print();
                    continue;
                }
            };
            let earlier = plan.version.replace(stored.version);
            if earlier != plan.version {
                eprintln!("stored {} as {} version {}", shown(path), stored.name, stored.version);
            }
            if earlier.is_none() {
                eprintln!("  talk to it at {}", chat_link(&client.node().0, &stored.name));
            }
        }
    }
}

/// The dashboard's page for a new conversation with the plan.
fn chat_link(server: &str, plan: &str) -> String {
    let conversation = hex::encode(rand::random::<[u8; 5]>());
    format!("{server}/#/conversations/chat-{conversation}?plan={}", utf8_percent_encode(plan, ESCAPED))
}

pub fn shown(path: &Path) -> String {
    plain(&path.to_string_lossy())
}
