"""What a client can ask about keys, budgets, stored plans and erasing."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from ripieno import _convert, _durations, _json
from ripieno._client import requests
from ripieno._convert import _amount, _optional, _time
from ripieno._exchange import Exchange, Listing, pages
from ripieno._records import Amount, Budget
from ripieno.v1 import audit_pb2, budget_pb2, key_pb2, plan_pb2, types_pb2

Role = Literal["admin", "client", "worker", "approver", "viewer"]
Period = Literal["hour", "day", "month"]


@dataclass(frozen=True, slots=True)
class Key:
    """`agents` are those that a worker's key may serve."""

    name: str
    role: str
    agents: list[str]
    create_time: datetime
    expire_time: datetime | None
    revoke_time: datetime | None


@dataclass(frozen=True, slots=True)
class Caller:
    """`methods` are the RPCs that its role allows. A server without keys says `anonymous`, an admin."""

    name: str
    role: str
    methods: list[str]


@dataclass(frozen=True, slots=True)
class BudgetInfo:
    """`spent` is in the current `period`, and with no period it counts for ever.

    `owner` is the key that named a user who has had a task, and is otherwise empty.
    """

    scope: str
    limit: Budget
    period: str | None
    spent: Amount
    held: Amount
    left: Budget
    owner: str


@dataclass(frozen=True, slots=True)
class StoredPlan:
    """`text` is empty in a listing.

    `status` is `current`, `trial`, `rolled_back` or `replaced`, and `share` is the part of new tasks that
    this version takes. `trial_version` is the plan's version that is on trial, if one is.
    """

    name: str
    version: int
    description: str
    text: str
    create_time: datetime
    status: str = "current"
    share: float = 1.0
    trial_version: int | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    """A mistake in a plan. `line` and `column` count from 1."""

    line: int
    column: int
    message: str
    suggestion: str


@dataclass(frozen=True, slots=True)
class PlanCheck:
    """A plan can run if it has no `problems`."""

    problems: list[Problem]
    warnings: list[Problem]


@dataclass(frozen=True, slots=True)
class TaskCopy:
    """A task that got content from `source_task_id`. `kind` says how, such as `fork` or `cache`."""

    task_id: str
    source_task_id: str
    kind: str


@dataclass(frozen=True, slots=True)
class KnowledgeVersion:
    """A value in a space, and the task that wrote it."""

    space: str
    key: str
    version: int
    task_id: str


@dataclass(frozen=True, slots=True)
class Erasure:
    """What was erased, or would be. `tasks` counts a conversation's or a user's own tasks."""

    tasks: int
    copies: list[TaskCopy]
    knowledge: list[KnowledgeVersion]


def caller() -> Exchange[Caller]:
    wire: key_pb2.GetCallerResponse = yield key_pb2.GetCallerRequest()
    return Caller(wire.name, _convert.word(wire, "role"), list(wire.methods))


def create_key(
    name: str, role: Role, agents: Sequence[str], expires_in: _durations.Duration | None
) -> Exchange[str]:
    agents = [agents] if isinstance(agents, str) else agents
    request = key_pb2.CreateKeyRequest(
        name=name, role=_convert.number(key_pb2.Role, "role", role), agents=agents
    )
    if expires_in is not None:
        request.expires_in.FromTimedelta(_durations.parse("expires_in", expires_in))
    response: key_pb2.CreateKeyResponse = yield request
    return response.secret


def keys() -> Exchange[list[Key]]:
    return pages(key_pb2.ListKeysRequest(), lambda page: map(_key, page.keys))


def revoke_key(name: str) -> Exchange[None]:
    yield key_pb2.RevokeKeyRequest(name=name)


def set_budget(
    scope: str, tokens: int | None, usd: float | None, calls: int | None, per: Period | None
) -> Exchange[BudgetInfo]:
    limit = requests.limit(tokens, usd, calls)
    if limit is None:
        raise ValueError("give `tokens`, `usd` or `calls`; `reset_budget` takes a budget away")
    period = budget_pb2.PERIOD_UNSPECIFIED if per is None else _convert.number(budget_pb2.Period, "per", per)
    return _budget((yield budget_pb2.SetBudgetRequest(scope=scope, limit=limit, period=period)).budget)


