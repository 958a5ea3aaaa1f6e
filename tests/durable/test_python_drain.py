"""A draining Python worker hands its attempts back, with no retry used and no effect repeated."""

import pytest
from durable.python_support import (
    alone,
    begin_drain,
    deploy,
    printed,
    statuses,
    until_suspended,
    until_waiting,
    wordy,
)
from harness.crew import Crew, output
from harness.provider import Answer, Gate
from harness.waiting import until

from ripieno import Client

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def client(server):
    with Client(server.address) as made:
        yield made


@pytest.mark.parametrize("agent", ["builder", "plain_builder"])
def test_three_redeploys_let_each_running_step_finish_and_use_no_retry(rig, server, client, agent):
    task = client.submit(alone(agent, retries=0), ["a", "b", "c", "d", "e", "f", "g"])
    workers = []
    for _ in range(3):
        workers.append(worker := deploy(rig, server))
        worker.until(lambda worker=worker: worker.stdout, "a step to begin")
        begin_drain(worker)
        for gate in worker.stdout.split()[1::2]:
            rig.write(gate, "")
        assert worker.wait() == 0
    for gate in "abcdefg":
        rig.write(gate, "")
    workers.append(deploy(rig, server))

    pids = [worker.pid for worker in workers]
    assert output(task) == pids[:3] + [pids[3]] * 4
    begun = [line for worker in workers for line in worker.stdout.splitlines() if line.startswith("at ")]
    assert begun == [f"at {gate}" for gate in "abcdefg"]
    assert statuses(task) == ["released"] * 3 + ["succeeded"]


@pytest.mark.parametrize("agent", ["waiter", "plain_waiter"])
def test_a_handler_that_waits_is_handed_back_at_once(rig, server, client, agent):
    first = deploy(rig, server, GRACE=600)
    task = client.submit(alone(agent, retries=0))
    until_waiting(task)

    assert first.terminate() == 0

    deploy(rig, server)
    task.signal("go", 7)
    assert output(task) == [7, ""]
    assert "Traceback" not in first.stderr


def test_a_step_beside_a_wait_is_recorded_first(rig, server, client):
    first = deploy(rig, server)
    task = client.submit(alone("builder_that_waits", retries=0), "a")
    printed(first, "at a")
    until_waiting(task)

    begin_drain(first)
    rig.write("a", "")
    assert first.wait() == 0

    deploy(rig, server)
    task.signal("go", 7)
    assert output(task) == [7, first.pid]


@pytest.mark.parametrize("agent", ["loop", "plain_loop"])
@pytest.mark.parametrize("stream", [False, True], ids=["chat", "chat_stream"])
def test_a_model_call_in_flight_is_recorded_first(rig, agent, stream):
    provider, gate, crew = rig.provider(wordy()), Gate(), Crew()
    provider.script(Answer("the slow one", gate=gate))
    server = rig.server(provider.config())
    crew.agent(name="effect")(lambda ctx, input: None)
    rig.enter_context(crew.serving(server))
    first = deploy(rig, server)
    task = rig.enter_context(Client(server.address)).submit(alone(agent, retries=0), {"stream": stream})
    until(lambda: provider.calls)

    begin_drain(first)
    gate.open()
    assert first.wait() == 0

    deploy(rig, server)
    assert output(task)[0] == "the slow one"
    assert len(provider.calls) == 20
    assert statuses(task) == ["released", "succeeded"]


def test_a_handler_that_makes_no_call_may_finish(rig, server, client):
    worker = deploy(rig, server)
    task = client.submit(alone("unjournalled", retries=0), "a")
    printed(worker, "at a")

    begin_drain(worker)
    rig.write("a", "")

    assert (output(task), worker.wait()) == (worker.pid, 0)


@pytest.mark.parametrize(("agent", "input"), [("unjournalled", "a"), ("builder", ["a"])])
def test_what_outlasts_the_grace_period_is_handed_back(rig, server, client, agent, input):
    first = deploy(rig, server, GRACE=0.2)
    task = client.submit(alone(agent, retries=0), input)
    printed(first, "at a")

    assert first.terminate() == 0

    rig.write("a", "")
    second = deploy(rig, server)
    assert output(task) in (second.pid, [second.pid])
    assert statuses(task) == ["released", "succeeded"]


def test_a_step_goes_back_to_the_version_that_began_it_while_that_is_connected(rig):
    server = rig.server('[server]\nsuspend_after = "200ms"')
    client = rig.enter_context(Client(server.address))
    old = deploy(rig, server, VERSION="1")
    tasks = [client.submit(alone("waiter")) for _ in range(6)]
    for task in tasks:
        until_suspended(task)
    deploy(rig, server, VERSION="2")

    for task in tasks[:5]:
        task.signal("go")
    assert [output(task) for task in tasks[:5]] == [[None, "1"]] * 5

    assert old.terminate() == 0
    tasks[5].signal("go")
    assert output(tasks[5]) == [None, "2"]
    assert [attempt.version for attempt in tasks[5].attempts("one")] == ["1", "2"]
