"""The keys, plans and requests that these tests share."""

import json

from harness.api import pb

ADMIN_KEY = "admin-key-5f1c9a7e3b2d4860a1c7e9f0"
WITH_KEYS = {"RIPIENO_ADMIN_KEY": ADMIN_KEY}

# Ends at once, and needs no worker.
INSTANT = "name: instant\nsteps: {a: {value: 1}}"
# Waits for ever, as no worker serves its agent.
ENDLESS = "name: endless\nsteps: {a: {agent: absent}}"

HELLO = [{"role": "user", "content": "hello"}]
CONVERSATION = {"model": "small", "messages_json": json.dumps(HELLO), "max_tokens": 8}


def create_key(server, name, role, **fields):
    """Returns the secret of a new key. `role` is as on the command line."""
    return server.api.CreateKey(name=name, role=pb.Role.Value(f"ROLE_{role.upper()}"), **fields).secret


def one_step(**step):
    """A plan with the single step `a`."""
    return {"name": "one", "steps": {"a": step}}


def both_apis(provider, **keys):
    """A config with `small` on OpenAI's API and `claude` on Anthropic's, both served by `provider`."""
    return provider.config(**keys) + provider.config("claude", name="claude", api="anthropic", **keys)


def begin_attempt(rig, server, agent="echo", *, key=None, **step):
    """Starts a task of one step, and returns the worker that got it and the assignment."""
    worker = rig.raw_worker(server, [agent], key=key or server.key)
    server.submit(one_step(agent=agent, **step))
    return worker, worker.take()