def reset_budget(scope: str) -> Exchange[BudgetInfo]:
    return _budget((yield budget_pb2.SetBudgetRequest(scope=scope)).budget)


def budgets() -> Listing[BudgetInfo]:
    return Listing(budget_pb2.ListBudgetsRequest(), lambda page: map(_budget, page.budgets))


def put_plan(plan: requests.Plan, share: float | None, expected_version: int | None) -> Exchange[StoredPlan]:
    request = plan_pb2.PutPlanRequest(plan=_text(plan), share=share, expected_version=expected_version)
    return _plan((yield request).plan)


def promote_plan(name: str, version: int | None) -> Exchange[StoredPlan]:
    return _plan((yield plan_pb2.PromotePlanRequest(name=name, version=version or 0)).plan)


def roll_back_plan(name: str, version: int | None) -> Exchange[StoredPlan]:
    return _plan((yield plan_pb2.RollBackPlanRequest(name=name, version=version or 0)).plan)


def plan_versions(name: str) -> Exchange[list[StoredPlan]]:
    return pages(plan_pb2.ListPlanVersionsRequest(name=name), lambda page: map(_plan, page.plans))


def plan(name: str, version: int | None) -> Exchange[StoredPlan]:
    return _plan((yield plan_pb2.GetPlanRequest(name=name, version=version or 0)).plan)


def plans() -> Exchange[list[StoredPlan]]:
    return pages(plan_pb2.ListPlansRequest(), lambda page: map(_plan, page.plans))


def check_plan(plan: requests.Plan) -> Exchange[PlanCheck]:
    found: plan_pb2.CheckPlanResponse = yield plan_pb2.CheckPlanRequest(plan=_text(plan))
    return PlanCheck(list(map(_problem, found.problems)), list(map(_problem, found.warnings)))


def plan_schema() -> Exchange[dict[str, Any]]:
    schema: dict[str, Any] = _json.decode((yield plan_pb2.GetPlanSchemaRequest()).schema_json)
    return schema


def erase(dry_run: bool, max_copies: int | None, **what: str) -> Exchange[Erasure]:
    request = audit_pb2.EraseTaskRequest(dry_run=dry_run, max_copies=max_copies, **what)
    erased: audit_pb2.EraseTaskResponse = yield request
    return Erasure(
        tasks=erased.tasks,
        copies=[TaskCopy(it.task_id, it.source_task_id, _convert.word(it, "kind")) for it in erased.copies],
        knowledge=[KnowledgeVersion(it.space, it.key, it.version, it.task_id) for it in erased.knowledge],
    )


def _text(plan: requests.Plan) -> str:
    if isinstance(plan, str) and requests.is_name(plan):
        raise ValueError(f"the plan is a path or a dict here, and there is no file {plan!r}")
    return requests.plan_text(plan)


def _key(wire: key_pb2.Key) -> Key:
    return Key(
        name=wire.name,
        role=_convert.word(wire, "role"),
        agents=list(wire.agents),
        create_time=_time(wire.create_time),
        expire_time=_optional(wire, "expire_time", _time),
        revoke_time=_optional(wire, "revoke_time", _time),
    )


def _limit(wire: types_pb2.Limit) -> Budget:
    return Budget(**{field.name: value for field, value in wire.ListFields()})


def _budget(wire: budget_pb2.Budget) -> BudgetInfo:
    return BudgetInfo(
        scope=wire.scope,
        limit=_limit(wire.limit),
        period=_convert.word(wire, "period") if wire.period else None,
        spent=_amount(wire.spent),
        held=_amount(wire.held),
        left=_limit(wire.left),
        owner=wire.owner,
    )


def _plan(wire: plan_pb2.Plan) -> StoredPlan:
    return StoredPlan(
        name=wire.name,
        version=wire.version,
        description=wire.description,
        text=wire.text,
        create_time=_time(wire.create_time),
        status=_convert.word(wire, "status"),
        share=wire.share,
        trial_version=wire.trial_version or None,
    )


def _problem(wire: plan_pb2.Problem) -> Problem:
    return Problem(wire.line, wire.column, wire.message, wire.suggestion)
