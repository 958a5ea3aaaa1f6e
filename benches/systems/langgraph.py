"""LangGraph in one process, with its SQLite checkpointer and `durability="sync"`. A step is a node.

async: `AsyncSqliteSaver` and `ainvoke`. threads: `SqliteSaver` and `invoke`, on a thread a task.
"""

import asyncio
import importlib.metadata
import operator
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benches import workloads
from benches.workloads import PAYLOAD, Sizes


class _ChainState(TypedDict):
    payload: str


class _FanState(TypedDict):
    steps: int
    results: Annotated[list[str], operator.add]
    joined: int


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
        config = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 1000}
        if self._threads:
            return await asyncio.to_thread(graph.invoke, state, config, durability="sync")
        return await graph.ainvoke(state, config, durability="sync")


def version() -> str:
    return importlib.metadata.version("langgraph")


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    path = str(folder / "langgraph.db")
    if variant == "threads":
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(sizes.pipeline_in_flight))
        with SqliteSaver.from_conn_string(path) as saver:
            return await workloads.steps(_Graphs(saver, sizes, threads=True), sizes)
    async with AsyncSqliteSaver.from_conn_string(path) as async_saver:
        return await workloads.steps(_Graphs(async_saver, sizes, threads=False), sizes)
