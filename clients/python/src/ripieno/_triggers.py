"""Publishing to topics, and the triggers of stored plans."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal

from ripieno import _json
from ripieno._exchange import Exchange, pages, request_id
from ripieno._records import Failure
from ripieno.v1 import trigger_pb2, types_pb2


@dataclass(frozen=True, slots=True)
class Published:
    """What a message came to. By plan, `tasks` has the ids of its tasks, and `errors` why it started none."""

    tasks: dict[str, str]
    errors: dict[str, Failure]
    duplicate: bool


@dataclass(frozen=True, slots=True)
class Trigger:
    """One of `cron`, `every` and `topic` is set. `owner` is the key that pays for a schedule's tasks."""

    plan: str
    cron: str
    timezone: str
    every: timedelta | None
    topic: str
    paused: bool
    owner: str
    next_run_time: datetime | None
    last_run_time: datetime | None
    last_task_id: str
    last_skip_time: datetime | None
    last_skip_reason: str


def publish(
    topic: str, value: object, id: str | None, place: types_pb2.JournalPlace | None = None
) -> Exchange[Published]:
    response: trigger_pb2.PublishResponse = yield trigger_pb2.PublishRequest(
        topic=topic,
        value_json="{}" if value is ... else _json.encode(value, "value").decode(),
        id=id or request_id(),
        place=place,
    )
    refused = [each for each in response.deliveries if each.HasField("error")]
    return Published(
        tasks={each.plan: each.task_id for each in response.deliveries if each.task_id},
        errors={each.plan: Failure(each.error.code, each.error.message) for each in refused},
        duplicate=response.duplicate,
    )


def list_triggers() -> Exchange[list[Trigger]]:
    return pages(trigger_pb2.ListTriggersRequest(), lambda page: map(_trigger, page.triggers))


def pause(plan: str) -> Exchange[None]:
    yield trigger_pb2.PauseTriggersRequest(plan=plan)


def resume(plan: str) -> Exchange[None]:
    yield trigger_pb2.ResumeTriggersRequest(plan=plan)


def _trigger(wire: trigger_pb2.Trigger) -> Trigger:
    def time(field: Literal["next_run_time", "last_run_time", "last_skip_time"]) -> datetime | None:
        return getattr(wire, field).ToDatetime(timezone.utc) if wire.HasField(field) else None

    return Trigger(
        plan=wire.plan,
        cron=wire.cron,
        timezone=wire.timezone,
        every=wire.every.ToTimedelta() if wire.HasField("every") else None,
        topic=wire.topic,
        paused=wire.paused,
        owner=wire.owner,
        next_run_time=time("next_run_time"),
        last_run_time=time("last_run_time"),
        last_task_id=wire.last_task_id,
        last_skip_time=time("last_skip_time"),
        last_skip_reason=wire.last_skip_reason,
    )
