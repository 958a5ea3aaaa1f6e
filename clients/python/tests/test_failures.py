import builtins
import pickle

import pytest

from ripieno import BudgetExhausted, Fatal, ProviderError, RipienoError, TaskFailed
from ripieno._worker.failures import raised

BROKE = BudgetExhausted("budget_exhausted", "no money")


def caused_by(cause):
    error = RuntimeError("the framework failed")
    error.__cause__ = cause
    return error


def with_body(body):
    error = RuntimeError("402")
    error.body = body
    return error


@pytest.mark.parametrize(
    ("error", "code", "message", "fatal"),
    [
        (ValueError("bad"), "", "ValueError: bad", False),
        (KeyError(), "", "KeyError", False),
        (Fatal("hopeless"), "", "hopeless", True),
        (BROKE, "budget_exhausted", "no money", True),
        (RipienoError("unbounded_call", "no price"), "unbounded_call", "no price", True),
        (ProviderError("provider_error", "500"), "provider_error", "500", False),
        (caused_by(BROKE), "budget_exhausted", "no money", True),
        (with_body({"code": "budget_exhausted", "message": "m"}), "budget_exhausted", "m", True),
        (with_body({"error": {"code": "permission_denied", "message": "m"}}), "permission_denied", "m", True),
        (with_body({"error": "teapot"}), "", "RuntimeError: 402", False),
        (TaskFailed("budget_exhausted", "m", "t"), "", "TaskFailed: task t: budget_exhausted: m", False),
        (ValueError("a\udcffb"), "", "ValueError: a\\udcffb", False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_exception_becomes_a_failure(error, code, message, fatal):
    failure = raised(error)
    assert (failure.code, failure.message, failure.fatal) == (code, message, fatal)


def test_an_exception_group_shows_its_members():
    group = getattr(builtins, "ExceptionGroup", None) or __import__("exceptiongroup").ExceptionGroup
    assert raised(group("tasks", [ValueError("bad"), BROKE])).code == "budget_exhausted"
    assert "ValueError: bad" in raised(group("tasks", [ValueError("bad")])).message


def test_causes_that_form_a_circle_are_read_once():
    first = ValueError("first")
    first.__cause__ = caused_by(first)
    assert raised(first).message == "ValueError: first"


def test_a_long_message_is_cut_between_characters():
    assert raised(Fatal("好" * 100_000)).message == "好" * (16 * 1024 // 3)


def test_errors_cross_process_boundaries():
    copy = pickle.loads(pickle.dumps(TaskFailed("timeout", "too slow", "t1")))
    assert (copy.code, copy.message, copy.task_id) == ("timeout", "too slow", "t1")
