"""Keeping a task away from live data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ripieno import _json
from ripieno._records import Budget
from ripieno.v1 import task_pb2, types_pb2


@dataclass(frozen=True, slots=True, kw_only=True)
class Isolation:
    """Runs a task as `ripieno eval` does: its writes to knowledge and its messages to topics reach no other.

    `tools` has the result that stands in for each call of a tool, and `real_tools` names those that run. Any
    other tool that may have effects fails the task. Knowledge is read as it stood at the task's start, or at
    that of the task `knowledge_as_of`. `budget` applies beside the plan's.
    """

    tools: Mapping[str, object] = field(default_factory=dict)
    real_tools: Sequence[str] = ()
    knowledge_as_of: str | None = None
    budget: Budget | None = None


def to_wire(isolation: Isolation | None) -> task_pb2.Isolation | None:
    if isolation is None:
        return None
    if isinstance(isolation.real_tools, str):
        raise TypeError("`real_tools` is a list of names, not one name")
    budget = isolation.budget or Budget()
    return task_pb2.Isolation(
        stand_ins_json={name: _json.encode(result).decode() for name, result in isolation.tools.items()},
        real_tools=isolation.real_tools,
        knowledge_as_of_task=isolation.knowledge_as_of or "",
        budget=types_pb2.Limit(tokens=budget.tokens, nano_usd=budget.nano_usd, calls=budget.calls),
    )
