"""What a client can ask about conversations."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ripieno import _convert, _durations, _json
from ripieno._client import requests
from ripieno._convert import _failure, _optional, _time
from ripieno._exchange import Exchange, Listing
from ripieno._records import Failure
from ripieno.v1 import conversation_pb2


@dataclass(frozen=True, slots=True)
class ConversationInfo:
    """`owner` is the key that it belongs to. `plan_name` and `update_time` are those of its latest turn."""

    conversation: str
    owner: str
    plan_name: str
    turns: int
    create_time: datetime
    update_time: datetime
    expire_time: datetime | None


@dataclass(frozen=True, slots=True)
class Turn:
    """A message and its reply. `question` is what the next message will answer, or empty."""

    task_id: str
    status: str
    input: Any
    output: Any
    error: Failure | None
    create_time: datetime
    end_time: datetime | None
    question: str
    awaits_approval: bool


@dataclass(frozen=True, slots=True)
class ConversationToken:
    """`token` is the secret for a browser, which sends it as a key."""

    token: str = field(repr=False)
    expire_time: datetime


def conversations() -> Listing[ConversationInfo]:
    return Listing(conversation_pb2.ListConversationsRequest(), lambda page: map(_info, page.conversations))


def info(conversation: str, owner: str) -> Exchange[ConversationInfo]:
    request = conversation_pb2.GetConversationRequest(conversation=conversation, owner=owner)
    return _info((yield request).conversation)


def turns(conversation: str, owner: str) -> Listing[Turn]:
    request = conversation_pb2.ListTurnsRequest(conversation=conversation, owner=owner)
    return Listing(request, lambda page: map(_turn, page.turns))


def token(
    conversation: str, plan: str, user: str | None, expires_in: _durations.Duration | None
) -> Exchange[ConversationToken]:
    request = conversation_pb2.CreateConversationTokenRequest(
        conversation=conversation, plan_name=plan, user=requests.named("user", user)
    )
    if expires_in is not None:
        request.expires_in.FromTimedelta(_durations.parse("expires_in", expires_in))
    made: conversation_pb2.CreateConversationTokenResponse = yield request
    return ConversationToken(made.token, _time(made.expire_time))


def _info(wire: conversation_pb2.ConversationInfo) -> ConversationInfo:
    return ConversationInfo(
        conversation=wire.conversation,
        owner=wire.owner,
        plan_name=wire.plan_name,
        turns=wire.turns,
        create_time=_time(wire.create_time),
        update_time=_time(wire.update_time),
        expire_time=_optional(wire, "expire_time", _time),
    )


def _turn(wire: conversation_pb2.Turn) -> Turn:
    return Turn(
        task_id=wire.task_id,
        status=_convert.word(wire, "status"),
        input=_json.decode_optional(wire.input_json),
        output=_json.decode_optional(wire.output_json),
        error=_optional(wire, "error", _failure),
        create_time=_time(wire.create_time),
        end_time=_optional(wire, "end_time", _time),
        question=wire.question,
        awaits_approval=wire.awaits_approval,
    )
