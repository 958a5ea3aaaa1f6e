"""The agents and plans that the tests of front ends share."""

import json
import uuid

from harness.api import pb
from harness.crew import Crew
from harness.waiting import until

from ripieno import Fatal

WITH_KEYS = {"RIPIENO_ADMIN_KEY": "admin-key-3c9f1b7e5a2d4860f1b3c7e9"}

crew = Crew()


@crew.agent
async def scribe(ctx, input):
    """Follows the last message, which is words: `say:X` streams X, and `gate:X` waits for that gate.

    `retry` fails the first attempt, and later ones start after it. It returns what it has streamed.
    """
    words = input["messages"][-1]["content"].split()
    if "retry" in words and ctx.attempt > 1:
        words = words[words.index("retry") + 1 :]
    said = ""
    for verb, _, what in (word.partition(":") for word in words):
        if verb == "say":
            ctx.stream(what)
            said += what
        elif verb == "gate":
            await crew.gate(what)
        elif verb == "retry":
            raise RuntimeError("try again")
        elif verb == "fail":
            raise Fatal("a detail for the operator")
    return said


def chat_plan(name, agent, **step):
    reply = {"agent": agent, "input": {"messages": "${{ conversation.messages }}"}, **step}
    return {"name": name, "steps": {"reply": reply}, "output": "${{ steps.reply.output }}"}


PLANS = [
    chat_plan("scripted", "scribe", backoff="1ms"),
    {
        **chat_plan("prompted", "writer"),
        "agents": {"writer": {"model": "small", "prompt": "A secret prompt."}},
    },
    {
        "name": "asking",
        "steps": {"order": {"question": "Which order?", "output_schema": {"type": "integer"}}},
        "output": "order ${{ steps.order.output }}",
    },
    {
        "name": "refund",
        "steps": {"sign": {"approval": "Pay the secret sum?", "input": {"sum": 90}}},
        "output": "${{ 'paid' if steps.sign.output.approved else 'refused' }}",
    },
]


def fresh():
    return uuid.uuid4().hex


def store_plans(server, plans=PLANS):
    for plan in plans:
        server.api.PutPlan(plan=json.dumps(plan))


def client_key(server):
    return server.api.CreateKey(name=f"k{fresh()}", role=pb.ROLE_CLIENT).secret


def token(server, plan, conversation):
    return server.api.CreateConversationToken(conversation=conversation, plan_name=plan).token


def tasks_of(server, key):
    return server.api.ListTasks(key=key).tasks


def approve(server, task_id):
    (approval,) = until(lambda: server.api.ListApprovals(task_id=task_id).approvals)
    server.api.DecideApproval(task_id=task_id, step=approval.step, approved=True)
