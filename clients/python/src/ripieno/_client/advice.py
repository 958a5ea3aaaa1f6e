"""What the server finds wasteful in a plan's past tasks."""

from dataclasses import dataclass
from datetime import timedelta

from ripieno import _convert, _durations
from ripieno._client import requests
from ripieno._convert import _amount
from ripieno._exchange import Exchange
from ripieno._records import Amount
from ripieno.v1 import stats_pb2


@dataclass(frozen=True, slots=True)
class Finding:
    """`kind` is such as `unread_output`. `spent` and `time` are its cost over the tasks that were read."""

    kind: str
    step: str
    agent: str
    evidence: str
    edit: str
    spent: Amount
    time: timedelta
    task_ids: list[str]


@dataclass(frozen=True, slots=True)
class Advice:
    """`tasks` were read, and `spent` is theirs. `findings` has the costliest first."""

    plan_name: str
    plan_version: int | None
    tasks: int
    spent: Amount
    findings: list[Finding]
    notes: list[str]


def advise(
    plan: requests.Plan, version: int | None, window: _durations.Duration | None, max_tasks: int | None
) -> Exchange[Advice]:
    request = stats_pb2.AdvisePlanRequest(plan_version=version or 0, max_tasks=max_tasks or 0)
    requests.set_plan(request, plan)
    if window is not None:
        request.window.FromTimedelta(_durations.parse("window", window))
    wire: stats_pb2.AdvisePlanResponse = yield request
    return Advice(
        plan_name=wire.plan_name,
        plan_version=wire.plan_version or None,
        tasks=wire.tasks,
        spent=_amount(wire.spent),
        findings=list(map(_finding, wire.findings)),
        notes=list(wire.notes),
    )


def _finding(wire: stats_pb2.Finding) -> Finding:
    return Finding(
        kind=_convert.word(wire, "kind"),
        step=wire.step,
        agent=wire.agent,
        evidence=wire.evidence,
        edit=wire.edit,
        spent=_amount(wire.spent),
        time=wire.time.ToTimedelta(),
        task_ids=list(wire.task_ids),
    )
