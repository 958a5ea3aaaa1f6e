"""A loop in Go makes each effect once and pays for no finished call twice, whatever interrupts it."""

import itertools
import re
import signal
from collections import Counter

import pytest
from harness.provider import Answer, Gate
from harness.server import output_of
from harness.waiting import until

TURNS = 20
NAMES = [f"turn {turn}" for turn in range(1, TURNS + 1)]


class Scene:
    """A server, a provider that never says the same twice, and workers for the loop and for its effects."""

    def __init__(self, rig):
        self.rig = rig
        self.gate = Gate()
        self._held = set()
        self._wordings = itertools.count()
        self.provider = rig.provider(self._answer)
        self.server = rig.server(f'[server]\nsuspend_after = "200ms"\n{self.provider.config()}')
        # In a process of its own, which no test interrupts.
        self.records = rig.worker(self.server, ["effect"], language="go").records
        self.worker = self.deploy()

    def _answer(self, call):
        answer = Answer(["wording ", str(next(self._wordings))])
        if _turn(call) in self._held:
            self._held.remove(_turn(call))
            answer.gate, answer.gate_after = self.gate, 2 if call.body.get("stream") else 0
        return answer

    def deploy(self, **options):
        return self.rig.worker(self.server, {"looper": options}, language="go")

    def start(self, loop=None, *, hold=None, plan=None, **step):
        """With `hold`, returns once the provider has that turn's first call, which then waits for `gate`."""
        self._held.add(hold)
        step = {"agent": "looper", "input": {"loop": {"turns": TURNS, **(loop or {})}}, **step}
        steps = {"steps": {"work": {"backoff": "1ms", **step}}, "output": "${{ steps.work.output }}"}
        self.task = self.server.submit({**steps, **(plan or {})})
        if hold:
            until(lambda: hold in map(_turn, self.provider.calls))

    def drain(self):
        self.worker.signal(signal.SIGTERM)
        until(lambda: "draining" in self.worker.stderr)

    def attempts(self):
        listed = self.server.api.ListAttempts(task_id=self.task, step="work").attempts
        return [f"{each.status} {each.error.code}".strip() for each in listed]

    def waits(self):
        return [name for name in self.server.steps(self.task) if ":wait" in name]

    def effects(self):
        return [record["input"] for record in self.records("started", agent="effect")]

    def check(self, asked_twice=()):
        """`asked_twice` has the turns whose model call was broken off."""
        replies = output_of(self.server.wait(self.task, timeout=90))
        made = sorted((effect["outputs"][0], effect["previous"]) for effect in self.effects())
        assert made == sorted(zip(NAMES, replies, strict=True))
        assert Counter(record["input"] for record in self.records("stepped")) == Counter(NAMES)
        assert Counter(map(_turn, self.provider.calls)) == Counter([*NAMES, *asked_twice])
        assert len(set(replies)) == TURNS


def _turn(call):
    return re.search(r"turn \d+", call.body["messages"][0]["content"])[0]


@pytest.fixture
def scene(rig):
    return Scene(rig)


def test_an_error(scene):
    scene.start({"fail_at": 11})
    scene.check()
    assert scene.attempts() == ["failed agent_error", "succeeded"]


@pytest.mark.stores("sqlite")
def test_a_timeout(scene):
    scene.start({"hang_at": 11}, timeout="6s")
    scene.check()
    assert scene.attempts() == ["failed timeout", "succeeded"]


def test_an_exhausted_budget_and_a_resume(scene):
    scene.start(plan={"budget": {"calls": 10}})
    assert scene.server.wait(scene.task).error.code == "budget_exhausted"
    assert len(scene.effects()) == 10

    scene.server.api.ResumeTask(task_id=scene.task, budget={"calls": TURNS})
    scene.check()


@pytest.mark.stores("sqlite")
def test_a_worker_that_is_killed(scene):
    scene.start({"hang_at": 11})
    until(lambda: scene.records("hung"))
    scene.worker.kill()
    scene.deploy()
    scene.check()
    assert scene.attempts() == ["failed worker_lost", "succeeded"]


@pytest.mark.parametrize("via", ["chat", "stream", "http"])
def test_a_server_that_is_killed_during_a_model_call(scene, via):
    scene.start({"via": via}, hold="turn 15")
    scene.server.kill()
    scene.server.start()
    scene.check(asked_twice=["turn 15"])


def test_redeploys_during_a_model_call_a_step_and_a_wait_use_no_retry(scene):
    scene.start({"via": "http", "gate_at": 10, "wait_at": [15]}, hold="turn 5", retries=0)
    scene.drain()
    scene.gate.open()
    assert scene.worker.wait() == 0
    assert len(scene.effects()) == 4

    scene.worker = scene.deploy()
    until(lambda: scene.records("stepped", input="turn 10"))
    scene.drain()
    scene.worker.open_gate("step")
    assert scene.worker.wait() == 0
    assert len(scene.effects()) == 10

    scene.worker = scene.deploy()
    until(scene.waits)
    assert scene.worker.terminate() == 0

    scene.deploy()
    scene.server.api.SignalTask(task_id=scene.task, name="go")
    scene.check()
    assert scene.attempts()[:2] == ["released", "released"]


def reword_halfway(scene, loop):
    scene.start({**loop, "wait_at": [11]})
    until(scene.waits)
    assert scene.worker.terminate() == 0
    scene.deploy(version="2", script={"wording": "following"})
    scene.server.api.SignalTask(task_id=scene.task, name="go")


@pytest.mark.stores("sqlite")
def test_named_calls_outlive_a_reworded_prompt(scene):
    reword_halfway(scene, {"named": True})
    scene.check()
    assert "following" in scene.provider.calls[-1].body["messages"][0]["content"]


@pytest.mark.stores("sqlite")
def test_unnamed_calls_diverge_on_a_reworded_prompt_before_any_effect_is_repeated(scene):
    reword_halfway(scene, {})
    assert scene.server.wait(scene.task).error.code == "diverged"
    assert [effect["outputs"][0] for effect in scene.effects()] == NAMES[:10]


def test_goroutines_go_on_after_an_error_and_a_suspension(scene):
    scene.start({"lanes": 4, "turns": 5, "fail_at": 3, "wait_at": [4, 5]})
    for count in (1, 2):
        until(lambda count=count: scene.attempts().count("suspended") == count)
        scene.server.api.SignalTask(task_id=scene.task, name="go")
    scene.check()
    assert scene.attempts() == ["failed agent_error", "suspended", "suspended", "succeeded"]


def test_a_suspended_loop_needs_neither_its_worker_nor_its_server_to_stay(scene):
    scene.start({"lanes": 2, "turns": 10, "wait_at": [6, 16]}, retries=0)
    scene.server.event(scene.task, "attempt.suspended", step="work")
    until(lambda: len(scene.records("stepped")) == 10 and scene.attempts()[-1] == "suspended")
    scene.worker.kill()
    scene.server.kill()
    scene.server.start()
    scene.deploy()
    for _ in range(2):
        scene.server.api.SignalTask(task_id=scene.task, name="go")
    scene.check()
