"""Whole plans of the kinds that teams write, each with agents in Python and in Go."""

from pathlib import Path

import pytest
from harness.crew import Crew, output, question

from ripieno import Fatal
from ripieno.patterns import Direction, Judgement, SupervisorRequest

crew = Crew()

GO = {
    "order-archive": {"script": {"fail": "not archived", "fatal": True}},
    "faq-search": {"script": {"output": "see the FAQ"}},
    "remedy-writer": {},
    "reviewer-c": {"script": {"output": {"label": "safe"}}},
    "strict": {"script": {"output": "remove it"}},
    "lenient": {"script": {"output": "keep it"}},
    "tech-scout": {"script": {"output": "solid state"}},
    "outliner": {"script": {"output": {"outline": ["market", "tech"]}}},
}


@pytest.fixture(scope="module", autouse=True)
def go_worker(shared_rig, node):
    return shared_rig.worker(node, GO, language="go")


def plan(name):
    return (Path(__file__).parent / "plans" / f"{name}.yaml").read_text("utf-8")


@crew.agent(name="intent-reader")
async def intent(ctx, input):
    if not input[-1].isdigit():
        return {"kind": "question"}
    return {"kind": "order", "order_id": int(input[-1])} if ctx.feedback else {"kind": "order"}


@crew.agent(name="order-lookup")
async def lookup(ctx, input):
    if input["order_id"] == 0:
        raise Fatal("no such order")
    return "shipped"


async def reviewer(ctx, input):
    return {"label": "unsafe" if "spam" in input else "safe"}


crew.agent(reviewer, name="reviewer-a")
crew.agent(reviewer, name="reviewer-b")


@crew.agent
async def judge(ctx, input):
    return Judgement(input["transcript"][0]["output"], converged=input["round"] == 2)


@crew.agent
async def lead(ctx, input: SupervisorRequest) -> Direction:
    if input.results:
        return Direction(done=input.results[0].output)
    return Direction(plan={"steps": {each.name[:4]: {"agent": each.name} for each in input.agents}})


@crew.agent(name="market-scout")
async def market(ctx, input):
    return "growing"


@crew.agent
async def writer(ctx, input):
    return {"report": [input["board"]["outline"], input["goal"]]}


def test_support(desk):
    assert desk.output(plan("support"), {"message": "How?"}) == {"facts": "see the FAQ"}
    assert desk.output(plan("support"), {"message": "订单 7"}) == {"facts": "shipped"}

    lost = desk.start(plan("support"), {"message": "order 0"})
    assert "not archived" in question(lost, "order").question
    lost.approve("order", "refunded")
    assert output(lost) == {"facts": "refunded"}


def test_moderation(desk):
    safe = desk.start(plan("moderation"), {"post": "hello"})

    assert output(safe) == "safe" and not crew.runs(safe, "judge")
    assert desk.output(plan("moderation"), {"post": "spam"}) == "remove it"


def test_open_ended(desk):
    report = desk.output(plan("open_ended"), {"goal": "batteries"})

    assert report == [["market", "tech"], {"mark": "growing", "tech": "solid state"}]
