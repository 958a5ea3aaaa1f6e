"""A graph with a subgraph, parallel nodes and questions, whose nodes print a line each time that they run."""

import logging
import operator
import os
import time
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from ripieno import Worker, async_http_client, http_client
from ripieno.integrations.langgraph import agent

model = ChatOpenAI(
    model="small", api_key="unused", http_client=http_client(), http_async_client=async_http_client()
)


class State(TypedDict, total=False):
    gate: str
    notes: Annotated[list[str], operator.add]


class Draft(TypedDict, total=False):
    gate: str
    draft: str


def ran(node):
    os.write(1, f"{node}\n".encode())


async def left(state):
    ran("left")
    return {"notes": [(await model.ainvoke("an idea")).text]}


def right(state):
    ran("right")
    return {"notes": [model.invoke("an idea").text]}


def outline(state):
    ran("outline")
    return {"draft": model.invoke("an outline").text}


def write(state):
    text = model.invoke(f"write out {state['draft']}").text
    ran("write")
    while state.get("gate") and not Path(state["gate"]).exists():
        time.sleep(0.005)
    return {"draft": model.invoke(f"polish {text}").text}


drafting = StateGraph(Draft).add_sequence([outline, write]).add_edge(START, "outline").compile()


def draft(state):
    return {"notes": [drafting.invoke({"gate": state.get("gate", "")})["draft"]]}


async def confirm(state, config):
    ran("confirm")
    title = (await model.ainvoke("a title")).text
    answers = [interrupt(f"Is {title} good?"), interrupt({"choose": ["a", "b"]})]
    await config["configurable"]["ripieno_context"].call("echo", answers)
    return {"notes": [title, *answers]}


async def count(state):
    return {"notes": [int((await model.ainvoke("a number")).text)]}


article = StateGraph(State).add_node(left).add_node(right).add_sequence([draft, confirm])
article.add_edge(START, "left").add_edge(START, "right").add_edge(["left", "right"], "draft")
numbers = StateGraph(State).add_sequence([left, count]).add_edge(START, "left")

logging.basicConfig()
logging.getLogger("ripieno").setLevel(logging.INFO)
worker = Worker()
worker.agent(agent(article.compile(name="article")))
worker.agent(name="numbers")(agent(numbers.compile()))
worker.run()
