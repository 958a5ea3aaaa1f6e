"""Contexts with which to unit-test a handler, with no server."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timezone
from typing import Any

from ripieno import _json
from ripieno._memory import Layer
from ripieno._records import Budget, Feedback
from ripieno._worker.attempts import Attempt
from ripieno._worker.context import Context, SyncContext, _BaseContext
from ripieno._worker.stand_in import Seen, StandIn
from ripieno._worker.stand_in_journal import JournalStandIn
from ripieno._worker.stand_in_tool import answering
from ripieno.v1 import agent_pb2, types_pb2


class _Fake(_BaseContext):
    def __init__(
        self,
        *,
        agents: Mapping[str, Callable[[Any], object]] | None = None,
        tools: Mapping[str, Callable[[Any], object]] | None = None,
        replies: Iterable[str | Exception] = (),
        memory: Mapping[Layer, Mapping[str, object]] | None = None,
        signals: Mapping[str, Iterable[object]] | None = None,
        answers: Iterable[object] = (),
        approvals: Iterable[bool] = (),
        results: Iterable[tuple[str, object]] = (),
        budget: Budget | None = None,
        feedback: Feedback | None = None,
        metadata: Mapping[str, str] | None = None,
        task_id: str = "task",
        step: str = "step",
        attempt: int = 1,
        isolated: bool = False,
    ) -> None:
        """`agents` and `tools` are plain functions of the input, and `replies` the model's, in order.

        `signals`, `answers` and `approvals` are what the waits get, in order. `results` are those that an
        earlier attempt recorded, as `seen.results` lists them.
        """
        message = types_pb2.Message(
            message_id=f"{task_id}/{attempt}",
            task_id=task_id,
            sender="@coordinator",
            type="assignment",
            priority=types_pb2.PRIORITY_NORMAL,
            retry_count=attempt - 1,
            metadata=metadata,
        )
        message.time.FromDatetime(datetime.now(timezone.utc))
        assignment = agent_pb2.Assignment(
            step=step,
            attempt=attempt,
            idempotency_key=f"{task_id}/{step}".encode().hex(),
            feedback_json="" if feedback is None else _json.encode(feedback).decode(),
            message=message,
            has_results=True,
            isolated=isolated,
        )
        journal = JournalStandIn(signals or {}, answers, approvals, results, budget or Budget())
        self._stand_in = StandIn(agents or {}, tools or {}, replies, memory or {}, journal)
        super().__init__(Attempt(assignment), self._stand_in.live, self._stand_in)

    @property
    def base_url(self) -> str:
        raise RuntimeError("a fake context has no `base_url`; its `replies` answer `chat` and `chat_stream`")

    @property
    def seen(self) -> Seen:
        """What the handler has done so far."""
        return self._stand_in.seen(self._attempt)


class FakeContext(_Fake, Context):
    """For an `async` handler."""


class FakeSyncContext(_Fake, SyncContext):
    """For a plain handler."""


def real_tool(function: Callable[..., Any], **context: Any) -> Callable[[Any], Any]:
    """An entry for `tools` that runs a function under `@worker.tool`, with its arguments checked.

    The function gets a fake context of its own, made with `context`. Nobody is asked to confirm.
    """
    return answering(function, lambda is_async: (FakeContext if is_async else FakeSyncContext)(**context))
