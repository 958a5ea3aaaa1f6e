"""What several of these tests need."""

import json

from harness.api import pb

CONTENT_TABLES = ("payloads", "chunks", "snapshots")


def let_pass(server, duration):
    """Returns once the server's own timers show that `duration` has passed."""
    task = server.run({"timeout": duration, "steps": {"never": {"agent": "absent"}}})
    assert task.error.code == "timeout"


def chat(server, text="hello", **options):
    messages = json.dumps([{"role": "user", "content": text}])
    return server.api.Chat(conversation={"model": "small", "messages_json": messages}, **options)


def budget(server, scope):
    """An empty `Budget` for a scope that is not listed."""
    return next((each for each in server.api.ListBudgets().budgets if each.scope == scope), pb.Budget())


def restart(server):
    server.kill()
    server.start()


def stored_bytes(store):
    if store.kind == "postgres":
        return store.sql("SELECT pg_database_size(current_database())")[0][0]
    return store.sql("PRAGMA page_count")[0][0] * store.sql("PRAGMA page_size")[0][0]


def content_rows(store):
    """How many rows each table of content has, apart from the record of erasing and pruning itself."""
    where = {"payloads": "WHERE chain <> '@admin'"}
    return {
        table: store.sql(f"SELECT count(*) FROM {table} {where.get(table, '')}")[0][0]
        for table in CONTENT_TABLES
    }


def remove(server, task_id, how):
    if how == "erase":
        server.api.EraseTask(task_id=task_id)
    else:
        assert server.api.PruneTasks(older_than={"nanos": 1_000_000}).tasks == 1
