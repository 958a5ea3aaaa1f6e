import pytest

from ripieno import Cancelled, Context, SyncContext
from ripieno._worker.attempts import Attempts, Outbox
from ripieno.v1.agent_pb2 import Assignment, AttemptResult, ConnectRequest

MIB = 1 << 20


def connect(attempts):
    """The frames of a new stream. An idle one yields heartbeats."""
    outbox = Outbox(lambda: None)
    attempts.attach(outbox)
    return iter(outbox.take_frame, None)


def assign(attempts, *ids):
    return attempts.add([Assignment(attempt_id=id) for id in ids])


def finish(attempts, attempt, output="1"):
    attempts.finish(attempt, AttemptResult(attempt_id=attempt.id, output_json=output))


def until_idle(frames):
    return list(iter(frames.__next__, ConnectRequest()))


def result_ids(frame):
    return [result.attempt_id for result in frame.results]


def test_a_result_is_news_at_once_unless_results_are_held():
    attempts, sent = Attempts(), []
    outbox = Outbox(lambda: outbox.has_news and sent.append(result_ids(outbox.take_frame())))
    attempts.attach(outbox)
    a, b, c = assign(attempts, "a", "b", "c")
    finish(attempts, a)
    flush = attempts.hold()
    finish(attempts, b)
    finish(attempts, c)
    assert sent == [["a"]]
    flush()
    assert sent == [["a"], ["b", "c"]]


def test_results_share_a_frame_and_only_running_attempts_are_reported_as_received():
    attempts = Attempts()
    frames = connect(attempts)
    a, b, _ = assign(attempts, "a", "b", "c")
    finish(attempts, b)
    finish(attempts, a)
    [frame] = until_idle(frames)
    assert result_ids(frame) == ["b", "a"]
    assert frame.received_attempt_ids == ["c"]


def test_a_result_is_sent_on_every_stream_until_it_is_acknowledged():
    attempts = Attempts()
    first = connect(attempts)
    a, b = assign(attempts, "a", "b")
    finish(attempts, a)
    assert result_ids(next(first)) == ["a"]
    attempts.detach()
    finish(attempts, b)
    assert attempts.ids() == ["a", "b"]
    assert result_ids(next(connect(attempts))) == ["a", "b"]
    attempts.acknowledge(["a"])
    assert result_ids(next(connect(attempts))) == ["b"]


def test_a_cancelled_attempt_is_forgotten_and_its_result_dropped():
    attempts = Attempts()
    frames = connect(attempts)
    [a] = assign(attempts, "a")
    assert attempts.cancel(["a", "unknown"]) == [a]
    finish(attempts, a)
    assert attempts.ids() == []
    assert result_ids(next(frames)) == []


def test_only_a_frame_with_a_single_result_exceeds_a_mebibyte():
    attempts = Attempts()
    frames = connect(attempts)
    sizes = [300_000] * 5 + [3 * MIB] + [10] * 3
    for attempt, size in zip(assign(attempts, *"abcdefghi"), sizes, strict=True):
        finish(attempts, attempt, "1" * size)
    sent = until_idle(frames)
    assert [id for frame in sent for id in result_ids(frame)] == list("abcdefghi")
    assert [result_ids(frame) for frame in sent if frame.ByteSize() > MIB] == [["f"]]


def test_a_long_delta_is_split_and_arrives_whole_before_the_result():
    attempts = Attempts()
    frames = connect(attempts)
    [a] = assign(attempts, "a")
    text = "你好🙂" * 300_000
    Context(a, attempts.live, None).stream(text)
    finish(attempts, a)
    sent = until_idle(frames)
    assert "".join(progress.delta for frame in sent for progress in frame.progress) == text
    assert max(frame.ByteSize() for frame in sent) < MIB
    assert result_ids(sent[-1]) == ["a"]


def test_a_fraction_is_kept_between_0_and_1():
    attempts = Attempts()
    frames = connect(attempts)
    ctx = Context(*assign(attempts, "a"), attempts.live, None)
    for fraction in (None, 0, 1.0000001, float("nan")):
        ctx.progress("working", fraction)
    fractions = [p.fraction if p.HasField("fraction") else None for p in next(frames).progress]
    assert fractions == [None, 0, 1, None]


def test_a_plain_handlers_calls_raise_once_it_is_cancelled():
    attempts = Attempts()
    ctx = SyncContext(*assign(attempts, "a"), attempts.live, None)
    ctx.progress("working")
    attempts.cancel(["a"])
    assert ctx.cancelled
    with pytest.raises(Cancelled):
        ctx.progress("working")


def test_drain_is_asked_for_once():
    outbox = Outbox(lambda: None)
    outbox.drain()
    assert until_idle(iter(outbox.take_frame, None)) == [ConnectRequest(drain=True)]
