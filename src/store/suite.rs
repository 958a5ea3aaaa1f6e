//! What every database has to do alike. `make test-rust` starts the PostgreSQL that `TEST_POSTGRES_URL` names.
//!
//! Records are written here as JSON, in the form in which they are stored.

use std::{collections::HashMap, env, io::Write, time::Duration};

use futures_util::future::join_all;
use ripieno_core::{Digest, Json, NodeId, Salt, TaskId, Time};
use ripieno_machine::{
    ledger::{Account, Budget, Scope},
    log::{Head, Record},
    node::Batch,
    rows::*,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{driver::Query, *};

type Checked = Result<(), Error>;

const NODE: NodeId = NodeId(7);
const SALT: Salt = Salt([1; 16]);

macro_rules! run_on {
    ($kind:ident: $($check:ident),* $(,)?) => {
        $(#[tokio::test]
        async fn $check() -> super::Checked {
            let folder = tempfile::tempdir().unwrap();
            let Some(location) = super::$kind(folder.path()).await else { return Ok(()) };
            super::$check(&location).await
        })*
    };
}

macro_rules! run_on_both {
    ($($check:ident),* $(,)?) => {
        mod on_sqlite {
            run_on!(new_file: $($check),*, a_second_server_is_refused_until_the_first_has_gone);
        }
        mod on_postgres {
            run_on!(new_database: $($check),*, nodes_that_open_together_share_one_store, writers_take_turns,
                a_writer_notices_that_its_tables_were_replaced,
                a_read_that_hangs_and_is_given_up_holds_up_no_other);
        }
    };
}

run_on_both!(
    events_are_read_in_order_by_chain_and_by_position,
    tasks_are_replaced_filtered_and_paged,
    rows_are_put_replaced_and_deleted,
    plans_and_keys_are_listed_in_the_order_of_their_bytes,
    payloads_come_back_exactly_and_are_stored_once,
    only_what_was_committed_is_seen_and_kept,
    a_commit_that_fails_writes_nothing,
    a_node_that_was_declared_dead_learns_it_from_the_lock,
    a_newer_format_is_refused,
);

async fn new_file(folder: &std::path::Path) -> Option<Location> {
    Some(Location::Sqlite(folder.join("store.db")))
}

/// As on most servers, its collation is not that of bytes, if this PostgreSQL has ICU.
async fn new_database(_: &std::path::Path) -> Option<Location> {
    let Ok(url) = env::var("TEST_POSTGRES_URL") else {
        assert_ne!(env::var("CI").as_deref(), Ok("true"), "TEST_POSTGRES_URL is not set: run `make test-rust`");
        // Not `eprintln`, whose text a test that passes would hide.
        _ = writeln!(std::io::stderr(), "SKIPPED a test of PostgreSQL, which `make test-rust` runs");
        return None;
    };
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let name = format!("suite_{}", rand::random::<u64>());
    let create = format!("CREATE DATABASE {name} TEMPLATE template0");
    if client.batch_execute(&format!("{create} LOCALE_PROVIDER icu ICU_LOCALE 'en'")).await.is_err() {
        client.batch_execute(&create).await.unwrap();
    }
    Some(Location::Postgres { url: format!("{}/{name}", url.rsplit_once('/').unwrap().0), ca: None })
}

fn queries(batch: &Batch) -> Vec<Query> {
    Writes::of(batch, &Encoder::default()).queries
}

async fn write(store: &mut Store, fill: impl FnOnce(&mut Batch)) -> Checked {
    let mut batch = Batch::default();
    fill(&mut batch);
    store.writer.lock(NODE).await?;
    store.writer.commit(queries(&batch)).await
}

fn stored<T: DeserializeOwned>(record: Value) -> T {
    serde_json::from_value(record).unwrap()
}

fn id(text: &str) -> TaskId {
    TaskId::trusted(text)
}

fn event(position: i64, chain: &str) -> Record {
    let body = format!("{position}\0你好");
    Record {
        position,
        chain: id(chain),
        sequence: position as u64 + 1,
        kind: "type".into(),
        agent: "代理".into(),
        owner: "owner".into(),
        hash: Digest::of(&[body.as_bytes()]),
        body: body.into(),
    }
}

fn task(created: i64, owner: &str, plan: &str, is_open: bool) -> TaskRow {
    let (id, payload) = (id(&format!("t{created}")), SALT.payload(Json::null()));
    let summary = json!({
        "submission": {"plan": payload, "plan_name": plan, "plan_version": 0, "input": payload, "owner": owner},
        "created": 0,
        "end": (!is_open).then(|| json!([1, {"succeeded": payload}])),
        "balance": {},
        "needs": {"wake_at": is_open.then_some(5)},
        "closed": !is_open,
    });
    stored(json!({"id": id, "created": created, "head": Head::new(&id, SALT), "summary": summary}))
}

async fn events_are_read_in_order_by_chain_and_by_position(location: &Location) -> Checked {
    let mut store = Store::open(location).await?;
    // More cells than either database takes as parameters of one statement.
    let log: Vec<Record> =
        (1..=9000).map(|position| event(position, ["a", "乙", "c"][position as usize % 3])).collect();
    write(&mut store, |batch| batch.events = log.clone()).await?;

    let db = &*store.reader;
    let positions = |records: Vec<Record>| records.iter().map(|record| record.position).collect::<Vec<_>>();
    assert_eq!((db.position().await?, store.writer.lock(NODE).await?.position), (9000, 9000));
    assert_eq!(format!("{:?}", db.events(None, 7, 3).await?), format!("{:?}", &log[7..10]));
    assert_eq!(db.events(None, 0, 10_000).await?.len(), 9000);
    assert_eq!(positions(db.events(Some(&id("乙")), 4, 2).await?), [7, 10]);
    assert_eq!(positions(db.tails(&[(id("a"), 8994), (id("c"), 8996), (id("x"), 0)]).await?), [8997, 8999, 9000]);
    assert_eq!(
        last_positions(db.changes(8995).await?),
        HashMap::from([(id("乙"), 8998), (id("c"), 8999), (id("a"), 9000)])
    );
    assert!(db.changes(9000).await?.is_empty() && db.tails(&[]).await?.is_empty());
    Ok(())
}

fn last_positions(changes: Vec<ripieno_machine::node::Change>) -> HashMap<TaskId, i64> {
    changes.into_iter().map(|change| (change.id, change.position)).collect()
}

async fn tasks_are_replaced_filtered_and_paged(location: &Location) -> Checked {
    let mut store = Store::open(location).await?;
    let rows = [task(1, "ann", "p", true), task(2, "bo", "p", true), task(3, "ann", "q", true)];
    write(&mut store, |batch| batch.tasks.extend(rows.clone().map(|row| (row.id.clone(), row)))).await?;
    let (ended, admin) = (task(2, "bo", "p", false), Head::new(&TaskId::ADMIN, SALT));
    write(&mut store, |batch| {
        batch.tasks.insert(ended.id.clone(), ended.clone());
        batch.chains.insert(TaskId::ADMIN, admin.clone());
    })
    .await?;

    let db = &*store.reader;
    let list = async |filter, before, limit| {
        db.list_tasks(&filter, before, limit).await.unwrap().iter().map(|row| row.created).collect::<Vec<_>>()
    };
    let owned = || TaskFilter { owner: Some("ann".into()), ..Default::default() };
    assert_eq!(list(TaskFilter::default(), i64::MAX, 2).await, [3, 2]);
    assert_eq!(list(TaskFilter::default(), 2, 9).await, [1]);
    assert_eq!(list(owned(), i64::MAX, 9).await, [3, 1]);
    assert_eq!(list(TaskFilter { plan: Some("p".into()), ..owned() }, i64::MAX, 9).await, [1]);
    assert_eq!(list(TaskFilter { status: Some("succeeded"), ..Default::default() }, i64::MAX, 9).await, [2]);
    assert_eq!(db.active_tasks(0).await?.0, [rows[0].clone(), rows[2].clone()]);
    assert_eq!((db.task(&id("t2")).await?, db.task(&id("t4")).await?), (Some(ended.clone()), None));
    let heads = db.heads(&[id("t2"), id("t4"), TaskId::ADMIN]).await?;
    assert_eq!(heads, HashMap::from([(id("t2"), ended.head), (TaskId::ADMIN, admin)]));
    Ok(())
}

async fn rows_are_put_replaced_and_deleted(location: &Location) -> Checked {
    let mut store = Store::open(location).await?;
    let hold = |name: &str| -> HoldRow {
        let call = json!({
            "id": name, "attempt": null, "caller": "a", "model": "m", "provider": "p", "request": Digest::default(),
            "hold": {"tokens": i64::MAX, "nano_usd": 2, "calls": 1},
        });
        stored(json!({"call": call, "node": 7, "chain": "t", "owner": "o", "taken": 1, "started": 2, "scopes": []}))
    };
    let worker = |name: &str| -> WorkerRow {
        let (lease_owner, agent) = (json!({"node": 7, "key": "k", "worker": name}), AgentRow::default());
        stored(json!({"holder": lease_owner, "name": "a\0b", "connected": 1, "agents": [agent]}))
    };
    let scopes = [Scope::Agent("a".into()), Scope::Key("k".into()), Scope::Provider("p".into())];
    let mut account = Account::default();
    account.budget = Some(Budget::default());
    write(&mut store, |batch| {
        batch.holds.extend(["x", "y"].map(|name| (hold(name).call.id, Some(hold(name)))));
        batch.workers.extend(["x", "y"].map(|name| (worker(name).lease_owner, Some(worker(name)))));
        batch.nodes.extend([(NodeId(1), Some(0)), (NodeId(2), Some(0))]);
        batch.accounts.extend(scopes.clone().map(|scope| (scope, Account::default())));
    })
    .await?;
    write(&mut store, |batch| {
        batch.holds.extend(["x", "never held"].map(|name| (hold(name).call.id, None)));
        batch.workers.insert(worker("x").lease_owner, None);
        batch.nodes.extend([(NodeId(1), None), (NodeId(2), Some(5))]);
        batch.accounts.insert(scopes[0].clone(), account.clone());
    })
    .await?;

    let db = &*store.reader;
    assert_eq!(db.holds().await?, [hold("y")]);
    assert_eq!(db.workers().await?, [worker("y")]);
    assert_eq!(db.nodes().await?, [(NodeId(2), 5)].into());
    let unknown = Scope::Agent("unknown".into());
    let accounts = db.accounts(&[unknown.clone(), scopes[0].clone()]).await?;
    assert_eq!(accounts, [(unknown, Account::default()), (scopes[0].clone(), account)]);
    assert_eq!(db.list_scopes("", 9).await?, scopes[..2]);
    assert_eq!(db.list_scopes("agent:a", 9).await?, scopes[1..2]);
    Ok(())
}

async fn plans_and_keys_are_listed_in_the_order_of_their_bytes(location: &Location) -> Checked {
    use ripieno_machine::plans::{PlanRow, PlanState, PlanVersions, Share};
    let mut store = Store::open(location).await?;
    let plan = |name: &str, version| PlanRow {
        name: name.into(),
        version,
        created: Time(version),
        description: "说\0明".into(),
        text: format!("{name}\0{version}"),
        state: if version == 3 { PlanState::Trial(Share(5)) } else { PlanState::Released },
    };
    let hash = |secret: &str| Digest::of(&[secret.as_bytes()]);
    let key = |name: &str, secret: &str| -> KeyRow {
        stored(json!({"name": name, "hash": hash(secret), "role": "client", "agents": [], "created": 1}))
    };
    write(&mut store, |batch| {
        let plans = [plan("a", 1), plan("a", 2), plan("a", 3), plan("Z", 1), plan("文", 1)];
        batch.plans.extend(plans.map(|plan| ((plan.name.clone(), plan.version), plan)));
        batch.keys.extend([key("a", "old"), key("Z", "z"), key("文", "文")].map(|key| (key.name.clone(), key)));
    })
    .await?;
    write(&mut store, |batch| _ = batch.keys.insert("a".into(), key("a", "new"))).await?;

    let (db, name) = (&*store.reader, Name::from("a"));
    let listed = |name, version| PlanRow { text: String::new(), ..plan(name, version) };
    let alone = |name| PlanVersions { current: listed(name, 1), later: None };
    let on_trial = PlanVersions { current: listed("a", 2), later: Some(listed("a", 3)) };
    assert_eq!(db.plan_versions(&name).await?, Some(PlanVersions { current: plan("a", 2), later: Some(plan("a", 3)) }));
    assert_eq!((db.plan(&name, 1).await?, db.plan(&name, 4).await?), (Some(plan("a", 1)), None));
    assert_eq!(db.list_plans("", 2).await?, [alone("Z"), on_trial.clone()]);
    assert_eq!(db.list_plans("a", 2).await?, [alone("文")]);
    assert_eq!(db.plans_on_trial(None, 2).await?, [on_trial]);
    assert_eq!(db.list_plan_versions(&name, 3, 1).await?, [listed("a", 2)]);
    assert_eq!(db.list_keys("", 2).await?, [key("Z", "z"), key("a", "new")]);
    assert_eq!(db.list_keys("a", 2).await?, [key("文", "文")]);
    assert_eq!(db.keys(&[name.clone(), "b".into()]).await?, HashMap::from([(name, key("a", "new"))]));
    assert_eq!((db.key_by_hash(hash("old")).await?, db.key_by_hash(hash("new")).await?), (None, Some(key("a", "new"))));
    Ok(())
}

async fn payloads_come_back_exactly_and_are_stored_once(location: &Location) -> Checked {
    let mut store = Store::open(location).await?;
    let large = format!("\"{}\"", "长".repeat(1 << 20));
    let passages = Json::of(&Vec::from_iter((0..100).map(|number| format!("{number:04}").repeat(260))));
    let texts = [r#"{"z": 9007199254740993,  "a":"你好\u0000"}"#.to_owned(), large, passages.text().into()];
    let payloads = texts.map(Json::trusted).map(|json| ((id("t"), SALT.digest(&json)), json));
    for _ in 0..2 {
        write(&mut store, |batch| batch.payloads.extend(payloads.clone())).await?;
    }

    let db = &*store.reader;
    for (key, json) in &payloads {
        assert!(db.payload(&key.0, key.1).await?.unwrap().text() == json.text());
        for bytes in [5, 4096, 50_000] {
            let start = &json.text().as_bytes()[..bytes.min(json.size())];
            assert!(db.payload_starts(&[key.clone()].into(), bytes).await?[key] == start);
        }
        assert!(db.payload(&id("another"), key.1).await?.is_none());
    }
    assert_eq!(db.query_one(Query::one("SELECT count(*) FROM payloads", [])).await?.int()?, 3);
    Ok(())
}

async fn only_what_was_committed_is_seen_and_kept(location: &Location) -> Checked {
    let mut store = Store::open(location).await?;
    write(&mut store, |batch| batch.events.push(event(1, "t"))).await?;
    store.writer.lock(NODE).await?;
    for query in queries(&Batch { events: vec![event(2, "t")], ..Default::default() }) {
        store.writer.query(query).await?;
    }
    assert_eq!(((&*store.writer as &dyn Driver).position().await?, store.reader.position().await?), (2, 1));

    store.writer.abandon().await;
    write(&mut store, |batch| batch.events.push(event(2, "another"))).await?;
    let before = store.identity.clone();
    drop(store);

    let Store { reader, identity, .. } = Store::open(location).await?;
    assert_eq!((identity.name, identity.secret), (before.name, before.secret));
    assert_eq!(last_positions(reader.changes(0).await?), HashMap::from([(id("t"), 1), (id("another"), 2)]));
    Ok(())
}

async fn a_commit_that_fails_writes_nothing(location: &Location) -> Checked {
    let mut store = Store::open(location).await?;
    let failed = write(&mut store, |batch| {
        batch.events.push(event(1, "t"));
        // Two tasks with one id.
        batch.tasks.insert(id("t1"), task(1, "o", "p", true));
        batch.tasks.insert(id("t2"), TaskRow { id: id("t1"), ..task(2, "o", "p", true) });
        batch.nodes.insert(NODE, Some(0));
    });
    assert_eq!(failed.await.unwrap_err().code, Code::Unavailable);
    store.writer.abandon().await;

    let db = store.reader.clone();
    assert_eq!((db.position().await?, db.events(None, 0, 9).await?.len(), db.nodes().await?.len()), (0, 0, 0));
    write(&mut store, |batch| batch.events.push(event(1, "t"))).await
}

async fn a_node_that_was_declared_dead_learns_it_from_the_lock(location: &Location) -> Checked {
    let mut store = Store::open(location).await?;
    for (beat, alive) in [(Some(0), true), (Some(-1), false), (None, false)] {
        write(&mut store, |batch| batch.nodes.extend([(NODE, beat), (NodeId(8), Some(1))])).await?;
        assert_eq!(store.writer.lock(NODE).await?.alive, alive, "with the beat {beat:?}");
        store.writer.abandon().await;
    }
    Ok(())
}

async fn a_newer_format_is_refused(location: &Location) -> Checked {
    let newer = MIGRATIONS.len() + 1;
    let sql = match location {
        Location::Sqlite(_) => format!("PRAGMA user_version = {newer}"),
        Location::Postgres { .. } => format!("INSERT INTO format VALUES ({newer})"),
    };
    Store::open(location).await?.writer.query(Query::one(sql, [])).await?;

    let error = Store::open(location).await.err().unwrap();
    assert_eq!(error.code, Code::FailedPrecondition);
    assert!(error.message.contains(&format!("format {newer}")), "{error}");
    Ok(())
}

async fn a_second_server_is_refused_until_the_first_has_gone(location: &Location) -> Checked {
    let first = Store::open(location).await?;
    assert_eq!(Store::open(location).await.err().unwrap().code, Code::FailedPrecondition);
    drop(first);
    Store::open(location).await.map(drop)
}

async fn nodes_that_open_together_share_one_store(location: &Location) -> Checked {
    let stores: Vec<Store> = join_all((0..8).map(|_| Store::open(location))).await.into_iter().flatten().collect();

    assert_eq!(stores.len(), 8);
    assert!(stores.iter().all(|store| store.identity.secret == stores[0].identity.secret));
    for (table, rows) in [("head", 1), ("format", MIGRATIONS.len() as i64)] {
        let count = Query::one(format!("SELECT count(*) FROM {table}"), []);
        assert_eq!(stores[0].reader.query_one(count).await?.int()?, rows);
    }
    Ok(())
}

async fn a_read_that_hangs_and_is_given_up_holds_up_no_other(location: &Location) -> Checked {
    let db = Store::open(location).await?.reader;
    let hanging = db.query(Query::one("SELECT pg_sleep(60)::text", []));
    assert!(timeout(Duration::from_secs(2), hanging).await.is_err());

    assert_eq!(db.position().await?, 0);
    Ok(())
}

async fn a_writer_notices_that_its_tables_were_replaced(location: &Location) -> Checked {
    let mut store = Store::open(location).await?;
    write(&mut store, |batch| batch.events.push(event(1, "t"))).await?;
    for sql in
        ["CREATE TABLE restored AS SELECT * FROM head", "TRUNCATE head", "INSERT INTO head SELECT * FROM restored"]
    {
        store.reader.query(Query::one(sql, [])).await?;
    }
    assert!(store.writer.lock(NODE).await.is_err_and(|error| error.message.contains("restore")));
    store.writer.abandon().await;
    write(&mut store, |batch| batch.events.push(event(2, "t"))).await
}

async fn writers_take_turns(location: &Location) -> Checked {
    let append = async |chain| -> Checked {
        let mut writer = Store::open(location).await?.writer;
        for _ in 0..20 {
            let events = vec![event(writer.lock(NODE).await?.position + 1, chain)];
            // Room for another writer to get in, if it could.
            tokio::time::sleep(Duration::from_millis(1)).await;
            writer.commit(queries(&Batch { events, ..Default::default() })).await?;
        }
        Ok(())
    };
    join_all(["a", "b", "c"].map(append)).await.into_iter().collect::<Checked>()?;

    assert_eq!(Store::open(location).await?.reader.position().await?, 60);
    Ok(())
}
