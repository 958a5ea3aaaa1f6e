"""What the server tells of tasks, events and model calls, as plain data. The protos describe each field."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypedDict


class Issue(TypedDict):
    item: str
    detail: str


class Feedback(TypedDict):
    """An earlier output of the step, and why it was sent back."""

    output: Any
    issues: list[Issue]


@dataclass(frozen=True, slots=True)
class Amount:
    """What model calls have used, or may use."""

    tokens: int
    nano_usd: int
    calls: int

    @property
    def usd(self) -> float:
        return self.nano_usd / 1e9


@dataclass(frozen=True, slots=True)
class Failure:
    code: str
    message: str


@dataclass(frozen=True, slots=True)
class Payload:
    """A piece of users' JSON. `json` is empty if it is large; `Task.load` gives the value either way."""

    digest: str
    size_bytes: int
    json: str
    preview: str


@dataclass(frozen=True, slots=True)
class Message:
    """The envelope of something said between the coordinator, agents and models."""

    message_id: str
    task_id: str
    sender: str
    receiver: str
    type: str
    priority: str
    reply_to: str
    hop_count: int
    retry_count: int
    time: datetime
    deadline: datetime | None
    payload: Payload | None
    metadata: dict[str, str]


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One request to a provider."""

    call_id: str
    model: str
    provider: str
    hold: Amount
    charge: Amount
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int
    reasoning_tokens: int
    estimated: bool
    overrun: Amount | None
    latency: timedelta
    model_version: str


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's answer. `tool_calls` are in OpenAI's shape, and `raw` is in the provider's own."""

    text: str
    finish_reason: str
    tool_calls: list[dict[str, Any]]
    call: ModelCall
    raw: Any


@dataclass(frozen=True, slots=True)
class Event:
    """A fact in the log or, with a `sequence` of zero, live output."""

    task_id: str
    sequence: int
    cursor: str
    time: datetime
    type: str
    actor: str
    step: str
    part: str
    agent: str
    attempt: int
    message: Message | None
    input: Payload | None
    output: Payload | None
    error: Failure | None
    call: ModelCall | None
    worker_id: str
    retry_time: datetime | None
    text: str
    fraction: float | None
    detail: Any
    hash: str


@dataclass(frozen=True, slots=True)
class Step:
    """`status` is `queued`, `running`, `succeeded`, `failed`, `skipped` or `cancelled`."""

    step: str
    status: str
    agent: str
    attempts: int
    start_time: datetime | None
    end_time: datetime | None
    input: Payload | None
    output: Payload | None
    error: Failure | None
    spent: Amount


@dataclass(frozen=True, slots=True)
class TaskInfo:
    """`status` is `running`, `waiting`, `succeeded`, `failed` or `cancelled`."""

    task_id: str
    status: str
    plan_name: str
    plan_version: int
    owner: str
    create_time: datetime
    end_time: datetime | None
    output: Any
    error: Failure | None
    spent: Amount
    held: Amount
    waiting_for: list[str]
    metadata: dict[str, str]
    input: Payload | None
    plan: Payload | None
