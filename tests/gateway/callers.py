"""The ways to make a model call: the official clients on each route, and gRPC."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass

import anthropic
import openai
import pytest
from harness.environment import CLOSED_ADDRESS
from harness.waiting import PATIENCE

# A server without keys takes any, and charges this scope.
ANY_KEY = "unused"
ANONYMOUS = "key:anonymous"

ADMIN = {"RIPIENO_ADMIN_KEY": "the-admin-key-of-the-gateway-tests"}


def both_apis(provider, **keys):
    """A config with `small` on OpenAI's API and `claude` on Anthropic's, both served by `provider`."""
    return provider.config(**keys) + provider.config("claude", name="claude", api="anthropic", **keys)


@functools.cache
def _client(kind):
    # Making one loads the system's certificates, which takes longer than most tests. Copies share them.
    return kind(base_url=f"http://{CLOSED_ADDRESS}", api_key=ANY_KEY, max_retries=0, timeout=PATIENCE)


def openai_client(server, key=ANY_KEY, **options):
    return _client(openai.OpenAI).with_options(base_url=f"{server.url}/v1", api_key=key, **options)


def anthropic_client(server, key=ANY_KEY, **options):
    return _client(anthropic.Anthropic).with_options(base_url=server.url, api_key=key, **options)


def user(content="hello"):
    return [{"role": "user", "content": content}]


def _chat(client, text, cap, stream, **fields):
    reply = client.chat.completions.create(messages=user(text), max_tokens=cap, stream=stream, **fields)
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


def _responses(client, text, cap, stream, **fields):
    if not stream:
        return client.responses.create(input=text, max_output_tokens=cap, **fields).output_text
    with client.responses.stream(input=text, max_output_tokens=cap, **fields) as events:
        return events.get_final_response().output_text


def _messages(client, text, cap, stream, **fields):
    if not stream:
        return client.messages.create(messages=user(text), max_tokens=cap, **fields).content[0].text
    with client.messages.stream(messages=user(text), max_tokens=cap, **fields) as events:
        return "".join(events.text_stream)


@dataclass
class Route:
    """An official client on one of the routes that write text."""

    path: str
    model: str
    stream: bool
    client: Callable
    send: Callable
    error: type

    def ask(self, server, text="hello", *, key=ANY_KEY, cap=20, retries=0, **fields):
        """Makes one call and returns the reply's text."""
        client = self.client(server, key, max_retries=retries)
        return self.send(client, text, cap, self.stream, **{"model": self.model, **fields})

    def refusal(self, server, *arguments, **fields):
        """Makes a call that has to fail with an HTTP status, and returns the client's exception."""
        with pytest.raises(self.error) as caught:
            self.ask(server, *arguments, **fields)
        return caught.value

    def __str__(self):
        return self.path.split("/")[2] + ("-streamed" if self.stream else "")


def _plain_and_streamed(path, model, *how):
    return [Route(path, model, stream, *how) for stream in (False, True)]


_OPENAI_ERROR, _ANTHROPIC_ERROR = openai.APIStatusError, anthropic.APIStatusError
CHATS = _plain_and_streamed("/v1/chat/completions", "small", openai_client, _chat, _OPENAI_ERROR)
RESPONSES = _plain_and_streamed("/v1/responses", "small", openai_client, _responses, _OPENAI_ERROR)
MESSAGES = _plain_and_streamed("/v1/messages", "claude", anthropic_client, _messages, _ANTHROPIC_ERROR)
CHAT = CHATS[0]


def on(*routes):
    return pytest.mark.parametrize("route", routes, ids=str)


on_every_route = on(*CHATS, *RESPONSES, *MESSAGES)


def conversation(text="hello", model="small", cap=20, **fields):
    return {"model": model, "messages_json": json.dumps(user(text)), "max_tokens": cap, **fields}


def chat(server, text="hello", *, model="small", cap=20, **options):
    """One call over gRPC. `options` are `key`, `timeout` and `future`, as for any RPC."""
    return server.api.Chat(conversation=conversation(text, model, cap), **options)


def attempt(rig, server, agent="writer", *, plan=None, step=None, **submission):
    """Starts a task of one step, `write`, and returns the worker and its assignment, which has a key.

    `plan` and `step` are more keys for those.
    """
    worker = rig.raw_worker(server, [agent])
    steps = {"write": {"agent": agent, **(step or {})}}
    server.submit({"name": "calls", "steps": steps, **(plan or {})}, **submission)
    return worker, worker.take()


def client_key(server, name):
    return server.api.CreateKey(name=name, role="ROLE_CLIENT").secret
