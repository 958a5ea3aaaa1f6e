//! Administrative acts, each of which is logged in a chain of their own.

use ripieno_core::{Code, Error, Layer, Name, TaskId};
use serde_json::json;
use smol_str::format_smolstr;

use super::{
    Action, Admin, Blocked, Checkpointed, Written, calls::Holds, memory::standing, removal, tables::Tables,
    task_cache::TaskCache, transaction::Transaction,
};
use crate::{
    ledger::Scope,
    rows::{KeyRow, SpaceWriter},
    task::{Change, Event, EventData, MemoryEntry},
};

/// All that an act may read and write, apart from tasks.
pub struct AdminContext<'a> {
    pub actor: &'a Name,
    pub tables: &'a mut Tables,
    pub transaction: &'a mut Transaction,
}

pub(super) fn perform(
    act: &Admin,
    actor: &Name,
    tables: &mut Tables,
    tasks: &mut TaskCache,
    holds: &Holds,
    transaction: &mut Transaction,
) -> Result<(), Blocked> {
    tables.chains.require([&TaskId::ADMIN])?;
    let mut context = AdminContext { actor, tables, transaction };
    match act {
        Admin::PutPlan(put, reply) => {
            let result = context.put_plan(put)?;
            transaction.reply(*reply, result);
        }
        Admin::EndTrial(end, reply) => {
            let result = context.end_trial(end)?;
            transaction.reply(*reply, result);
        }
        Admin::SetBudget { scope, budget, reply } => {
            let account = context.tables.accounts.get(scope)?;
            account.budget = *budget;
            context.transaction.batch.accounts.insert(scope.clone(), account.clone());
            // A user's name is content, and this chain is never erased.
            let is_named = matches!(scope, Scope::User(_)) && *scope != Scope::EVERY_USER;
            let scope = if is_named { "user".into() } else { scope.to_string() };
            context.note("budget.set", json!({"scope": scope, "budget": budget}))?;
            transaction.signal(Action::FundsReleased);
            transaction.reply(*reply, Ok(()));
        }
        Admin::CreateKey { key, replace, reply } => {
            let result = context.create_key(key, *replace)?;
            transaction.reply(*reply, result);
        }
        Admin::RevokeKey(name, reply) => {
            let result = match context.tables.keys.get(name)?.clone() {
                None => Err(Code::NotFound.error(format!("there is no key named {name:?}"))),
                Some(key) if key.revoked.is_some() => Ok(key),
                Some(key) => {
                    Ok(context.put_key("key.revoked", KeyRow { revoked: Some(context.transaction.now.wall), ..key })?)
                }
            };
            transaction.reply(*reply, result);
        }
        Admin::PauseTriggers { plan, paused, reply } => {
            let result = context.pause_triggers(plan, *paused)?;
            transaction.reply(*reply, result);
        }
        Admin::PutKnowledge { space, change, reply } => {
            let result = context.put_knowledge(space, change)?;
            transaction.reply(*reply, result);
        }
        Admin::EraseKnowledge(versions, reply) => {
            context.note("memory.erased", json!({"versions": versions.len()}))?;
            tables.expire();
            transaction.batch.knowledge.erased.extend(versions.iter().cloned());
            transaction.reply(*reply, Ok(()));
        }
        Admin::ExpireKnowledge(versions, reply) => {
            context.note("memory.expired", json!({"versions": versions.len()}))?;
            tables.expire();
            transaction.batch.knowledge.expired.extend(versions.iter().cloned());
            transaction.reply(*reply, Ok(()));
        }
        Admin::Forget(forgetting, reply) => {
            let is_done = context.forget(forgetting)?;
            transaction.reply(*reply, Ok(is_done));
        }
        Admin::Introduce(introduction, reply) => {
            let handles = context.introduce(introduction)?;
            transaction.reply(*reply, Ok(handles));
        }
        Admin::Checkpoint(reply) => {
            let position = context.transaction.position + 1;
            context.note("audit.checkpoint", json!({"position": position}))?;
            transaction.batch.removals.checkpoints.push(position);
            transaction.reply(*reply, Ok(Checkpointed { position, time: transaction.now.wall }));
        }
        Admin::Prune(tombstones, reply) => {
            let pruned = removal::prune(&mut context, tombstones, tasks, holds)?;
            transaction.reply(*reply, Ok(pruned));
        }
    }
    Ok(())
}

impl AdminContext<'_> {
    pub(super) fn note(&mut self, kind: &'static str, detail: serde_json::Value) -> Result<(), Blocked> {
        let admin = self.tables.chain(&TaskId::ADMIN, self.transaction)?;
        self.transaction.note(admin, kind, self.actor, detail);
        Ok(())
    }

    fn create_key(&mut self, key: &KeyRow, replace: bool) -> Result<Result<KeyRow, Error>, Blocked> {
        Ok(match self.tables.keys.get(&key.name)?.clone() {
            Some(_) if !replace => Err(Code::AlreadyExists
                .error(format!("there is already a key named {:?}; a name is never used twice", key.name))),
            // Starting again with the same secret does not undo its revocation.
            Some(existing) if existing.hash == key.hash => Ok(existing),
            Some(existing) if existing.replaced.contains(&key.hash) => Err(Code::FailedPrecondition
                .error("RIPIENO_ADMIN_KEY is a secret that has since been replaced; give this node the current one")),
            existing => {
                let replaced =
                    existing.into_iter().flat_map(|old| old.replaced.into_iter().chain([old.hash])).collect();
                Ok(self
                    .put_key("key.created", KeyRow { created: self.transaction.now.wall, replaced, ..key.clone() })?)
            }
        })
    }

    fn put_key(&mut self, kind: &'static str, key: KeyRow) -> Result<KeyRow, Blocked> {
        self.note(kind, json!({"name": key.name, "role": key.role, "agents": key.agents}))?;
        self.tables.keys.set(key.name.clone(), Some(key.clone()));
        self.transaction.batch.keys.insert(key.name.clone(), key.clone());
        Ok(key)
    }

    /// This chain is never erased, so its event holds neither the value nor a way to guess it.
    fn put_knowledge(&mut self, space: &Name, change: &Change) -> Result<Result<Written, Error>, Blocked> {
        let key = (space.clone(), change.key.clone());
        self.tables.require_knowledge([&key], None)?;
        let newest = self.tables.newest(&key).map(|row| &row.memo);
        if let Some(version) = change.is_met_by(newest) {
            return Ok(Ok(Written::unchanged(version)));
        }
        let version = match change.follow(standing(newest)) {
            Ok(version) => version,
            Err(conflict) => return Ok(Err(conflict)),
        };
        let entry = MemoryEntry {
            layer: Layer::Knowledge,
            space: key.0,
            key: key.1,
            version,
            value: change.value.clone().map(|value| self.transaction.new_salt().payload(value)),
            writer: format_smolstr!("@key:{}", self.actor),
            attempt: None,
            request: Name::default(),
            inherited: 0,
            expires: change.expire.map(|after| self.transaction.now.wall + after),
            access: None,
            findings: None,
        };
        let logged = MemoryEntry { value: entry.value.clone().map(|value| value.withhold()), ..entry.clone() };
        let (admin, draft) = (self.tables.chain(&TaskId::ADMIN, self.transaction)?, EventData::Wrote(Box::new(logged)));
        self.transaction.append(
            &TaskId::ADMIN,
            admin,
            &Name::default(),
            self.actor,
            Event::draft("memory.written", draft),
        );
        self.tables.write(&TaskId::ADMIN, entry, &Name::default(), SpaceWriter::Admin, self.transaction);
        Ok(Ok(Written::new(version)))
    }
}
