"""A tool call is sent again, to another node, while it is still running."""

import json
import sys

import pytest
from harness.api import refusal
from harness.environment import ROOT
from harness.waiting import until

SHED = [sys.executable, str(ROOT / "tests/teams/toolshed.py")]
CONFIG = f'[tools.shed]\ncommand = {json.dumps(SHED)}\n[agents.echo]\nallow_tools = ["shed.*"]'


@pytest.mark.stores("postgres")
def test_the_tool_runs_once_and_both_nodes_give_its_result(rig):
    first, second = rig.server(CONFIG), rig.server(CONFIG)
    worker = rig.raw_worker(first)
    first.submit({"steps": {"a": {"agent": "echo"}}})
    key = worker.take().api_key
    for listing in [node.api.ListTools(key=key, future=True) for node in (first, second)]:
        assert listing.result().tools
    gate = rig.directory / "gate"
    request = {"request_id": "same", "name": "shed.linger", "arguments_json": json.dumps({"name": str(gate)})}

    def runs():
        return "".join(path.read_text() for path in rig.directory.glob("server-*/calls")).count("began")

    calls = [first.api.CallTool(**request, key=key, future=True)]
    until(runs)
    assert refusal(second.api.CallTool, **request, key=key, timeout=1).code in (
        "DEADLINE_EXCEEDED",
        "CANCELLED",
    )
    calls.append(second.api.CallTool(**request, key=key, future=True))
    gate.touch()

    replies = [call.result() for call in calls]
    assert runs() == 1
    assert [(reply.step, reply.output_json) for reply in replies] == [("a:tool[0]", '"done"')] * 2
