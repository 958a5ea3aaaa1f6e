from types import SimpleNamespace

import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from ripieno import BudgetExhausted, InvalidArgument, RipienoError, Unavailable
from ripieno._client.nodes import Nodes
from ripieno._endpoints import Address
from ripieno._retry import Ending, Retries, backoff_s

A, B, C = (Address.parse(host) for host in "abc")


def ending(status, reason=None, retry_ms=None):
    details = status_pb2.Status()
    if reason:
        details.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason, domain="ripieno"))
    if retry_ms:
        details.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"nanos": retry_ms * 10**6}))
    trailers = [("grpc-status-details-bin", details.SerializeToString())]
    call = SimpleNamespace(code=lambda: status, details=lambda: "why", trailing_metadata=lambda: trailers)
    return Ending.of(call, A)


DOWN = ending(StatusCode.UNAVAILABLE)
FROZEN = ending(StatusCode.DEADLINE_EXCEEDED)


@pytest.mark.parametrize(
    ("status", "reason", "kind", "code"),
    [
        (StatusCode.RESOURCE_EXHAUSTED, "BUDGET_EXHAUSTED", BudgetExhausted, "budget_exhausted"),
        (StatusCode.INVALID_ARGUMENT, "INVALID_PLAN", InvalidArgument, "invalid_plan"),
        (StatusCode.DEADLINE_EXCEEDED, "TIMEOUT", RipienoError, "timeout"),
        (StatusCode.INTERNAL, "INTERNAL", RipienoError, "internal"),
        (StatusCode.ABORTED, "FROM_A_LATER_RELEASE", RipienoError, "from_a_later_release"),
        (StatusCode.UNIMPLEMENTED, None, RipienoError, "unimplemented"),
    ],
)
def test_a_refusal_is_final_and_keeps_its_code(status, reason, kind, code):
    with pytest.raises(RipienoError) as caught:
        Retries(1, 30).delay_after(ending(status, reason))
    assert (type(caught.value), caught.value.code, caught.value.message) == (kind, code, "why")


def test_an_overloaded_node_is_given_the_delay_that_it_asks_for():
    overloaded = ending(StatusCode.RESOURCE_EXHAUSTED, "OVERLOADED", retry_ms=800)
    assert 0.8 <= Retries(1, 30).delay_after(overloaded) <= 1.0
    assert not overloaded.node_failed


def test_retries_end_after_their_time_which_a_success_renews():
    clock = iter([0, 20, 100, 120, 131])
    retries = Retries(1, 30, clock.__next__)
    retries.delay_after(DOWN)
    retries.delay_after(DOWN)
    retries.succeeded()
    retries.delay_after(DOWN)
    retries.delay_after(DOWN)
    with pytest.raises(Unavailable, match="no answer from http://a:7717"):
        retries.delay_after(DOWN)


def test_every_node_is_tried_however_short_the_time():
    retries = Retries(3, 0)
    retries.delay_after(DOWN)
    retries.delay_after(DOWN)
    with pytest.raises(Unavailable):
        retries.delay_after(DOWN)


def test_patience_grows_only_once_every_node_has_been_silent():
    retries, patience = Retries(2, 30), []
    for failure in (DOWN, DOWN, FROZEN, FROZEN):
        retries.delay_after(failure)
        patience.append(retries.patience)
    assert patience == [1, 1, 1, 2]


def test_backoff_grows_by_rounds_to_a_second():
    assert backoff_s(2, nodes=3) <= 0.05
    assert 0.5 <= backoff_s(10**6, nodes=3) <= 1.0


def test_calls_that_fail_together_move_on_by_one_node():
    nodes = Nodes([A, B, C], lambda address: object())
    first = nodes.current()
    nodes.report(*first, DOWN)
    nodes.report(*first, DOWN)
    assert nodes.current()[0] == B


def test_only_a_silent_connection_is_replaced():
    nodes = Nodes([A], lambda address: object())
    first = nodes.current()
    nodes.report(*first, DOWN)
    assert nodes.current() == first
    nodes.report(*first, FROZEN)
    assert nodes.current() != first
