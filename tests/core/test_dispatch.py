"""Slots, and who gets a free one."""

import json

from harness.api import pb
from harness.server import output_of
from harness.waiting import until

ONE = "steps: {a: {agent: echo, input: '${{ input }}'}}"
MANY = "steps: {each: {for_each: '${{ range(input) | list }}', agent: echo, input: '${{ item }}'}}"


def serve(raw, count):
    """Echoes `count` assignments, one after another, and returns them."""
    served = []
    for _ in range(count):
        served.append(raw.take())
        raw.answer(served[-1], output_json=served[-1].input_json)
    return served


def test_each_worker_gets_as_much_as_it_has_slots_and_the_rest_is_queued(rig, server):
    two = rig.raw_worker(server, {"echo": {"slots": 2, "version": "1"}}, worker_name="two")
    three = rig.raw_worker(server, {"echo": {"slots": 3, "version": "2"}}, worker_name="three")
    task_id = server.submit(MANY, 8)
    until(lambda: len(two.assignments) + len(three.assignments) == 5)

    agent = server.agents()["echo"]
    assert (agent.spec.slots, agent.spec.version, agent.queued) == (5, "2", 3)
    assert {each.name: each.slots for each in agent.workers} == {"two": 2, "three": 3}
    serve(two, 5)
    serve(three, 3)
    assert output_of(server.wait(task_id)) == {"each": list(range(8))}


def test_a_cancelled_attempt_frees_its_slot_at_once_and_its_result_is_stale(rig, server):
    raw = rig.raw_worker(server)
    cancelled, queued = server.submit(ONE), server.submit(ONE)
    first = raw.take()

    server.api.CancelTask(task_id=cancelled)

    assert raw.take().message.task_id == queued
    assert until(lambda: raw.cancellations)[0].attempt_id == first.attempt_id
    assert raw.succeed(first).stale
    assert server.task(cancelled).status == pb.TASK_STATUS_CANCELLED


def test_a_free_slot_goes_to_the_highest_priority(rig, server):
    for priority in ["low", "normal", "high"]:
        server.submit({"steps": {"group": {"priority": priority, "steps": {"a": {"agent": "echo"}}}}})

    served = serve(rig.raw_worker(server), 3)

    assert [each.message.priority for each in served] == [
        pb.PRIORITY_HIGH,
        pb.PRIORITY_NORMAL,
        pb.PRIORITY_LOW,
    ]


def test_priority_also_orders_the_steps_of_one_task(rig, server):
    raw = rig.raw_worker(server)
    server.submit(
        "steps: {c: {agent: echo, priority: low}, b: {agent: echo}, a: {agent: echo, priority: high}}"
    )

    assert [each.step for each in serve(raw, 3)] == ["a", "b", "c"]


def test_a_large_task_does_not_starve_a_small_one(rig, server):
    raw = rig.raw_worker(server)
    large = server.submit(MANY, 5000)
    serve(raw, 3)
    small = server.submit("steps: {a: {agent: echo}, b: {agent: echo, after: a}, c: {agent: echo, after: b}}")

    served = [each.message.task_id for each in serve(raw, 7)]

    assert (served.count(small), served.count(large)) == (3, 4)
    assert server.task(small).status == pb.TASK_STATUS_SUCCEEDED


def test_a_result_that_is_sent_twice_is_recorded_once(rig, server):
    raw = rig.raw_worker(server)
    task_id = server.submit(ONE)
    assignment = raw.take()

    assert [raw.succeed(assignment, word).stale for word in ["first", "second"]] == [False, True]
    assert [json.loads(event.output.json) for event in server.events(task_id, "step.succeeded")] == ["first"]


def test_a_draining_worker_gets_no_more_work(rig, server):
    leaving = rig.raw_worker(server, {"echo": {"slots": 4}})
    leaving.send(drain=True)
    until(lambda: leaving.drained)

    task_id = server.submit(ONE)

    assert server.steps(task_id)["a"].status == pb.STEP_STATUS_QUEUED
    assert rig.raw_worker(server).take().message.task_id == task_id
    assert leaving.assignments == []
