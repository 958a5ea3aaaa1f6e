"""A loop of twenty model calls and twenty effects goes on from where it was, whatever interrupts it."""

import pytest
from durable.python_support import alone, begin_drain, deploy, printed, statuses, wordy
from harness.crew import Crew, failure, output
from harness.provider import Answer, Gate
from harness.waiting import until

from ripieno import Client

BOTH = pytest.mark.parametrize("agent", ["loop", "plain_loop"])
SQLITE = pytest.mark.stores("sqlite")
# Only for tests that kill something, as any longer pause of a worker also ends its attempts.
SHORT_LEASE = "3s"


class Bench:
    def __init__(self, rig, api="openai", lease="30s"):
        self.rig = rig
        self.provider = rig.provider(wordy())
        config = self.provider.config(api=api)
        self.server = rig.server(f'[server]\nlease = "{lease}"\n{config}')
        self.client = rig.enter_context(Client(self.server.address))
        self.effects = []
        crew = Crew()

        @crew.agent
        async def effect(ctx, input):
            self.effects.append(input)

        rig.enter_context(crew.serving(self.server))

    def deploy(self, **env):
        return deploy(self.rig, self.server, **env)

    def open(self, *gates):
        for gate in gates:
            self.rig.write(gate, "")

    def assert_each_was_done_once(self, task, calls=20, spare_calls=0):
        texts = output(task)
        assert len(set(texts)) == 20
        assert self.effects == [{"turn": turn, "text": text} for turn, text in enumerate(texts, 1)]
        assert calls <= len(self.provider.calls) <= calls + spare_calls


@pytest.fixture
def bench(rig):
    return Bench(rig)


@BOTH
def test_after_an_exception(bench, agent):
    bench.deploy()

    task = bench.client.submit(alone(agent), {"raise_at": 11})

    bench.assert_each_was_done_once(task)
    assert statuses(task) == ["failed", "succeeded"]
    assert task.spent().calls == 20


@SQLITE
@BOTH
def test_after_a_timeout(bench, agent):
    worker = bench.deploy()
    bench.open(*(f"gate-{attempt}" for attempt in range(2, 7)))
    task = bench.client.submit(alone(agent, timeout="3s", retries=5), {"gate_at": 11})
    output(task)
    errors = [attempt.error.code for attempt in task.attempts("one")[:-1]]

    assert set(errors) == {"timeout"}
    # On a slow machine a timeout may strike away from the gate, and cost the model call of that turn.
    bench.assert_each_was_done_once(task, spare_calls=len(errors) - ("at gate-1" in worker.stdout))


@BOTH
def test_after_an_exhausted_budget_and_a_resume(bench, agent):
    bench.deploy()
    task = bench.client.submit({**alone(agent), "budget": {"calls": 10}})
    assert failure(task).code == "budget_exhausted"
    assert len(bench.effects) == 10

    task.resume(calls=20)

    bench.assert_each_was_done_once(task)


@BOTH
def test_after_its_worker_is_killed(rig, agent):
    bench = Bench(rig, lease=SHORT_LEASE)
    first = bench.deploy()
    task = bench.client.submit(alone(agent), {"gate_at": 11})
    printed(first, "at gate-1")

    first.kill()
    bench.open("gate-2")
    bench.deploy()

    bench.assert_each_was_done_once(task)
    assert task.attempts("one")[0].error.code == "worker_lost"


def kill_the_server_in_call_15(bench, agent, input, **env):
    bench.deploy(**env)
    answer = bench.provider.answer
    streamed = input.get("stream") or env.get("LIBRARY") == "anthropic"
    bench.provider.script(
        *[answer] * 14, Answer(["cut ", "off"], gate=Gate(), gate_after=3 if streamed else 0)
    )
    task = bench.client.submit(alone(agent), input)
    until(lambda: len(bench.provider.calls) == 15)

    bench.server.kill()
    bench.server.start()

    bench.assert_each_was_done_once(task, calls=21)


@BOTH
@pytest.mark.parametrize("stream", [False, True], ids=["chat", "chat_stream"])
def test_after_the_server_is_killed_only_the_call_in_flight_is_made_again(rig, agent, stream):
    kill_the_server_in_call_15(Bench(rig, lease=SHORT_LEASE), agent, {"stream": stream})


@SQLITE
@pytest.mark.parametrize(("library", "agent"), [("openai", "loop"), ("anthropic", "plain_loop")])
def test_a_providers_own_client_goes_on_after_the_server_is_killed(rig, library, agent):
    kill_the_server_in_call_15(Bench(rig, library, SHORT_LEASE), agent, {"raise_at": 18}, LIBRARY=library)


def redeploy_halfway(bench, agent, input, **env):
    first = bench.deploy()
    task = bench.client.submit(alone(agent, retries=0), {"gate_at": 11, **input})
    printed(first, "at gate-1")
    begin_drain(first)
    bench.open("gate-1", "gate-2", "gate-3")
    assert first.wait() == 0
    bench.deploy(**env)
    return task


@BOTH
def test_after_a_redeploy(bench, agent):
    task = redeploy_halfway(bench, agent, {})

    bench.assert_each_was_done_once(task)
    assert statuses(task) == ["released", "succeeded"]


@SQLITE
@BOTH
def test_entries_with_keys_survive_a_reworded_prompt(bench, agent):
    task = redeploy_halfway(bench, agent, {"keys": True}, WORDING="Round")

    bench.assert_each_was_done_once(task)


@SQLITE
@BOTH
def test_a_reworded_prompt_without_keys_stops_the_step_before_it_repeats_an_effect(bench, agent):
    task = redeploy_halfway(bench, agent, {}, WORDING="Round")

    assert failure(task).code == "diverged"
    turns = [effect["turn"] for effect in bench.effects]
    assert turns == list(range(1, len(turns) + 1)) and len(turns) < 20

    bench.effects.clear()
    task.resume(fresh=True)
    texts = output(task)
    assert [effect["text"] for effect in bench.effects] == texts
