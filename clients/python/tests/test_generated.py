"""`make test` runs the suite on both the oldest and the newest dependencies."""

import dataclasses
import importlib
import pkgutil
from datetime import datetime, timezone

import pytest

import ripieno
import ripieno.v1
from ripieno import _convert
from ripieno.v1 import budget_pb2, conversation_pb2, event_pb2, task_pb2, types_pb2


def test_every_service_has_a_stub():
    names = [module.name for module in pkgutil.iter_modules(ripieno.v1.__path__)]
    stubs = [
        getattr(importlib.import_module(f"ripieno.v1.{name}_grpc"), f"{service}Stub")
        for name in names
        if name.endswith("_pb2")
        for service in importlib.import_module(f"ripieno.v1.{name}").DESCRIPTOR.services_by_name
    ]
    assert "TaskServiceStub" in [stub.__name__ for stub in stubs]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (ripieno.BudgetInfo, budget_pb2.Budget),
        (ripieno.ConversationInfo, conversation_pb2.ConversationInfo),
        (ripieno.Turn, conversation_pb2.Turn),
        (ripieno.Event, event_pb2.Event),
        (ripieno.ModelCall, event_pb2.ModelCall),
        (ripieno.Message, types_pb2.Message),
        (ripieno.Step, task_pb2.Step),
        (ripieno.TaskInfo, task_pb2.Task),
    ],
)
def test_a_record_has_every_field_of_its_message(record, message):
    expected = {field.name.removesuffix("_json") for field in message.DESCRIPTOR.fields}
    # The server sets `Step.dropped` only for a request that the SDK never makes.
    assert {field.name for field in dataclasses.fields(record)} == expected - {"dropped"}


def test_absent_fields_are_none_and_times_are_utc():
    event = _convert.event(event_pb2.Event(time={"seconds": 86400}, fraction=0, message={"priority": 3}))
    assert event.time == datetime(1970, 1, 2, tzinfo=timezone.utc)
    assert (event.fraction, event.message.priority) == (0, "high")
    assert (event.error, event.retry_time, event.detail, event.message.deadline) == (None, None, None, None)


def test_a_status_from_a_later_release_is_readable():
    assert _convert.task_info(task_pb2.Task(status=task_pb2.TASK_STATUS_WAITING)).status == "waiting"
    assert _convert.task_info(task_pb2.Task(status=99)).status == "unspecified"
