"""Tasks that outlive the processes that were running them."""

import socket

import grpc
import pytest
from harness.api import pb
from harness.provider import Answer, Gate
from harness.server import output_of
from harness.waiting import until

LEASE = '[server]\nlease = "2s"\n'

CHAIN = """
steps:
  first: {agent: echo, input: 1}
  second: {agent: echo, input: {gate: g, output: "${{ steps.first.output + 1 }}"}}
  third: {agent: echo, input: "${{ steps.second.output + 1 }}"}
output: ${{ steps.third.output }}
"""


def executions(worker, task_id):
    return [record["step"] for record in worker.started(task_id)]


@pytest.mark.parametrize("finishes", ["during the outage", "after it"])
def test_a_task_finishes_after_kill_9_of_the_server_and_no_step_runs_again(rig, server, language, finishes):
    worker = rig.worker(server, language=language)
    task_id = server.submit(CHAIN)
    until(lambda: worker.started(task_id, step="second"))

    server.kill()
    if finishes == "during the outage":
        worker.open_gate("g")
        until(lambda: worker.records("finished", task_id, step="second"))
    server.start()
    worker.open_gate("g")

    assert output_of(server.wait(task_id)) == 3
    assert executions(worker, task_id) == ["first", "second", "third"]
    assert not server.api.VerifyAudit().flaws


def test_a_task_finishes_after_kill_9_of_its_worker_and_no_finished_step_runs_again(rig, language):
    server = rig.server(LEASE)
    killed = rig.worker(server, language=language)
    task_id = server.submit(CHAIN)
    until(lambda: killed.started(task_id, step="second"))

    killed.kill()
    killed.open_gate("g")
    worker = rig.worker(server, language=language)

    assert output_of(server.wait(task_id)) == 3
    assert executions(worker, task_id) == ["first", "second", "second", "third"]
    assert [event.error.code for event in server.events(task_id, "attempt.failed")] == ["worker_lost"]


def test_a_loop_finishes_after_kill_9_of_both_server_and_worker(rig):
    server = rig.server(LEASE)
    killed = rig.worker(server, language="go")
    items = [{"gate": "g", "output": 5} if index == 5 else index for index in range(10)]
    plan = "steps: {each: {for_each: '${{ input }}', concurrency: 1, agent: echo, input: '${{ item }}'}}"
    task_id = server.submit(plan, items)
    until(lambda: killed.started(task_id, step="each[5]"))

    server.kill()
    killed.kill()
    killed.open_gate("g")
    worker = rig.worker(server.start(), language="go")

    assert output_of(server.wait(task_id)) == {"each": list(range(10))}
    assert executions(worker, task_id) == [f"each[{index}]" for index in sorted([*range(10), 5])]


def test_deadlines_and_retry_times_outlive_the_server(rig, server):
    raw = rig.raw_worker(server)
    retried = server.submit("steps: {a: {agent: echo, backoff: 500ms}}")
    first = raw.take()
    # Or the retry could come due, and go to this worker, before the server sees it leave.
    raw.send(drain=True)
    until(lambda: raw.drained)
    raw.fail(first)
    raw.close()
    timed = server.submit("timeout: 500ms\nsteps: {a: {agent: absent}}")

    server.kill()
    raw = rig.raw_worker(server.start())

    retry = raw.take()
    assert retry.attempt == 2
    assert (
        retry.message.time.ToMilliseconds()
        >= server.event(retried, "attempt.failed").retry_time.ToMilliseconds()
    )
    assert server.wait(timed).error.code == "timeout"


def test_sigterm_stops_the_server_despite_a_worker_a_watcher_and_a_silent_socket(rig):
    # The grace is longer than the test waits, so the server must not sit it out for any of the three.
    server = rig.server('[server]\nshutdown_grace = "60s"')
    worker = rig.worker(server, language="go")
    task_id = server.submit(CHAIN)
    until(lambda: worker.started(task_id, step="second"))
    rig.enter_context(socket.create_connection(("127.0.0.1", server.port)))
    watcher = server.watch(task_id)
    seen = [next(watcher)]

    assert server.terminate() == 0

    with pytest.raises(grpc.RpcError) as ended:
        for event in watcher:
            seen.append(event)
    assert ended.value.code() == grpc.StatusCode.UNAVAILABLE
    server.start()
    worker.open_gate("g")
    assert output_of(server.wait(task_id)) == 3
    assert executions(worker, task_id) == ["first", "second", "third"]
    assert seen + server.events(task_id, cursor=seen[-1].cursor) == server.events(task_id)


def test_a_model_call_that_never_ends_holds_up_sigterm_only_for_the_grace_period(rig, provider):
    provider.answer = Answer(gate=Gate())
    server = rig.server('[server]\nshutdown_grace = "300ms"\nlease = "2s"\n' + provider.config())
    worker = rig.worker(server, language="go")
    task_id = server.submit("steps: {a: {agent: echo, input: {chat: {max_tokens: 20}}, backoff: 1ms}}")
    until(lambda: provider.calls)

    assert server.terminate() == 0

    provider.answer = Answer()
    task = server.start().wait(task_id)
    assert (output_of(task), task.spent.calls, task.held) == ({"a": "ok"}, 2, pb.Amount())
    assert sorted(event.call.estimated for event in server.events(task_id, "call.ended")) == [False, True]
    assert worker.running
