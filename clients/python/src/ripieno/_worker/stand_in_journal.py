"""Answers a handler's steps and waits in the server's place, for `ripieno.testing`."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote

from google.protobuf.message import Message as Proto

from ripieno import _json
from ripieno._records import Budget
from ripieno._worker.attempts import Attempt
from ripieno.v1 import journal_pb2, types_pb2

if TYPE_CHECKING:
    from ripieno._worker.stand_in import Seen


class JournalStandIn:
    """No time passes: a wait gets its answer at once or, if there is none, its timeout."""

    def __init__(
        self,
        signals: Mapping[str, Iterable[object]],
        answers: Iterable[object],
        approvals: Iterable[bool],
        results: Iterable[tuple[str, object]],
        budget: Budget,
    ) -> None:
        self._signals = {name: _in_order(f"signals[{name!r}]", values) for name, values in signals.items()}
        self._answers = _in_order("answers", answers)
        self._approvals = _in_order("approvals", approvals)
        self._budget = budget
        self._waits = 0
        counts: Counter[str] = Counter()
        self._results: dict[tuple[str, int], str] = {}
        for name, value in results:
            self._results[name, counts[name]] = _json.encode(value).decode()
            counts[name] += 1

    def call(self, attempt: Attempt, request: Proto, seen: "Seen") -> Proto:
        match request:
            case journal_pb2.GetResultRequest(place=place):
                text = "" if place.scope else self._results.get((place.key, place.occurrence), "")
                return journal_pb2.GetResultResponse(value_json=text)
            case journal_pb2.RecordResultRequest(place=place):
                # As on the server, what is inside a step gives way to its result.
                if not place.scope and not request.failed:
                    seen.results.append((place.key, _json.decode(request.value_json)))
                return journal_pb2.RecordResultResponse()
            case journal_pb2.WaitRequest(peek=True):
                return journal_pb2.WaitResponse()
            case journal_pb2.WaitRequest():
                response = self._wait(request, seen)
                response.step = f"{attempt.assignment.step}:wait[{self._waits}]"
                self._waits += 1
                return response
            case journal_pb2.GetRemainingBudgetRequest():
                left = types_pb2.Limit(**dataclasses.asdict(self._budget))
                return journal_pb2.GetRemainingBudgetResponse(remaining=left)
            case journal_pb2.GetSignalUrlRequest():
                return journal_pb2.GetSignalUrlResponse(path=f"/v1/signals/{quote(request.name, safe='')}")
        return journal_pb2.AbandonWaitResponse()

    def _wait(self, request: journal_pb2.WaitRequest, seen: "Seen") -> journal_pb2.WaitResponse:
        match request.WhichOneof("what"):
            case "sleep":
                seen.sleeps.append(request.sleep.ToTimedelta())
                return journal_pb2.WaitResponse(output_json="null")
            case "signal":
                seen.waits.append(request.signal)
                argument, what = "signals", request.signal
                value = next(self._signals.get(request.signal, iter(())), ...)
            case "question":
                seen.questions.append(request.question.text)
                argument, what, value = "answers", request.question.text, next(self._answers, ...)
            case _:
                content = _json.decode(request.approval.content_json)
                seen.approvals.append((request.approval.text, content))
                argument, what, value = "approvals", request.approval.text, next(self._approvals, ...)
                if not value:
                    return _failed("rejected", f"{what!r} was rejected")
                if value is not ...:
                    value = {"approved": True, "comment": "", "value": content}
        if value is not ...:
            return journal_pb2.WaitResponse(output_json=_json.encode(value).decode())
        if request.HasField("timeout"):
            return _failed("timeout", f"the wait for {what!r} timed out")
        raise AssertionError(f"`{argument}` has nothing for {what!r}, and the wait has no timeout")


def _in_order(argument: str, values: Iterable[object]) -> Iterator[object]:
    if isinstance(values, (str, Mapping)):
        raise TypeError(f"`{argument}` is a list, such as [{values!r}]")
    return iter(values)


def _failed(code: str, message: str) -> journal_pb2.WaitResponse:
    return journal_pb2.WaitResponse(error=types_pb2.Error(code=code, message=message))
