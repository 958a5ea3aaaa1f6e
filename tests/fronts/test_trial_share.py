"""Every front end starts the version that a trial's share gives it."""

import json

import httpx
import pytest
from gateway.callers import openai_client, user
from security import web

from fronts.cast import fresh, tasks_of
from fronts.test_mcp import call

pytestmark = pytest.mark.stores("sqlite")

CONFIG = '[mcp]\nplans = ["tried"]\n[a2a]\nplans = ["tried"]\n'


def test_each_front_end_follows_the_share(node, key):
    plan = {"name": "tried", "steps": {"a": {"value": 1}}}
    node.api.PutPlan(plan=json.dumps(plan | {"output": "old"}))
    node.api.PutPlan(plan=json.dumps(plan | {"output": "new"}), share=1)
    headers = web.bearer(key) | {"a2a-version": "1.0"}
    message = {"messageId": fresh(), "role": "ROLE_USER", "parts": [{"text": "Hi."}]}
    bodies = {
        "/a2a/tried": {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}},
        "/v1/ag-ui/tried": {
            "threadId": fresh(),
            "runId": fresh(),
            "messages": [{"id": "1", **user("Hi.")[0]}],
        },
        "/v1/tasks": {"plan_name": "tried"},
    }

    for path, body in bodies.items():
        httpx.post(node.url + path, json=body, headers=headers).raise_for_status()
    openai_client(node, key).chat.completions.create(model="plan:tried", messages=user("Hi."))
    call(node, key, "tried", {})

    assert [task.plan_version for task in tasks_of(node, key)] == [2] * 5
