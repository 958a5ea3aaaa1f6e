"""LangGraph in one process, with its SQLite checkpointer and `durability="sync"`. A step is a node.

async: `AsyncSqliteSaver` and `ainvoke`. threads: `SqliteSaver` and `invoke`, on a thread a task.
The agent loop is async. list: every checkpoint has all messages. delta: `DeltaChannel`, which is in beta.
"""

import asyncio
import importlib.metadata
import operator
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benches import agent_loop, workloads
from benches.agent_loop import Message, assistant, digest, user
from benches.programs import sqlite_bytes, streaming_provider
from benches.systems import _model
from benches.workloads import PAYLOAD, Sizes


class _ChainState(TypedDict):
    payload: str


class _FanState(TypedDict):
    steps: int
    results: Annotated[list[str], operator.add]
    joined: int


def _extended(texts: list[str], writes: Sequence[list[str]]) -> list[str]:
    return [*texts, *(text for write in writes for text in write)]


# The state holds only the messages' texts. Message objects would take longer, and more disk.
class _ListState(TypedDict):
    texts: Annotated[list[str], operator.add]
    turns: int


class _DeltaState(TypedDict):
    texts: Annotated[list[str], DeltaChannel(_extended)]
    turns: int


def _messages(state: Any) -> list[Message]:
    return [assistant(text) if index % 2 else user(text) for index, text in enumerate(state["texts"])]


def _config() -> dict[str, Any]:
    return {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 1000}


def _agent(saver: Any, state_type: type, url: str) -> agent_loop.Agent:
    async def model(state: Any) -> Any:
        return {"texts": [await _model.streamed_reply(url, _messages(state))]}

    async def tool(state: Any) -> Any:
        return {"texts": [await agent_loop.tool(state["texts"][-1])]}

    async def after_tool(state: Any) -> str:
        return "model" if len(state["texts"]) < 2 * state["turns"] else END

    builder = StateGraph(state_type).add_sequence([model, tool]).add_edge(START, "model")
    graph = builder.add_conditional_edges("tool", after_tool).compile(checkpointer=saver)

    async def run(question: str, turns: int) -> str:
        state = await graph.ainvoke({"texts": [question], "turns": turns}, _config(), durability="sync")
        return digest(_messages(state))

    return run


class _Graphs:
    def __init__(self, saver: Any, sizes: Sizes, *, threads: bool) -> None:
        self._threads = threads
        self._chains = {}
        for steps in sizes.chain_lengths:
            chain = StateGraph(_ChainState)
            echo = self._node(lambda state: {"payload": state["payload"]})
            chain.add_sequence([(f"s{index}", echo) for index in range(steps)])
            self._chains[steps] = chain.add_edge(START, "s0").compile(checkpointer=saver)

        fan = StateGraph(_FanState)
        fan.add_node("step", self._node(lambda payload: {"results": [payload]}))
        fan.add_node("join", self._node(lambda state: {"joined": len(state["results"])}))
        fan.add_conditional_edges(START, lambda state: [Send("step", PAYLOAD) for _ in range(state["steps"])])
        self._fan = fan.add_edge("step", "join").compile(checkpointer=saver)

    async def chain(self, steps: int) -> str:
        return str((await self._run(self._chains[steps], {"payload": PAYLOAD}))["payload"])

    async def fan_out(self, steps: int) -> int:
        return int((await self._run(self._fan, {"steps": steps}))["joined"])

    def _node(self, function: Callable[[Any], Any]) -> Any:
        async def coroutine(state: Any) -> Any:
            return function(state)

        return function if self._threads else coroutine

    async def _run(self, graph: Any, state: dict[str, Any]) -> Any:
        config = _config()
        if self._threads:
            return await asyncio.to_thread(graph.invoke, state, config, durability="sync")
        return await graph.ainvoke(state, config, durability="sync")


def version() -> str:
    return importlib.metadata.version("langgraph")


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    path = str(folder / "langgraph.db")
    workload, setup = variant.split("/")
    if setup == "threads":
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(sizes.pipeline_in_flight))
        with SqliteSaver.from_conn_string(path) as saver:
            return await workloads.steps(_Graphs(saver, sizes, threads=True), sizes)
    async with AsyncSqliteSaver.from_conn_string(path) as async_saver:
        if workload == "python":
            return await workloads.steps(_Graphs(async_saver, sizes, threads=False), sizes)
        with streaming_provider() as url:
            agent = _agent(async_saver, _DeltaState if setup == "delta" else _ListState, url)
            async with _model.session():
                return await agent_loop.measure(agent, sizes, partial(sqlite_bytes, Path(path)))
