//! Administrative acts.

use ripieno_core::{Error, Name, TaskId};
use ripieno_machine::{
    ledger::{Budget, Scope},
    node::{Admin, Command, Reply},
    rows::KeyRow,
};

use super::{Engine, stopping};

impl Engine {
    pub(super) async fn administer<T: Send + 'static>(
        &self,
        (actor, bytes): (Name, usize),
        act: impl FnOnce(Reply<T>) -> Admin,
    ) -> Result<T, Error> {
        self.try_ask((TaskId::ADMIN, bytes), |reply| Command::Admin { actor, act: act(reply) }).await
    }

    /// For one of a series of acts, which waits for room in the queue.
    pub async fn perform<T: Send + 'static>(
        &self,
        actor: &Name,
        act: impl FnOnce(Reply<T>) -> Admin,
    ) -> Result<T, Error> {
        if self.stopping.is_cancelled() {
            return Err(stopping());
        }
        self.ask((TaskId::ADMIN, 0), |reply| Command::Admin { actor: actor.clone(), act: act(reply) }).await
    }

    /// `None` goes back to the config's budget.
    pub async fn set_budget(&self, scope: Scope, budget: Option<Budget>, actor: Name) -> Result<(), Error> {
        self.administer((actor, 0), |reply| Admin::SetBudget { scope, budget, reply }).await
    }

    /// With `replace`, a key of that name gets the new secret. Otherwise its name must be new.
    pub async fn create_key(&self, key: KeyRow, replace: bool, actor: Name) -> Result<KeyRow, Error> {
        self.administer((actor, 0), |reply| Admin::CreateKey { key: Box::new(key), replace, reply }).await
    }

    pub async fn revoke_key(&self, name: Name, actor: Name) -> Result<KeyRow, Error> {
        self.administer((actor, 0), |reply| Admin::RevokeKey(name, reply)).await
    }
}
