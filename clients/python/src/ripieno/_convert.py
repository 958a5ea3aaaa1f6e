"""Turns the API's messages into the SDK's records, and words into its enums."""

from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any, TypeVar

from google.protobuf.message import Message as Proto
from google.protobuf.timestamp_pb2 import Timestamp

from ripieno._json import decode_optional
from ripieno._records import (
    Amount,
    Approval,
    Attempt,
    Call,
    Claim,
    Difference,
    ElementCounts,
    Event,
    Failure,
    Grounding,
    Hop,
    MemoryEntry,
    Message,
    ModelCall,
    Payload,
    Replay,
    Reply,
    SourceRef,
    Step,
    TaskInfo,
    TextSpan,
    TimeSpan,
    Tool,
    Trace,
)
from ripieno.v1 import agent_pb2, event_pb2, model_pb2, provenance_pb2, task_pb2, tool_pb2, types_pb2

T = TypeVar("T")


def _optional(wire: Proto, field: str, convert: Callable[[Any], T]) -> T | None:
    return convert(getattr(wire, field)) if wire.HasField(field) else None


def word(wire: Proto, field: str) -> str:
    """TASK_STATUS_RUNNING becomes "running". A value from a later release becomes "unspecified"."""
    enum = wire.DESCRIPTOR.fields_by_name[field].enum_type
    assert enum is not None
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    value = enum.values_by_number.get(getattr(wire, field), enum.values_by_number[0])
    return str(value.name).removeprefix(prefix).lower()


def number(enum: Any, what: str, text: str) -> Any:
    """The reverse of `word`, for an argument named `what`."""
    unspecified, *values = enum.DESCRIPTOR.values
    prefix = unspecified.name.removesuffix("UNSPECIFIED")
    numbers = {value.name.removeprefix(prefix).lower(): value.number for value in values}
    if text not in numbers:
        raise ValueError(f"`{what}` is one of {', '.join(numbers)}, not {text!r}")
    return numbers[text]


def confidence(wire: types_pb2.Message | provenance_pb2.Hop | agent_pb2.AttemptResult) -> str | None:
    return word(wire, "confidence") if wire.confidence else None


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
        priority=word(wire, "priority"),
        reply_to=wire.reply_to,
        hop_count=wire.hop_count,
        retry_count=wire.retry_count,
        time=_time(wire.time),
        deadline=_optional(wire, "deadline", _time),
        payload=_optional(wire, "payload", _payload),
        metadata=dict(wire.metadata),
        source_refs=[SourceRef(ref.uri, _optional(ref, "text", _payload)) for ref in wire.source_refs],
        confidence=confidence(wire),
    )


def approval(wire: types_pb2.Approval) -> Approval:
    return Approval(
        approval_id=wire.approval_id,
        task_id=wire.task_id,
        step=wire.step,
        kind=word(wire, "kind"),
        question=wire.question,
        content=_optional(wire, "content", _payload),
        time=_time(wire.time),
        deadline=_optional(wire, "deadline", _time),
        unsupported=list(wire.unsupported),
        schema=_optional(wire, "schema", _payload),
    )


def memory_entry(wire: types_pb2.MemoryEntry) -> MemoryEntry:
    return MemoryEntry(
        layer=word(wire, "layer"),
        space=wire.space,
        key=wire.key,
        version=wire.version,
        value=_optional(wire, "value", _payload),
        writer=wire.writer,
        task_id=wire.task_id,
        step=wire.step,
        time=_optional(wire, "time", _time),
        expire_time=_optional(wire, "expire_time", _time),
    )


def tool(wire: tool_pb2.Tool) -> Tool:
    return Tool(wire.name, wire.description, decode_optional(wire.input_schema_json), wire.confirm)


def reply(wire: model_pb2.Reply) -> Reply:
    return Reply(
        text=wire.text,
        finish_reason=wire.finish_reason,
        tool_calls=decode_optional(wire.tool_calls_json) or [],
        call=_model_call(wire.call),
        raw=decode_optional(wire.raw_json),
        message=decode_optional(wire.message_json) or {"role": "assistant", "content": wire.text},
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
        approval=_optional(wire, "approval", approval),
        memory=_optional(wire, "memory", memory_entry),
        tool=wire.tool,
        unsupported=list(wire.unsupported),
        feedback=_optional(wire, "feedback", _payload),
        traceback=_optional(wire, "traceback", _payload),
    )


