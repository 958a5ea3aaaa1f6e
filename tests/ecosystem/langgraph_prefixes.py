"""Runs graphs on fake contexts, and then again from each prefix of what they recorded."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from ripieno.integrations.langgraph import agent
from ripieno.testing import FakeContext

ran = []


class State(TypedDict):
    notes: Annotated[list, operator.add]


def note(state):
    ran.append("note")
    return {"notes": ["noted"]}


def ask_twice(state):
    return {"notes": [interrupt("one"), interrupt("two")]}


async def ask_beside(state):
    return {"notes": [interrupt("beside")]}


inner = StateGraph(State).add_sequence([note, ask_twice]).add_edge(START, "note").compile()


def nest(state):
    return inner.invoke({"notes": []})


outer = StateGraph(State).add_node(nest).add_node(ask_beside).add_node(note)
outer.add_edge(START, "nest").add_edge(START, "ask_beside").add_edge(["nest", "ask_beside"], "note")


@task
def increment(number):
    ran.append("increment")
    return number + 1


@entrypoint()
async def functional(number):
    return [await increment(number), interrupt("one"), await increment(number + 1)]


async def greet(state):
    ran.append("greet")
    return {"messages": [("ai", f"{state['messages'][0].text}, {interrupt('who')}")]}


def run(graph, input, results):
    ran.clear()

    def answers():
        while True:
            yield ctx.seen.questions[-1].upper()

    ctx = FakeContext(results=results, answers=answers())
    return asyncio.run(agent(graph)(ctx, input)), ctx.seen


for graph, input, expected in [
    (outer.compile(InMemorySaver()), {"notes": []}, {"notes": ["BESIDE", "noted", "ONE", "TWO", "noted"]}),
    (functional, 1, [2, "ONE", 3]),
    (StateGraph(MessagesState).add_node(greet).add_edge(START, "greet").compile(), "hello", "hello, WHO"),
]:
    _, whole = run(graph, input, [])
    for length in range(len(whole.results) + 1):
        output, seen = run(graph, input, whole.results[:length])
        assert output == expected, (length, output)
        assert sorted(seen.questions) == sorted(whole.questions), (length, seen.questions)
    assert not ran
    print("recovered")
