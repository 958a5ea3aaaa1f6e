"""What each party to a run saw. Plain records, with no tie to the server's code or its API."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any


def amount(tokens=0, nano_usd=0, calls=0):
    return Counter(tokens=tokens, nano_usd=nano_usd, calls=calls)


def brief(value):
    """The value with a digest in place of each long string, which is as good for comparing."""
    if isinstance(value, dict):
        return {key: brief(each) for key, each in value.items()}
    if isinstance(value, list):
        return [brief(each) for each in value]
    if isinstance(value, str) and len(value) > 1000:
        return f"{value[:30]}… {len(value)} characters, {hashlib.sha256(value.encode()).hexdigest()}"
    return value


@dataclass
class Order:
    """A task that a client means to submit."""

    task: str
    plan: dict
    input: Any = None
    # Each is a status and an error code.
    endings: tuple = (("succeeded", ""),)
    # The steps that agents run, all of which succeed if the task does.
    steps: tuple = ()
    # A step whose input has, as `previous`, another's output.
    reads: dict = field(default_factory=dict)
    # By step, with "" for the task.
    budgets: dict = field(default_factory=dict)
    cancel_after: float | None = None
    # By step, in brief, what an agent returns for an input that is too large for its worker to note.
    outputs: dict = field(default_factory=dict)
    # Of a loop: each makes one model call, one call of the agent `effect` and one recorded step.
    turns: int = 0
    # The signals that its waits need. Each is a value, which is also its id, and the seconds before it.
    signals: dict = field(default_factory=dict)


@dataclass
class Reply:
    """What a client was told of a task. `status` may also be "not_found"."""

    task: str
    status: str
    code: str = ""
    output: Any = None
    spent: Counter = field(default_factory=amount)
    held: Counter = field(default_factory=amount)
    # A submission's reply said that the task is new.
    created: bool = False
    # When the client asked, and when it had the reply.
    ask_time: float = 0
    time: float = 0


@dataclass
class Execution:
    """One run of a handler, as its worker noted it."""

    task: str
    step: str
    attempt: int
    idempotency_key: str
    previous: Any = None
    # Both are None unless the handler returned.
    output: Any = None
    end_time: float | None = None
    # What names this attempt and no other: a digest of its key and, if the worker sees it, its id.
    tokens: tuple = ()


@dataclass
class Stepped:
    """One run of the function of a loop's step, as its worker noted it."""

    task: str
    step: str
    attempt: int
    turn: str


@dataclass
class Request:
    """A model call that reached the provider, and what the provider would bill for it."""

    task: str
    step: str
    agent: str
    usage: Counter


@dataclass
class Entry:
    """An event of the log."""

    task: str
    sequence: int
    type: str
    hash: str = ""
    time: float = 0
    step: str = ""
    agent: str = ""
    attempt: int = 0
    output: Any = None
    code: str = ""
    call: str = ""
    hold: Counter = field(default_factory=amount)
    charge: Counter = field(default_factory=amount)
    estimated: bool = False
    # Of a loop, such as "turn 3": on the start of its model call, and on the result of its step.
    turn: str = ""

    @property
    def mark(self):
        return self.task, self.sequence, self.hash


@dataclass
class Restore:
    """A backup took the store's place at `time`, while no node ran."""

    time: float
    # The replaced log, from a point before the backup was taken to its end.
    tail: list[Entry]


@dataclass
class Account:
    """An agent's budget: the limit in the config, and the totals that the server gives at the end."""

    limit: dict
    spent: Counter
    held: Counter


@dataclass
class Evidence:
    orders: dict[str, Order]
    # In the order in which each task's client heard them.
    replies: list[Reply]
    executions: list[Execution]
    requests: list[Request]
    # The marks of the events that each watcher received during the run, less those that it gave up.
    watched: dict[str, list[tuple]]

    # The rest is read once the faults are over.
    tasks: dict[str, Reply]
    accounts: dict[str, Account]
    log: list[Entry]
    exported: list[tuple]
    flaws: list[str]
    restores: list[Restore] = field(default_factory=list)
    stepped: list[Stepped] = field(default_factory=list)
    # By watcher, the marks of the events that it gave up because their cursors were refused.
    refused: dict[str, list[tuple]] = field(default_factory=dict)
    # By number, the tasks that each message was last acknowledged with.
    published: dict[int, list[str]] = field(default_factory=dict)
    # What should never happen under these faults: a process that exits by itself, an `INTERNAL` error.
    surprises: list[str] = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    # Calls that got no answer, by gRPC's code.
    setbacks: Counter = field(default_factory=Counter)
