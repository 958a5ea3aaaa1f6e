"""What a handler waits for, and what it asks about its own task."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration as WireDuration
from pydantic import PydanticUserError, TypeAdapter

from ripieno import _durations, _json
from ripieno._durations import Duration
from ripieno._endpoints import Address
from ripieno._errors import WaitTimeout, child_failure
from ripieno._exchange import Exchange, request_id
from ripieno._records import Budget, Verdict
from ripieno._worker import places
from ripieno._worker.schemas import Schema
from ripieno.v1 import journal_pb2
from ripieno.v1.journal_pb2 import ApprovalRequest, QuestionRequest, WaitRequest


def signal(name: str, timeout: Duration | None) -> Exchange[Any]:
    return _wait(WaitRequest(signal=name), timeout)


def sleep(duration: Duration) -> Exchange[None]:
    return _wait(WaitRequest(sleep=_duration("`duration`", duration)), None)


def ask(question: str, schema: Any, timeout: Duration | None, key: str | None) -> Exchange[Any]:
    """`schema` is a JSON Schema or a type."""
    text = ""
    decode: Callable[[str], Any] = _json.decode
    if isinstance(schema, Mapping):
        text = _json.encode(dict(schema), "schema").decode()
    elif schema is not None:
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(schema)
            text, decode = Schema(adapter, "validation").text, adapter.validate_json
        except PydanticUserError as error:
            raise TypeError(f"`schema` is a JSON Schema, or a type that has a JSON form: {error}") from None
    request = WaitRequest(question=QuestionRequest(text=question, schema_json=text), place=places.named(key))
    return _wait(request, timeout, decode)


def approval(text: str, content: object, timeout: Duration | None) -> Exchange[Verdict]:
    asked = ApprovalRequest(text=text, content_json=_json.encode(content, "content").decode())
    return _wait(WaitRequest(approval=asked), timeout)


def budget() -> Exchange[Budget]:
    response: journal_pb2.GetRemainingBudgetResponse = yield journal_pb2.GetRemainingBudgetRequest()
    left = {field.name: value for field, value in response.remaining.ListFields()}
    return Budget(left.get("tokens"), left.get("nano_usd"), left.get("calls"))


def signal_url(name: str, first_address: Address) -> Exchange[str]:
    response: journal_pb2.GetSignalUrlResponse = yield journal_pb2.GetSignalUrlRequest(name=name)
    return f"{response.base_url.rstrip('/') or first_address}{response.path}"


def _wait(
    request: WaitRequest, timeout: Duration | None, decode: Callable[[str], Any] = _json.decode
) -> Exchange[Any]:
    request.request_id = request_id()
    if timeout is not None:
        request.timeout.CopyFrom(_duration("`timeout`", timeout))
    response: journal_pb2.WaitResponse = yield request
    if response.error.code == "timeout":
        raise WaitTimeout(response.error.code, response.error.message, response.step)
    if response.HasField("error"):
        raise child_failure(response.error.code, response.error.message, response.step)
    return decode(response.output_json or "null")


def _duration(what: str, value: Duration) -> WireDuration:
    # The time that is left until a fixed moment may have run out by a later attempt.
    wire = WireDuration()
    wire.FromTimedelta(max(_durations.parse(what, value), timedelta(0)))
    return wire
