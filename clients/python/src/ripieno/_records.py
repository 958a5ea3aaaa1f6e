"""What the server tells of tasks, events and model calls, as plain data. The protos describe each field."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

# Pydantic refuses typing's own before Python 3.12.
from typing_extensions import TypedDict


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
class Budget:
    """What is left of the tightest budget in each unit. `None` means that it has no limit."""

    tokens: int | None = None
    nano_usd: int | None = None
    calls: int | None = None

    @property
    def usd(self) -> float | None:
        return None if self.nano_usd is None else self.nano_usd / 1e9


class Verdict(TypedDict):
    """An approver's yes. `value` is the content, or what the approver put in its place."""

    approved: bool
    comment: str
    value: Any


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
class SourceRef:
    """Something that an input or an output came from. `text` is set if an agent cites it."""

    uri: str
    text: Payload | None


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
    source_refs: list[SourceRef]
    confidence: str | None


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
    """A model's answer. `tool_calls` are in OpenAI's shape, and `raw` is in the provider's own.

    `message` is the assistant's message, to append to the conversation. It carries the model's reasoning.
    """

    text: str
    finish_reason: str
    tool_calls: list[dict[str, Any]]
    call: ModelCall
    raw: Any
    message: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Approval:
    """A question to a person. `kind` is `step`, `failure`, `tool`, `handler` or `question`."""

    approval_id: str
    task_id: str
    step: str
    kind: str
    question: str
    content: Payload | None
    time: datetime
    deadline: datetime | None
    unsupported: list[str]
    schema: Payload | None = None


class Versioned(NamedTuple):
    """A value in memory. A key with none is at version 0."""

    value: Any
    version: int


@dataclass(frozen=True, slots=True)
class MemoryEntry:
    """One version of one key, and who wrote it. A deletion has no `value`, nor do those before it."""

    layer: str
    space: str
    key: str
    version: int
    value: Payload | None
    writer: str
    task_id: str
    step: str
    time: datetime | None
    expire_time: datetime | None = None


@dataclass(frozen=True, slots=True)
class Hit:
    """A passage of a value in memory. A higher `score` is a better match, within one search."""

    key: str
    version: int
    text: str
    score: float


@dataclass(frozen=True, slots=True)
class Imported:
    """What an import did with one key. If it is `unchanged`, it had this text already."""

    key: str
    version: int
    unchanged: bool


@dataclass(frozen=True, slots=True)
class Tool:
    """With `confirm`, each call waits for a person."""

    name: str
    description: str
    input_schema: Any
    confirm: bool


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
    approval: Approval | None
    memory: MemoryEntry | None
    tool: str
    unsupported: list[str]
    feedback: Payload | None
    traceback: Payload | None = None


@dataclass(frozen=True, slots=True)
class TimeSpan:
    """`end_time` is `None` while it goes on."""

    start_time: datetime
    end_time: datetime | None


@dataclass(frozen=True, slots=True)
class ElementCounts:
    """Of a step with `for_each`. `total` is `None` if its list is erased, or too large to count."""

    total: int | None
    open: int
    succeeded: int
    failed: int
    cancelled: int


@dataclass(frozen=True, slots=True)
class Step:
    """`status` is `queued`, `running`, `waiting`, `succeeded`, `failed`, `skipped` or `cancelled`.

    `parent_id` is the `step_id` of the step that it is inside, or 0. It is `superseded` once a later try,
    draft or remedy has taken its place. `queue_spans` are the last of its waits for a slot. `forced_by` says
    why a prompt agent had to answer with what it had, if it did: `max_turns`, `budget` or `repeated_calls`.
    """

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
    tool: str
    unsupported: list[str]
    step_id: int
    parent_id: int
    superseded: bool
    queue_time: timedelta
    queue_spans: list[TimeSpan]
    elements: ElementCounts | None
    first_draft: Payload | None
    approval: Approval | None
    forced_by: str = ""
    cached: bool = False


@dataclass(frozen=True, slots=True)
class Attempt:
    """`status` is `running`, `succeeded`, `failed`, `cancelled`, `suspended` or `released`."""

    attempt: int
    agent: str
    version: str
    worker_id: str
    worker_name: str
    start_time: datetime
    end_time: datetime | None
    status: str
    error: Failure | None
    traceback: str
    log_lines: list[str]


@dataclass(frozen=True, slots=True)
class Call:
    """A model call, which has `model_call`, or a tool call, which has `tool`."""

    step: str
    attempt: int
    start_time: datetime
    model_call: ModelCall | None
    tool: str
    request: Payload | None
    reply: Payload | None
    error: Failure | None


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
    unsupported: list[str]
    erased: bool
    conversation: str = ""
    user: str = ""
    isolated: bool = False
    awaited_signals: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Hop:
    """A piece of content on the way back from an output. `sources` names other hops by `uri`."""

    uri: str
    sources: list[str]
    origin: bool
    excerpt: str
    author: str
    version: str
    tool: str
    models: list[str]
    spent: Amount
    confidence: str | None
    unsupported: list[str]
    document: str = ""
    task_id: str = ""
    unverified: bool = False


@dataclass(frozen=True, slots=True)
class TextSpan:
    """`text` is `value[start:end]` of the value that the JSON Pointer `pointer` names."""

    text: str
    pointer: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Claim(TextSpan):
    """`verdict` is `supported`, `unsupported`, `unchecked` or `cited`. `source` is a URI, as in a trace."""

    verdict: str
    passage: str | None = None
    source: str | None = None
    document: str | None = None


@dataclass(frozen=True, slots=True)
class Grounding:
    """Where an output's marks stand, and the claims in it that were checked."""

    marks: list[TextSpan]
    claims: list[Claim]


@dataclass(frozen=True, slots=True)
class Trace:
    """What an output came from, nearest first."""

    hops: list[Hop]
    truncated: bool


@dataclass(frozen=True, slots=True)
class Difference:
    """`path` is a JSON Pointer. The sides are JSON text, and empty where that output has nothing."""

    path: str
    recorded_json: str
    replayed_json: str


@dataclass(frozen=True, slots=True)
class Replay:
    """A step run again. `task` has the new output, or an error."""

    task: TaskInfo
    recorded_output: Any
    differences: list[Difference]