def _span(wire: task_pb2.TimeSpan) -> TimeSpan:
    return TimeSpan(_time(wire.start_time), _optional(wire, "end_time", _time))


def _elements(wire: task_pb2.ElementCounts) -> ElementCounts:
    return ElementCounts(
        _optional(wire, "total", int), wire.open, wire.succeeded, wire.failed, wire.cancelled
    )


def step(wire: task_pb2.Step) -> Step:
    return Step(
        step=wire.step,
        status=word(wire, "status"),
        agent=wire.agent,
        attempts=wire.attempts,
        start_time=_optional(wire, "start_time", _time),
        end_time=_optional(wire, "end_time", _time),
        input=_optional(wire, "input", _payload),
        output=_optional(wire, "output", _payload),
        error=_optional(wire, "error", _failure),
        spent=_amount(wire.spent),
        tool=wire.tool,
        unsupported=list(wire.unsupported),
        step_id=wire.step_id,
        parent_id=wire.parent_id,
        superseded=wire.superseded,
        forced_by=wire.forced_by,
        cached=wire.cached,
        queue_time=wire.queue_time.ToTimedelta(),
        queue_spans=[_span(span) for span in wire.queue_spans],
        elements=_optional(wire, "elements", _elements),
        first_draft=_optional(wire, "first_draft", _payload),
        approval=_optional(wire, "approval", approval),
    )


def attempt(wire: task_pb2.Attempt) -> Attempt:
    return Attempt(
        attempt=wire.attempt,
        agent=wire.agent,
        version=wire.version,
        worker_id=wire.worker_id,
        worker_name=wire.worker_name,
        start_time=_time(wire.start_time),
        end_time=_optional(wire, "end_time", _time),
        status=wire.status,
        error=_optional(wire, "error", _failure),
        traceback=wire.traceback,
        log_lines=list(wire.log_lines),
    )


def call(wire: task_pb2.Call) -> Call:
    return Call(
        step=wire.step,
        attempt=wire.attempt,
        start_time=_time(wire.start_time),
        model_call=_optional(wire, "model_call", _model_call),
        tool=wire.tool,
        request=_optional(wire, "request", _payload),
        reply=_optional(wire, "reply", _payload),
        error=_optional(wire, "error", _failure),
    )


def task_info(wire: task_pb2.Task) -> TaskInfo:
    return TaskInfo(
        task_id=wire.task_id,
        status=word(wire, "status"),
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
        awaited_signals=list(wire.awaited_signals),
        metadata=dict(wire.metadata),
        input=_optional(wire, "input", _payload),
        plan=_optional(wire, "plan", _payload),
        unsupported=list(wire.unsupported),
        erased=wire.erased,
        conversation=wire.conversation,
        user=wire.user,
        isolated=wire.isolated,
    )


def _hop(wire: provenance_pb2.Hop) -> Hop:
    return Hop(
        uri=wire.uri,
        sources=list(wire.sources),
        origin=wire.origin,
        excerpt=wire.excerpt,
        author=wire.author,
        version=wire.version,
        tool=wire.tool,
        models=list(wire.models),
        spent=_amount(wire.spent),
        confidence=confidence(wire),
        unsupported=list(wire.unsupported),
        document=wire.document,
        task_id=wire.task_id,
        unverified=wire.unverified,
    )


def _claim(wire: provenance_pb2.Claim) -> Claim:
    return Claim(
        text=wire.span.text,
        pointer=wire.span.pointer,
        start=wire.span.start,
        end=wire.span.end,
        verdict=word(wire, "verdict"),
        passage=wire.passage or None,
        source=wire.source or None,
        document=wire.document or None,
    )


def grounding(wire: provenance_pb2.ListClaimsResponse) -> Grounding:
    marks = [TextSpan(mark.text, mark.pointer, mark.start, mark.end) for mark in wire.marks]
    return Grounding(marks, [_claim(claim) for claim in wire.claims])


def trace(wire: provenance_pb2.TraceTaskResponse) -> Trace:
    return Trace([_hop(hop) for hop in wire.hops], wire.truncated)


def replay(wire: provenance_pb2.ReplayStepResponse) -> Replay:
    differences = [Difference(each.path, each.recorded_json, each.replayed_json) for each in wire.differences]
    return Replay(task_info(wire.task), decode_optional(wire.recorded_output_json), differences)
