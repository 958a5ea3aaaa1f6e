"""The plans and checks that the tests of several nodes share."""

ONE_STEP = """
name: one
steps:
  only: {agent: echo, input: "${{ input }}"}
output: ${{ steps.only.output }}
"""

# Its middle step waits for the gate `g`.
THREE_STEPS = """
name: three
steps:
  first: {agent: echo, input: 1}
  held: {agent: echo, after: [first], input: {gate: g, output: 2}}
  last: {agent: echo, input: "${{ steps.first.output + steps.held.output }}"}
output: ${{ steps.last.output }}
"""

EACH_STEP_ONCE = [("first", 1), ("held", 1), ("last", 1)]

NO_AGENT = """
name: alone
steps:
  only: {value: "${{ input }}"}
output: ${{ steps.only.output }}
"""


def addresses(*nodes):
    return ",".join(node.address for node in nodes)


def executions(worker, task_id):
    return [(record["step"], record["attempt"]) for record in worker.started(task_id)]


def marks(events):
    """What identifies each of the logged events."""
    return [(event.task_id, event.sequence, event.hash) for event in events if event.sequence]


def exported(node, task_id=None):
    """The same for the lines of an export."""
    return [(line["task_id"], line["sequence"], line["hash"]) for line in node.audit(task_id)]


def assert_log_verifies(node):
    verdict = node.api.VerifyAudit()
    assert list(verdict.flaws) == []
    assert verdict.events > 0
