//! Conversations and users. Their names are content, so events and accounts know each by a random handle, and one row
//! joins the two. Once that row is deleted, nothing leads from the name to the log.

use ripieno_core::{Code, Error, Moment, Name, TaskId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Blocked, Node, admin::AdminContext, transaction::Transaction};
use crate::{
    ledger::{Account, Hold, Obstacle, Policy, Scope},
    rows::{Expiry, QueueRow, SubjectKey, SubjectKind, SubjectRow},
};

/// What is to be deleted once the tasks of a conversation or a user are erased.
pub struct Forgetting {
    /// As it was before they were listed. If it has had a task since, nothing is deleted.
    pub subject: Option<SubjectRow>,
    /// A budget that was set for a user by name.
    pub budget: Option<Name>,
}

/// The names in a new token, which may have had no task yet.
pub struct Introduction {
    pub conversation: Name,
    pub user: Option<Name>,
    /// The token's plan and lifetime.
    pub expiry: Expiry,
}

/// What a token's names stood for when it was made. A name that is forgotten and used again gets another handle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handles {
    pub conversation: Name,
    pub user: Option<Name>,
}

impl Handles {
    pub fn forgotten() -> Error {
        Code::Unauthenticated.error("the token's conversation or user has been erased; ask for a new token")
    }

    pub(super) fn are_of(&self, [conversation, user]: &[Option<SubjectRow>; 2]) -> bool {
        conversation.as_ref().is_some_and(|row| row.handle == self.conversation)
            && user.as_ref().map(|row| &row.handle) == self.user.as_ref()
    }
}

fn new_subject(key: SubjectKey, transaction: &mut Transaction) -> SubjectRow {
    let (handle, now) = (hex::encode(&transaction.new_salt().0[..11]).into(), transaction.now.wall);
    let (tasks, plan, position, expiry, trials) = Default::default();
    SubjectRow { key, handle, tasks, plan, created: now, updated: now, position, expiry, trials }
}

/// The budget of the user that a model call is made for.
pub(super) struct UserBudget {
    pub scope: (Scope, Policy),
    /// As the user is named in a refusal.
    named: Scope,
    account: Account,
}

impl UserBudget {
    pub fn obstacle(&self, hold: &Hold, now: Moment) -> Option<Obstacle> {
        match self.account.obstacle(&self.named, &self.scope.1, hold, now)? {
            // Two keys' users of one name do not wait in one line.
            Obstacle::Wait { until, .. } => Some(Obstacle::Wait { line: self.scope.0.to_string(), until }),
            refusal => Some(refusal),
        }
    }
}

impl Node {
    /// One that is new has no tasks, and is not stored until `put_subject`.
    pub(super) fn subject(&mut self, kind: SubjectKind, owner: &Name, name: &Name) -> Result<SubjectRow, Blocked> {
        let key = SubjectKey { kind, name: name.clone(), owner: owner.clone() };
        if let Some(row) = self.tables.subjects.get(&key)? {
            return Ok(row.clone());
        }
        Ok(new_subject(key, &mut self.transaction))
    }

    /// After the events of its latest message.
    pub(super) fn put_subject(&mut self, row: SubjectRow) {
        let row = SubjectRow { updated: self.transaction.now.wall, position: self.transaction.position, ..row };
        self.tables.subjects.set(row.key.clone(), Some(row.clone()));
        self.transaction.batch.queues.subjects.insert(row.key.clone(), Some(row));
    }

    /// `None` unless the chain is a task that has a user.
    pub(super) fn user_budget(&mut self, chain: &TaskId) -> Result<Option<UserBudget>, Blocked> {
        let Some(task) = self.tasks.get(chain).map(|loaded| &loaded.task) else { return Ok(None) };
        let Some(handle) = task.submission.user.clone() else { return Ok(None) };
        let (named, own) = (Scope::User(task.names().user.unwrap_or_default()), Scope::UserHandle(handle));
        let accounts = &mut self.tables.accounts;
        accounts.require([&named, &Scope::EVERY_USER, &own])?;
        let budget = accounts.get(&named)?.budget.or(accounts.get(&Scope::EVERY_USER)?.budget);
        let policy = Policy { budget, ..Policy::default() };
        Ok(Some(UserBudget { account: accounts.get(&own)?.clone(), scope: (own, policy), named }))
    }
}

impl AdminContext<'_> {
    /// Stores the names that are new, so that there is something to forget before their first task.
    pub(super) fn introduce(&mut self, introduction: &Introduction) -> Result<Handles, Blocked> {
        let Introduction { conversation, user, expiry } = introduction;
        let owner = self.actor;
        let key = |kind, name: &Name| SubjectKey { kind, name: name.clone(), owner: owner.clone() };
        let mut keys = vec![key(SubjectKind::Conversation, conversation)];
        keys.extend(user.iter().map(|user| key(SubjectKind::User, user)));
        self.tables.subjects.require(&keys)?;
        let mut rows = Vec::new();
        for key in keys {
            let stored = self.tables.subjects.get(&key)?.clone();
            rows.push(stored.unwrap_or_else(|| new_subject(key, self.transaction)));
        }
        let handles = Handles { conversation: rows[0].handle.clone(), user: rows.get(1).map(|row| row.handle.clone()) };
        let now = self.transaction.now.wall;
        rows.retain(|row| row.tasks == 0 && row.expires().is_none_or(|time| time < now + expiry.after));
        if !rows.is_empty() {
            self.note("conversation.opened", json!({"plan": expiry.plan}))?;
        }
        for row in rows {
            let (plan, position) = (expiry.plan.clone(), self.transaction.position);
            let row = SubjectRow { plan, position, updated: now, expiry: Some(expiry.clone()), ..row };
            self.tables.subjects.set(row.key.clone(), Some(row.clone()));
            self.transaction.batch.queues.subjects.insert(row.key.clone(), Some(row));
        }
        Ok(handles)
    }

    /// False if it has had a task since.
    pub(super) fn forget(&mut self, Forgetting { subject, budget }: &Forgetting) -> Result<bool, Blocked> {
        let mut accounts = Vec::from_iter(budget.clone().map(Scope::User));
        let current = subject.as_ref().map(|seen| self.tables.subjects.get(&seen.key)).transpose()?;
        if let Some(row) = current.and_then(|row| row.clone()) {
            if subject.as_ref() != Some(&row) {
                return Ok(false);
            }
            let changes = &mut self.transaction.batch.queues;
            match row.key.kind {
                SubjectKind::User => accounts.push(Scope::UserHandle(row.handle)),
                SubjectKind::Conversation => {
                    self.tables.queues.set(row.handle.clone(), QueueRow::default());
                    changes.rows.insert(row.handle, None);
                }
            }
            self.tables.subjects.set(row.key.clone(), None);
            changes.subjects.insert(row.key, None);
        }
        for scope in accounts {
            self.tables.accounts.set(scope.clone(), Account::default());
            self.transaction.batch.accounts.remove(&scope);
            self.transaction.batch.queues.dropped_accounts.push(scope);
        }
        let kind = subject.as_ref().map_or(SubjectKind::User, |row| row.key.kind);
        let owner = subject.as_ref().map(|row| &row.key.owner);
        self.note("audit.forgotten", json!({"kind": kind, "owner": owner})).map(|()| true)
    }
}
