"""Cases in which a conversation is long, or many go on at once."""

import asyncio
import sqlite3
import statistics
import time
from contextlib import closing

from benches.loads.case import Bench, Case, expect, single
from benches.loads.queues import SLOW_CALL_SECONDS
from ripieno import AsyncClient, Task
from scripts.prose import prose

_PLAN = {"name": "chat", **single({"agent": "helper", "input": {"messages": "${{ conversation.messages }}"}})}
_MESSAGE_BYTES = 500
_HISTORY = 40
_TURNS_EACH = 2

_TURN_TIME, _TURN_DISK = "a late turn's time ÷ an early one's", "a late turn's disk ÷ an early one's"
_ROUNDS = "time ÷ one conversation's calls"


def _stored_bytes(db: str) -> int:
    """The pages in use, which unlike the file's size count the write-ahead log once."""
    with closing(sqlite3.connect(db)) as connection:
        query = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        return int(connection.execute(query).fetchone()[0])


def _asked(task: Task) -> list[str]:
    """The user's messages that the turn's model was given."""
    (call,) = task.calls()
    assert call.request
    return [each["content"] for each in task.load(call.request)["messages"] if each["role"] == "user"]


def long_conversation(bench: Bench, size: int) -> None:
    """Of 1,000 turns, it compares the 50 that end with turn 1,000 with the 50 that end with turn 100."""
    bench.client.put_plan(_PLAN)
    messages = [prose(_MESSAGE_BYTES, number) for number in range(size)]
    width, early = max(1, size // 20), max(1, size // 10)
    seconds, stored = [], {0: _stored_bytes(bench.db)}
    with bench.measured():
        for number, message in enumerate(messages, 1):
            began = time.perf_counter()
            bench.client.run("chat", message, conversation="long", user="ann", task_id=f"turn-{number:07}")
            seconds.append(time.perf_counter() - began)
            if number in (early - width, early, size - width, size):
                stored[number] = _stored_bytes(bench.db)
    expect(_asked(bench.client.task(f"turn-{size:07}")), messages[-_HISTORY // 2 :])
    bench.verify()

    times = [statistics.median(seconds[end - width : end]) for end in (early, size)]
    disks = [(stored[end] - stored[end - width]) / width for end in (early, size)]
    bench.figures[_TURN_TIME] = times[1] / times[0]
    bench.figures[_TURN_DISK] = disks[1] / max(disks[0], 1)
    bench.note = "; ".join(
        f"turn {end:,} took {1000 * taken:.1f} ms and {disk / 1000:.1f} KB"
        for end, taken, disk in zip((early, size), times, disks, strict=True)
    )


async def _converse(client: AsyncClient, name: str, messages: list[str]) -> str:
    """Sends every message at once, follows each reply as text, and returns the last turn's id."""
    turns = [await client.submit("chat", message, conversation=name, user=name) for message in messages]
    for turn in turns:
        events = [event async for event in turn.text()]
        expect(events[-1].type, "done")
    return turns[-1].id


def live_conversations(bench: Bench, size: int) -> None:
    """Every model call is slow, so the whole takes one conversation's time only if all run at once."""
    bench.client.put_plan(_PLAN)
    said = {f"c{each}": [f"<slowly> {each} {turn}" for turn in range(_TURNS_EACH)] for each in range(size)}

    async def converse() -> list[str]:
        async with AsyncClient(bench.server.url, key="") as client:
            return await asyncio.gather(*(_converse(client, *each) for each in said.items()))

    began = time.perf_counter()
    with bench.measured():
        last_turns = asyncio.run(converse())
    bench.figures[_ROUNDS] = (time.perf_counter() - began) / (_TURNS_EACH * SLOW_CALL_SECONDS / bench.shrink)
    expect([_asked(bench.client.task(task_id)) for task_id in last_turns], list(said.values()))


CASES = [
    Case("long-conversation", long_conversation, 1000, "turns", {_TURN_TIME: 2, _TURN_DISK: 2}),
    Case("live-conversations", live_conversations, 1000, "conversations", {_ROUNDS: 1.25}),
]
