//! Administrative acts, and the chains that belong to no task.

use ripieno_core::{Code, Error, Json, Name, Salt, TaskId};
use ripieno_machine::{
    log::Head,
    rows::{KeyRow, PlanRow},
    task::{Event, EventData},
};
use ripieno_plan::Plan;
use serde_json::json;

use super::Node;
use crate::{runtime::command::Admin, store::Driver};

impl Node {
    /// Readies one of the server's own chains for `append`, and starts it if it is new.
    pub(super) async fn load_chain(&mut self, db: &dyn Driver, id: &TaskId) -> Result<(), Error> {
        if !id.is_task() && !self.chains.contains_key(id) {
            let head = db.heads(std::slice::from_ref(id)).await?.remove(id);
            self.chains.insert(id.clone(), head.unwrap_or_else(|| Head::new(id, Salt(rand::random()))));
        }
        Ok(())
    }

    /// Returns the event's sequence number.
    pub(super) fn append(&mut self, chain: &TaskId, owner: &Name, actor: &Name, draft: Event) -> u64 {
        let head = self.chains.get_mut(chain).expect("a chain is loaded before it is added to");
        let mut event = Event { sequence: head.sequence + 1, time: self.now, actor: actor.clone(), ..draft };
        self.position += 1;
        self.round.batch.events.push(head.append(chain, owner, &event, self.position));
        self.round.batch.chains.insert(chain.clone(), head.clone());
        self.round.batch.spending.add(&event, owner, None);
        self.engine.telemetry.observe(None, &event, &mut self.round.observations);
        for payload in event.payloads() {
            self.round.bytes += payload.size;
            self.round.batch.payloads.extend(payload.body.take().map(|body| ((chain.clone(), payload.digest), body)));
        }
        event.sequence
    }

    pub(super) fn note(&mut self, kind: &'static str, actor: &Name, detail: serde_json::Value) {
        let detail = self.chains[&TaskId::ADMIN].salt.payload(Json::of(&detail));
        self.append(&TaskId::ADMIN, &Name::default(), actor, Event::draft(kind, EventData::Noted(detail)));
    }

    pub(super) async fn administer(&mut self, db: &dyn Driver, actor: &Name, act: Admin) -> Result<(), Error> {
        self.load_chain(db, &TaskId::ADMIN).await?;
        match act {
            Admin::Audit(act) => self.audit(db, actor, act).await?,
            Admin::PutPlan(plan, reply) => {
                let row = self.put_plan(&plan, db.plan(&plan.name, None).await?, actor);
                self.reply(reply, Ok(row));
            }
            Admin::SetBudget(scope, budget, reply) => {
                if !self.accounts.contains_key(&scope) {
                    self.accounts.extend(db.accounts(std::slice::from_ref(&scope)).await?);
                }
                self.change_account(&scope, |account| account.budget = budget);
                self.note("budget.set", actor, json!({"scope": scope.to_string(), "budget": budget}));
                self.reply(reply, Ok(()));
            }
            Admin::CreateKey { key, replace, reply } => {
                let existing = db.keys(std::slice::from_ref(&key.name)).await?.remove(&key.name);
                let result = match existing {
                    Some(_) if !replace => Err(Code::AlreadyExists
                        .error(format!("there is already a key named {:?}; a name is never used twice", key.name))),
                    // Starting again with the same secret does not undo its revocation.
                    Some(existing) if existing.hash == key.hash => Ok(existing),
                    Some(existing) if existing.replaced.contains(&key.hash) => Err(Code::FailedPrecondition.error(
                        "RIPIENO_ADMIN_KEY is a secret that has since been replaced; give this node the current one",
                    )),
                    existing => {
                        let replaced = existing.into_iter().flat_map(|old| old.replaced.into_iter().chain([old.hash]));
                        let key = KeyRow { created: self.now, replaced: replaced.collect(), ..key };
                        Ok(self.put_key("key.created", key, actor))
                    }
                };
                self.reply(reply, result);
            }
            Admin::RevokeKey(name, reply) => {
                let result = match db.keys(std::slice::from_ref(&name)).await?.remove(&name) {
                    None => Err(Code::NotFound.error(format!("there is no key named {name:?}"))),
                    Some(key) if key.revoked.is_some() => Ok(key),
                    Some(key) => Ok(self.put_key("key.revoked", KeyRow { revoked: Some(self.now), ..key }, actor)),
                };
                self.reply(reply, result);
            }
        }
        Ok(())
    }

    fn put_plan(&mut self, plan: &Plan, newest: Option<PlanRow>, actor: &Name) -> PlanRow {
        let text = plan.text.as_str().unwrap_or_default();
        let version = match newest {
            Some(newest) if newest.text == text => return newest,
            newest => newest.map_or(1, |newest| newest.version + 1),
        };
        let row = PlanRow {
            name: plan.name.clone(),
            version,
            created: self.now,
            description: plan.description.clone(),
            text: text.into(),
        };
        self.note("plan.stored", actor, json!({"name": row.name, "version": version}));
        self.round.batch.plans.push(row.clone());
        row
    }

    fn put_key(&mut self, kind: &'static str, key: KeyRow, actor: &Name) -> KeyRow {
        self.note(kind, actor, json!({"name": key.name, "role": key.role, "agents": key.agents}));
        self.round.batch.keys.push(key.clone());
        key
    }
}
