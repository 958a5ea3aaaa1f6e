"""A LangGraph graph as an agent, with its checkpoints kept by the server.

As in:

    worker.agent(name="researcher")(agent(graph))
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.config import get_config
from langgraph.types import Command

from ripieno import _json
from ripieno._worker import places
from ripieno._worker.context import Context
from ripieno._worker.places import Scope
from ripieno.integrations._checkpoints import Pause, Saver

__all__ = ["agent"]


def agent(graph: Any, config: dict[str, Any] | None = None) -> Callable[[Context, Any], Awaitable[Any]]:
    """Makes a handler of a compiled graph. A later attempt goes on from the last checkpoint.

    The handler's input is the graph's, and its output the graph's. Text is a shorthand for a graph with
    `messages`: it is the user's message, and the output is then the text of the last message.

    `interrupt()` becomes a question to the task's owner. `config` is given to each run, and in it a node
    finds the handler's context as `config["configurable"]["ripieno_context"]`.
    """
    if not hasattr(graph, "astream"):
        raise TypeError(f"`agent` takes a compiled graph, not a {type(graph).__name__}; call `.compile()`")
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise ValueError(
            "`interrupt_before` and `interrupt_after` have no question to ask; call `interrupt()` in a node"
        )

    async def handler(ctx: Context, input: Any) -> Any:
        is_text = isinstance(input, str) and "messages" in graph.channels
        start = {"messages": [{"role": "user", "content": input}]} if is_text else input
        output = await _run(ctx, graph, config or {}, start)
        return str(output["messages"][-1].text) if is_text else output

    handler.__name__ = graph.get_name()
    return handler


async def _run(ctx: Context, graph: Any, config: dict[str, Any], input: Any) -> Any:
    saver = Saver(ctx._journal, getattr(graph.checkpointer, "serde", None))
    graph = graph.copy({"checkpointer": saver})
    own = {"thread_id": ctx.idempotency_key, "ripieno_context": ctx}
    config = {**config, "configurable": {**config.get("configurable", {}), **own}}

    pauses = await saver.load()
    if saver.has_checkpoint:
        input = None
    # Earlier questions are asked again, and answered from the journal, so that each keeps its place.
    for pause in pauses:
        input = await _answers(ctx, pause)
    while True:
        output, pause = await _run_until_paused(ctx, graph, config, input)
        if not pause:
            return output
        await saver.record_pause(pause)
        input = await _answers(ctx, pause)


async def _answers(ctx: Context, pause: Pause) -> Any:
    answers = await asyncio.gather(*map(ctx.ask, pause.values()))
    return Command(resume=dict(zip(pause, answers, strict=True)))


async def _run_until_paused(
    ctx: Context, graph: Any, config: dict[str, Any], input: Any
) -> tuple[Any, Pause]:
    output: Any = None
    pause: Pause = {}
    scope = Scope(ctx._journal)
    scope.refine = _NodeScopes(ctx._journal.root).current
    token = places.current.set(scope)
    try:
        # With "sync", a node starts only once the checkpoint that its scope is named after is recorded.
        parts = graph.astream(input, config, stream_mode=["values", "updates", "messages"], durability="sync")
        async for mode, part in parts:
            if mode == "messages":
                if isinstance(part[0], AIMessage):
                    ctx.stream(str(part[0].text))
            elif isinstance(part, dict) and "__interrupt__" in part:
                pause |= {each.id: _question(each.value) for each in part["__interrupt__"]}
            elif mode == "values":
                output = part
    finally:
        places.current.reset(token)
    return output, pause


def _question(value: object) -> str:
    return value if isinstance(value, str) else _json.encode(value, "interrupt").decode()


class _NodeScopes:
    """A scope for each run of a node, so that nodes which a checkpoint skips are no divergence.

    They last until the graph pauses. A node that runs again after `interrupt()` thus counts from the start,
    and is given the replies that it had, while one that LangGraph retries gets new ones.
    """

    def __init__(self, root: Scope) -> None:
        self._root = root
        self._scopes: dict[str, Scope] = {}
        self._lock = threading.Lock()

    def current(self) -> Scope:
        try:
            # The node's name and its task's id, after those of the subgraphs that it is in.
            name = get_config()["metadata"]["langgraph_checkpoint_ns"]
        except (RuntimeError, KeyError):
            return self._root
        with self._lock:
            if name not in self._scopes:
                self._scopes[name] = self._root.child(name, 0)
            return self._scopes[name]
