"""The command line and both SDKs move on to the next address."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness.environment import CLOSED_ADDRESS, LOCAL
from harness.server import json_lines, output_of
from harness.waiting import until
from harness.workers import LANGUAGES

from tests.cluster.cases import EACH_STEP_ONCE, NO_AGENT, THREE_STEPS, addresses, executions

pytestmark = pytest.mark.stores("postgres")

FOLLOWERS = Path(__file__).parent / "followers"
FAULTS = ["kill", "freeze"]


@pytest.fixture(scope="module")
def followers():
    """By language, a program that submits a plan, and prints each event's number and then the output."""
    binary = LOCAL / "bin" / "test-follower"
    subprocess.run(["go", "build", "-buildvcs=false", "-o", binary, "."], cwd=FOLLOWERS, check=True)
    return {"python": [sys.executable, "-u", FOLLOWERS / "follow.py"], "go": [binary]}


def test_the_command_line_passes_over_an_address_where_nothing_listens(rig, server):
    plan = rig.write("plan.yaml", NO_AGENT)
    done = server.cli("--server", f"{CLOSED_ADDRESS},{server.address}", "run", plan, "--input", "5")
    assert json.loads(done.stdout) == 5


@pytest.mark.parametrize("fault", FAULTS)
def test_clients_follow_a_task_across_the_loss_of_their_node_and_see_each_event_once(rig, followers, fault):
    victim, survivor = rig.server(), rig.server()
    worker = rig.worker(survivor, language="go")
    plan = rig.write("plan.yaml", THREE_STEPS)
    env = {"RIPIENO_SERVER": addresses(victim, survivor)}
    sdks = {name: rig.process(*command, plan, name, env=env) for name, command in followers.items()}
    run = rig.background_cli(victim, "run", plan, "--id", "cli", env=env)
    until(lambda: len(worker.started(step="held")) == 3)
    watch = rig.background_cli(victim, "--json", "task", "watch", "cli", env=env)
    until(lambda: all(client.stdout for client in [watch, *sdks.values()]))

    getattr(victim, fault)()
    worker.open_gate("g")
    # This one starts with its first address already lost.
    late = rig.background_cli(victim, "task", "wait", "cli", env=env)

    for client in [run, watch, late, *sdks.values()]:
        assert client.wait() == 0, client.stderr
    numbers = [event.sequence for event in survivor.events("cli")]
    assert (json.loads(run.stdout), json.loads(late.stdout)) == (3, 3)
    assert [int(event["sequence"]) for event in json_lines(watch.stdout)] == numbers
    for name, client in sdks.items():
        assert json_lines(client.stdout) == [*numbers, {"output": 3}], name
    assert len(survivor.api.ListTasks().tasks) == 3


@pytest.mark.parametrize("fault", [*FAULTS, "terminate"])
def test_workers_take_their_running_attempts_to_another_node(rig, fault):
    victim, survivor = (rig.server('[server]\nlease = "6s"') for _ in range(2))
    workers = {}
    for language in LANGUAGES:
        workers[language] = rig.worker(
            victim, [language], language=language, address=addresses(victim, survivor)
        )
        survivor.submit(THREE_STEPS.replace("echo", language), task_id=language)
    until(lambda: len(workers["go"].started(step="held")) == len(workers))

    getattr(victim, fault)()
    for language in LANGUAGES:
        assert survivor.event(language, "attempt.adopted").worker_id == workers[language].worker_id
    workers["go"].open_gate("g")

    for language, worker in workers.items():
        assert output_of(survivor.wait(language)) == 3
        assert executions(worker, language) == EACH_STEP_ONCE


def test_a_program_served_by_the_command_line_moves_to_another_node(rig):
    victim, survivor = rig.server(), rig.server()
    env = {"RIPIENO_SERVER": addresses(victim, survivor)}
    rig.background_cli(victim, "agent", "exec", "echo", "--", "cat", env=env)
    assert json.loads(survivor.cli("agent", "call", "echo", "--input", "1").stdout) == 1

    victim.kill()

    assert json.loads(survivor.cli("agent", "call", "echo", "--input", "2").stdout) == 2
