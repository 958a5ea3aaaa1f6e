"""The agents and plans that these tests share."""

import json
import uuid

from harness.api import pb
from harness.compressed import decompressed
from harness.crew import Crew

from ripieno import Fatal

WITH_KEYS = {"RIPIENO_ADMIN_KEY": "admin-key-7d2e4c1a9b3f8650c2e1a7d4"}

crew = Crew()
# The messages that the clerk was given, by task.
seen = {}


@crew.agent
async def clerk(ctx, input):
    """Replies to the last message. One that starts with "hold" waits for the gate of that name."""
    seen[ctx.task_id] = input["messages"]
    said = input["messages"][-1]["content"]
    if said.startswith("hold"):
        await crew.gate(said)
    if said.startswith("fail"):
        raise Fatal("a detail for the operator")
    return f"re: {said}"


@crew.agent
async def historian(ctx, input):
    said = [message["content"] for message in input["messages"]]
    if "no summary" in said and input["summary"] is None and len(said) < 4:
        raise Fatal("not now")
    return "|".join([*filter(None, [input["summary"]]), *said])


@crew.agent
async def noter(ctx, input):
    await ctx.memory.put(ctx.task_id, input, layer="knowledge")


def plan(name="talk", **conversation):
    step = {"agent": "clerk", "input": {"messages": "${{ conversation.messages }}"}}
    settings = {"conversation": conversation} if conversation else {}
    return {"name": name, **settings, "steps": {"reply": step}, "output": "${{ steps.reply.output }}"}


def fresh(prefix="c"):
    return f"{prefix}{uuid.uuid4().hex}"


def contents(task_id):
    return [message["content"] for message in seen[task_id]]


def store_plan(server, plan):
    server.api.PutPlan(plan=json.dumps(plan))


def client_key(server):
    name = fresh("k")
    return name, server.api.CreateKey(name=name, role=pb.ROLE_CLIENT).secret


def everything_stored(store):
    """The bytes of SQLite's files, or of every row in PostgreSQL, and the text of what is compressed."""
    texts = decompressed(store)
    if store.kind == "sqlite":
        return texts + b"".join(path.read_bytes() for path in store.path.parent.glob(f"{store.path.name}*"))
    tables = store.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    cells = (cell for (table,) in tables for row in store.sql(f"SELECT * FROM {table}") for cell in row)
    return texts + b"\n".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)
