"""One server for a table of calls, each of which is checked against its own hold and charge."""

import json
from dataclasses import dataclass

import openai
import pytest
from harness.provider import Answer

from gateway.books import logged, set_budget
from gateway.callers import ADMIN, client_key, openai_client, user

PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}


@dataclass
class Refused:
    status: int
    code: str
    message: str


class Meter:
    """Sends bodies as they are written. `free` is a key without a budget, and `bounded` has a large one."""

    def __init__(self, rig, provider, config="", env=None):
        self.provider = provider
        self.server = rig.server(config, env=ADMIN | (env or {}))
        self.free, self.bounded = client_key(self.server, "free"), client_key(self.server, "bounded")
        set_budget(self.server, "key:bounded", nano_usd=10**15)
        self._calls = 0

    def call(self, route, model, answer=None, *, key=None, **fields):
        """Makes a call under the budget, or with `key`, and returns the `ModelCall` of its `call.ended`."""
        self._send(route, model, answer, key, fields)
        self._calls += 1
        return logged(self.server, "call.ended", self._calls)[-1].call

    def refusal(self, route, model, *, key=None, **fields):
        """Makes a call that the server has to refuse before it reaches the provider."""
        before = len(self.provider.calls)
        with pytest.raises(openai.APIStatusError) as caught:
            self._send(route, model, None, key, fields)
        assert len(self.provider.calls) == before
        error = caught.value.response.json()["error"]
        return Refused(caught.value.status_code, error["code"], error["message"])

    def _send(self, route, model, answer, key, fields):
        self.provider.answer = answer or Answer()
        if route == "responses":
            body = {"model": model, "input": "hello", "max_output_tokens": 100, **fields}
        else:
            body = {"model": model, "messages": user(), "max_tokens": 100, **fields}
        headers = {"content-type": "application/json"}
        if route == "messages":
            headers["anthropic-beta"] = "any"
        client = openai_client(self.server, key or self.bounded)
        client.post(
            PATHS[route], cast_to=str, content=json.dumps(body).encode(), options={"headers": headers}
        )
