//! The versions of stored plans.

use ripieno_core::{Error, Name, Time};
use ripieno_machine::{
    node::Batch,
    plans::{PlanRow, PlanState, PlanVersions, Share},
};

use super::{
    Driver,
    driver::{Cell, Query, Row, unreadable},
};

pub(super) fn query(batch: &Batch) -> Query {
    let cells = |plan: &PlanRow| -> [Cell; 7] {
        let (state, share) = match plan.state {
            PlanState::Released => ("released", 0),
            PlanState::Trial(share) => ("trial", share.0),
            PlanState::RolledBack => ("rolled_back", 0),
        };
        let [description, text] = [&plan.description, &plan.text].map(|text| Cell::from(text.as_bytes().to_vec()));
        [(&plan.name).into(), plan.version.into(), plan.created.0.into(), description, text, state.into(), share.into()]
    };
    Query::many(
        "INSERT INTO plans {rows} ON CONFLICT (name, version) DO UPDATE SET state = excluded.state, share = excluded.share",
        batch.plans.values().map(cells),
    )
}

/// `text` is the column, or an empty string for a listing.
fn select(text: &str, rest: &str) -> String {
    format!("SELECT name, version, created, description, {text}, state, share FROM plans WHERE {rest}")
}

fn plan(row: &mut Row) -> Result<PlanRow, Error> {
    Ok(PlanRow {
        name: row.name()?,
        version: row.int()?,
        created: Time(row.int()?),
        description: row.text()?,
        text: row.text()?,
        state: match (row.text()?.as_str(), row.int()?) {
            ("released", _) => PlanState::Released,
            ("trial", share) => PlanState::Trial(Share(share)),
            ("rolled_back", _) => PlanState::RolledBack,
            (state, _) => return Err(unreadable(format!("a plan has the state {state:?}"))),
        },
    })
}

impl dyn Driver + '_ {
    /// By name. `names` is a query for the names of the plans.
    async fn versions_of(&self, names: &str, text: &str, cells: Vec<Cell>) -> Result<Vec<PlanVersions>, Error> {
        let sql = format!(
            "WITH k AS (SELECT name AS id, (SELECT MAX(version) FROM plans WHERE name = n.name) AS newest, \
             (SELECT version FROM plans WHERE name = n.name AND state = 'released' ORDER BY version DESC LIMIT 1) AS released \
             FROM ({names}) n) \
             SELECT name, version, created, description, {text}, state, share FROM k CROSS JOIN plans \
             WHERE name = k.id AND version IN (k.released, k.newest) ORDER BY name, version"
        );
        let (rows, mut plans): (Vec<_>, Vec<PlanVersions>) =
            (self.rows(Query::one(sql, cells), plan).await?, Vec::new());
        for row in rows {
            match plans.last_mut().filter(|last| last.current.name == row.name) {
                Some(last) => last.later = Some(row),
                None => plans.push(PlanVersions { current: row, later: None }),
            }
        }
        Ok(plans)
    }

    pub async fn plan_versions(&self, name: &Name) -> Result<Option<PlanVersions>, Error> {
        Ok(self.versions_of("SELECT name FROM plans WHERE name = $1 LIMIT 1", "body", vec![name.into()]).await?.pop())
    }

    pub async fn list_plans(&self, after: &str, limit: usize) -> Result<Vec<PlanVersions>, Error> {
        let names = "SELECT DISTINCT name FROM plans WHERE name > $1 ORDER BY name LIMIT $2";
        self.versions_of(names, "''", vec![after.into(), limit.into()]).await
    }

    /// Of all plans, or of one. They have no text.
    pub async fn plans_on_trial(&self, name: Option<&Name>, limit: usize) -> Result<Vec<PlanVersions>, Error> {
        let named = if name.is_some() { "AND name = $2" } else { "" };
        let names = format!("SELECT name FROM plans WHERE state = 'trial' {named} ORDER BY name LIMIT $1");
        self.versions_of(&names, "''", [limit.into()].into_iter().chain(name.map(Cell::from)).collect()).await
    }

    pub async fn plan(&self, name: &Name, version: i64) -> Result<Option<PlanRow>, Error> {
        let query = Query::one(select("body", "name = $1 AND version = $2"), [name.into(), version.into()]);
        self.rows(query, plan).await.map(|mut plans: Vec<_>| plans.pop())
    }

    /// Newest first, from those before a version.
    pub async fn list_plan_versions(&self, name: &Name, before: i64, limit: usize) -> Result<Vec<PlanRow>, Error> {
        let sql = select("''", "name = $1 AND version < $2 ORDER BY version DESC LIMIT $3");
        self.rows(Query::one(sql, [name.into(), before.into(), limit.into()]), plan).await
    }
}
