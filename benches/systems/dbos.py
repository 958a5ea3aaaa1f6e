"""DBOS in the client's process. A step is a function that it records.

It takes steps in a row on both of its stores, and runs the agent loop on PostgreSQL, which is faster there.
"""

import asyncio
import importlib.metadata
import os
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg
from dbos import DBOS

from benches import agent_loop, workloads
from benches.agent_loop import assistant, digest, user
from benches.programs import streaming_provider
from benches.systems import _model
from benches.workloads import PAYLOAD, Sizes

_reply = DBOS.step()(_model.streamed_reply)
_tool = DBOS.step()(agent_loop.tool)


@DBOS.workflow()
async def _agent(url: str, question: str, turns: int) -> str:
    messages = [user(question)]
    for _ in range(turns):
        reply = await _reply(url, messages)
        messages += [assistant(reply), user(await _tool(reply))]
    return digest(messages)


@DBOS.step()
def _same(payload: str) -> str:
    return payload


# Not async, as each step would then go to a thread and back.
@DBOS.workflow()
def _steps(count: int) -> str:
    payload = PAYLOAD
    for _ in range(count):
        payload = _same(payload)
    return payload


def version() -> str:
    return importlib.metadata.version("dbos")


def _sqlite(path: Path) -> str:
    # DBOS would keep SQLite's rollback journal, which is slower. Each commit is still synced.
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
    return f"sqlite:///{path}"


def _postgres_bytes(db: str) -> int:
    """Its tables and indexes, without the write-ahead log."""
    with psycopg.connect(db) as connection:
        return int(connection.execute("SELECT pg_database_size(current_database())").fetchall()[0][0])


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    workload, store = variant.split("/")
    db = os.environ["BENCH_POSTGRES_URL"] if store == "postgres" else _sqlite(folder / "dbos.db")
    DBOS(config={"name": "bench", "system_database_url": db, "log_level": "WARNING"})
    DBOS.launch()
    try:
        if workload == "steps":
            return await workloads.handler_steps(partial(asyncio.to_thread, _steps), sizes)
        with streaming_provider() as url:
            async with _model.session():
                return await agent_loop.measure(partial(_agent, url), sizes, partial(_postgres_bytes, db))
    finally:
        DBOS.destroy()
