"""What the blocking and the async client send, and how they read the answers."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message as Proto

from ripieno import _json
from ripieno._errors import TaskFailed
from ripieno.v1 import audit_pb2, memory_pb2, provenance_pb2, stats_pb2, task_pb2, types_pb2

Plan = str | os.PathLike[str] | Mapping[str, Any]
Submission = TypeVar("Submission", task_pb2.SubmitTaskRequest, task_pb2.RunTaskRequest)

# A frozen node keeps its connections open, so only a short wait tells it from a long task.
LONGEST_WAIT_S = 5.0

_ENDED = (task_pb2.TASK_STATUS_SUCCEEDED, task_pb2.TASK_STATUS_FAILED, task_pb2.TASK_STATUS_CANCELLED)


def submission(
    request: Submission,
    plan: Plan,
    input: object,
    task_id: str | None,
    metadata: Mapping[str, str] | None,
    conversation: str | None = None,
    user: str | None = None,
) -> Submission:
    """Fills in `request`. It always names its task, which makes it safe to send twice."""
    request.task_id = task_id or new_task_id()
    set_plan(request, plan)
    if input is not ...:
        request.input_json = _json.encode(input, "input").decode()
    if metadata:
        request.metadata.update(metadata)
    if conversation is not None or user is not None:
        request.conversation, request.user = named("conversation", conversation), named("user", user)
    return request


def set_plan(request: Submission | stats_pb2.AdvisePlanRequest, plan: Plan) -> None:
    if isinstance(plan, str) and is_name(plan):
        request.plan_name = plan
    else:
        request.plan = plan_text(plan)


def named(what: str, name: str | None) -> str:
    """To the server an empty name is none, which would lift a user's budget or list everyone's tasks."""
    if name == "":
        raise ValueError(f"`{what}` is empty")
    return name or ""


def is_remembered(request: Proto) -> bool:
    """Whether the server knows `request` when it comes again, so that a conflict is never with itself."""
    return isinstance(request, (task_pb2.SubmitTaskRequest, task_pb2.RunTaskRequest))


def new_task_id() -> str:
    # Ids that sort by time keep the store's index appending.
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def is_name(plan: str) -> bool:
    if "\n" in plan or plan.startswith("{"):
        raise ValueError("a plan is a path, a dict or a stored plan's name, not the text of a plan")
    return not (plan.endswith((".yaml", ".yml", ".json")) or os.path.dirname(plan) or os.path.isfile(plan))


def plan_text(plan: Plan) -> str:
    if isinstance(plan, Mapping):
        return _json.encode(dict(plan), "plan").decode()
    path = Path(plan)
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8; save it in that encoding ({error})") from None


def limit(tokens: int | None, usd: float | None, calls: int | None) -> types_pb2.Limit | None:
    given = types_pb2.Limit(tokens=tokens, nano_usd=None if usd is None else round(usd * 1e9), calls=calls)
    return given if given.ListFields() else None


def time_limit_s(request: Proto, answer_s: float) -> float | None:
    """How long a node may take over `request`, given how long it may take over one that does not wait."""
    if isinstance(request, (task_pb2.RunTaskRequest, task_pb2.GetTaskRequest)):
        return request.wait.ToMilliseconds() / 1000 + answer_s
    if isinstance(request, (memory_pb2.SearchMemoryRequest, stats_pb2.AdvisePlanRequest)):
        # A search waits for the index, which may be taking in a large import. Advice reads many tasks.
        return 10 * answer_s
    is_long = isinstance(request, (provenance_pb2.ReplayStepRequest, audit_pb2.EraseTaskRequest))
    return None if is_long else answer_s


def waited_in_vain(request: Proto, response: Any) -> bool:
    """Whether the server held `request` for the longest wait, and the task did not end."""
    return (
        isinstance(request, (task_pb2.RunTaskRequest, task_pb2.GetTaskRequest))
        and request.wait.ToSeconds() >= LONGEST_WAIT_S
        and not has_ended(response.task)
    )


def has_ended(task: task_pb2.Task) -> bool:
    return task.status in _ENDED


def output(task: task_pb2.Task) -> Any:
    """The output of a task that has ended, or its failure or erasure as an exception."""
    if task.status != task_pb2.TASK_STATUS_SUCCEEDED or task.HasField("error"):
        raise TaskFailed(task.error.code, task.error.message, task.task_id)
    return _json.decode(task.output_json)


class Wait:
    """Splits the wait for a task's end into requests of a bounded length."""

    def __init__(self, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s
        self._end = None if timeout_s is None else time.monotonic() + timeout_s

    def limit(self, request: task_pb2.RunTaskRequest | task_pb2.GetTaskRequest) -> None:
        """Sets how long the server holds `request`."""
        seconds = LONGEST_WAIT_S
        if self._end is not None:
            seconds = min(seconds, max(self._end - time.monotonic(), 0.0))
        request.wait.FromMilliseconds(int(seconds * 1000))

    def check(self, task: task_pb2.Task) -> None:
        if self._end is not None and time.monotonic() >= self._end:
            reasons = "".join(f"; {reason}" for reason in task.waiting_for)
            raise TimeoutError(f"task {task.task_id} is still going after {self._timeout_s:g} s{reasons}")
