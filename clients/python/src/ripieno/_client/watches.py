"""How the streams of a task are read, across broken connections. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from ripieno import _convert, _json
from ripieno._errors import TaskFailed
from ripieno._records import Event
from ripieno.v1 import event_pb2, reply_pb2

T_co = TypeVar("T_co", covariant=True)


class Watch(Protocol[T_co]):
    @property
    def request(self) -> Any:
        """What to send on the next connection."""

    def read(self, response: Any, is_first: bool) -> Sequence[T_co]:
        """What the caller is to get. `is_first` says that the response is the first of its connection."""


class EventWatch:
    def __init__(self, task_id: str, cursor: str, types: Sequence[str], agent: str) -> None:
        types = [types] if isinstance(types, str) else types
        self.request = event_pb2.WatchEventsRequest(
            task_id=task_id, cursor=cursor, types=types, agent=agent, heartbeats=True
        )

    def read(self, response: event_pb2.WatchEventsResponse, is_first: bool) -> list[Event]:
        self.request.cursor = response.cursor or self.request.cursor
        return [_convert.event(event) for event in response.events]


@dataclass(frozen=True, slots=True)
class TextEvent:
    """A change to a task's reply: `delta`, `reset`, `waiting` or `done`. `delta` is the text that was added.

    The other fields are as things then stand. `text` is the whole reply so far, and `question` is empty
    unless one is open.
    """

    type: str
    delta: str = ""
    text: str = ""
    question: str = ""
    question_id: str = ""
    schema: Any = None
    awaits_approval: bool = False


class TextWatch:
    def __init__(self, task_id: str) -> None:
        self.request = reply_pb2.WatchReplyRequest(task_id=task_id)
        self._shown = TextEvent("reset")
        self._waiting = reply_pb2.ReplyWaiting()
        self._may_still_wait = False

    def read(self, response: reply_pb2.WatchReplyResponse, is_first: bool) -> list[TextEvent]:
        kind = response.WhichOneof("event")
        self._may_still_wait |= is_first
        events = []
        if (is_first or kind == "reset") and self._shown.text:
            events.append(self._show("reset", text=""))
        if kind == "delta":
            events.append(self._show("delta", delta=response.delta, text=self._shown.text + response.delta))
        elif kind == "done":
            if response.done.HasField("error"):
                raise TaskFailed(response.done.error.code, response.done.error.message, self.request.task_id)
            events.append(TextEvent("done", text=response.done.text))
        elif kind == "waiting" or (kind is None and self._may_still_wait):
            # A new connection tells of a wait before its first heartbeat. One that is already known is not
            # passed on, as the caller would answer it twice.
            self._may_still_wait = False
            if response.waiting != self._waiting:
                self._waiting = waiting = response.waiting
                event = self._show(
                    "waiting",
                    question=waiting.question,
                    question_id=waiting.question_id,
                    schema=_json.decode_optional(waiting.schema_json),
                    awaits_approval=waiting.awaits_approval,
                )
                events.append(event)
        return events

    def _show(self, type: str, delta: str = "", **changes: Any) -> TextEvent:
        self._shown = replace(self._shown, type=type, delta=delta, **changes)
        return self._shown
