"""Turns the API's messages into the SDK's records."""

from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any, TypeVar

from google.protobuf.message import Message as Proto
from google.protobuf.timestamp_pb2 import Timestamp

from ripieno._json import decode_optional
from ripieno._records import Amount, Event, Failure, Message, ModelCall, Payload, Reply, Step, TaskInfo
from ripieno.v1 import event_pb2, model_pb2, task_pb2, types_pb2

T = TypeVar("T")


def _optional(wire: Proto, field: str, convert: Callable[[Any], T]) -> T | None:
    return convert(getattr(wire, field)) if wire.HasField(field) else None


def _word(wire: Proto, field: str) -> str:
    """TASK_STATUS_RUNNING becomes "running". A value from a later release becomes "unspecified"."""
    enum = wire.DESCRIPTOR.fields_by_name[field].enum_type
    assert enum is not None
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    value = enum.values_by_number.get(getattr(wire, field), enum.values_by_number[0])
    return str(value.name).removeprefix(prefix).lower()


def _time(wire: Timestamp) -> datetime:
    return wire.ToDatetime(timezone.utc)


def _amount(wire: types_pb2.Amount) -> Amount:
    return Amount(wire.tokens, wire.nano_usd, wire.calls)


def _failure(wire: types_pb2.Error) -> Failure:
    return Failure(wire.code, wire.message)


def _payload(wire: types_pb2.Payload) -> Payload:
    return Payload(wire.digest, wire.size_bytes, wire.json, wire.preview)


def _model_call(wire: event_pb2.ModelCall) -> ModelCall:
    return ModelCall(
        call_id=wire.call_id,
        model=wire.model,
        provider=wire.provider,
        hold=_amount(wire.hold),
        charge=_amount(wire.charge),
        input_tokens=wire.input_tokens,
        cached_input_tokens=wire.cached_input_tokens,
        output_tokens=wire.output_tokens,
        reasoning_tokens=wire.reasoning_tokens,
        estimated=wire.estimated,
        overrun=_optional(wire, "overrun", _amount),
        latency=wire.latency.ToTimedelta(),
        model_version=wire.model_version,
    )


def message(wire: types_pb2.Message) -> Message:
    return Message(
        message_id=wire.message_id,
        task_id=wire.task_id,
        sender=wire.sender,
        receiver=wire.receiver,
        type=wire.type,
        priority=_word(wire, "priority"),
        reply_to=wire.reply_to,
        hop_count=wire.hop_count,
        retry_count=wire.retry_count,
        time=_time(wire.time),
        deadline=_optional(wire, "deadline", _time),
        payload=_optional(wire, "payload", _payload),
        metadata=dict(wire.metadata),
    )


def reply(wire: model_pb2.Reply) -> Reply:
    return Reply(
        text=wire.text,
        finish_reason=wire.finish_reason,
        tool_calls=decode_optional(wire.tool_calls_json) or [],
        call=_model_call(wire.call),
        raw=decode_optional(wire.raw_json),
    )


def event(wire: event_pb2.Event) -> Event:
    return Event(
        task_id=wire.task_id,
        sequence=wire.sequence,
        cursor=wire.cursor,
        time=_time(wire.time),
        type=wire.type,
        actor=wire.actor,
        step=wire.step,
        part=wire.part,
        agent=wire.agent,
        attempt=wire.attempt,
        message=_optional(wire, "message", message),
        input=_optional(wire, "input", _payload),
        output=_optional(wire, "output", _payload),
        error=_optional(wire, "error", _failure),
        call=_optional(wire, "call", _model_call),
        worker_id=wire.worker_id,
        retry_time=_optional(wire, "retry_time", _time),
        text=wire.text,
        fraction=_optional(wire, "fraction", float),
        detail=decode_optional(wire.detail_json),
        hash=wire.hash,
    )


def step(wire: task_pb2.Step) -> Step:
    return Step(
        step=wire.step,
        status=_word(wire, "status"),
        agent=wire.agent,
        attempts=wire.attempts,
        start_time=_optional(wire, "start_time", _time),
        end_time=_optional(wire, "end_time", _time),
        input=_optional(wire, "input", _payload),
        output=_optional(wire, "output", _payload),
        error=_optional(wire, "error", _failure),
        spent=_amount(wire.spent),
    )


def task_info(wire: task_pb2.Task) -> TaskInfo:
    return TaskInfo(
        task_id=wire.task_id,
        status=_word(wire, "status"),
        plan_name=wire.plan_name,
        plan_version=wire.plan_version,
        owner=wire.owner,
        create_time=_time(wire.create_time),
        end_time=_optional(wire, "end_time", _time),
        output=decode_optional(wire.output_json),
        error=_optional(wire, "error", _failure),
        spent=_amount(wire.spent),
        held=_amount(wire.held),
        waiting_for=list(wire.waiting_for),
        metadata=dict(wire.metadata),
        input=_optional(wire, "input", _payload),
        plan=_optional(wire, "plan", _payload),
    )
