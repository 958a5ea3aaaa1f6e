"""The messages that the troubleshooting guide quotes are real."""

import json
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from harness.environment import CLOSED_ADDRESS, ROOT
from harness.process import cli
from harness.provider import Answer
from harness.waiting import until

from docs.blocks import blocks_of
from docs.reader import missing_lines

pytestmark = pytest.mark.stores("sqlite")

PAGE = "docs/guides/troubleshooting.md"


def asking(model, budget="{}"):
    return f"budget: {budget}\nagents: {{a: {{model: {model}}}}}\nsteps: {{reply: {{agent: a, retries: 0}}}}"


def mistakes(rig):
    """Makes each mistake, and yields what a user would then read."""
    provider = rig.provider(Answer("Incorrect API key", status=401))
    config = f"""{provider.config()}
        [providers.local]
        base_url = "http://{CLOSED_ADDRESS}/v1"
        retries = 0
        [models.unpriced]
        provider = "local"
    """
    server = rig.server(config, env={"RIPIENO_ADMIN_KEY": "a-key-for-this-test-only"})

    yield cli("serve", "--listen", server.address, "--db", "other.db", cwd=rig.directory, code=2).stderr
    yield cli("serve", "--listen", "0.0.0.0:0", "--db", "other.db", cwd=rig.directory, code=2).stderr
    yield cli("task", "list", cwd=rig.directory, code=3).stderr
    yield server.cli("task", "list", env={"RIPIENO_KEY": None}, code=3).stderr
    without_packages = [sys.executable, "-I", "-S", "-c", "import ripieno"]
    yield subprocess.run(without_packages, capture_output=True, text=True, check=False).stderr

    for plan, input in [
        ("steps: {reply: {agent: a, retrys: 1}}", "{}"),
        ("steps: {reply: {value: 1}}", "Hello"),
        ("steps: {reply: {value: '${{ input.name }}'}}", "{}"),
        ("steps: {reply: {tool: refund}}", "{}"),
        (asking("default"), "{}"),
        (asking("small"), "{}"),
        (asking("small", "{tokens: 100}"), "{}"),
        (asking("unpriced"), "{}"),
        (asking("unpriced", "{usd: 1}"), "{}"),
    ]:
        yield server.cli("run", rig.write("plan.yaml", plan), "--input", input, code=None).stderr

    task = server.submit("steps: {reply: {agent: writer}}")
    yield until(lambda: "waiting" in (shown := server.cli("task", "show", task).stdout) and shown)

    request = urllib.request.Request(f"{server.url}/v1/tasks", b"{}", {"origin": "https://shop.example.com"})
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(request)
    yield json.load(refusal.value)["error"]["message"]


def test_every_quoted_message_is_printed_for_its_mistake(rig):
    printed = "\n".join(mistakes(rig))
    quoted = "".join(block.text for block in blocks_of((ROOT / PAGE).read_text("utf-8"), PAGE))

    assert quoted
    assert missing_lines(quoted, printed) == [], printed
