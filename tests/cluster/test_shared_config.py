"""The nodes of one store have the same limits, prices and grants."""

import pytest

pytestmark = pytest.mark.stores("postgres")

STRICT = '[agents."*"]\nbudget = { usd = 1, per = "day" }\n'


def model(price):
    return (
        '[providers.p]\nbase_url = "http://127.0.0.1:1/v1"\n[models.m]\nprovider = "p"\n'
        f"usd_per_mtok = {{ input = {price}, output = 1 }}\n"
    )


@pytest.mark.parametrize(
    ("running", "joining", "setting"),
    [
        (STRICT, "", "budget under [agents.*]"),
        ("", '[server]\nretention = "1s"', "retention under [server]"),
        (model(5), model(0), "usd_per_mtok under [models.m]"),
    ],
)
def test_a_node_that_differs_from_the_running_ones_does_not_start(rig, running, joining, setting):
    first = rig.server(running)

    process = rig.server(joining, start=False).launch()

    assert process.wait() == 2 and setting in process.stderr and "--new-config" in process.stderr
    assert first.output("steps: {a: {value: 1}}") == {"a": 1}


def test_spelling_and_what_is_a_nodes_own_may_differ(rig):
    first = rig.server(STRICT + model(5))

    second = rig.server('[server]\nlease = "9s"\n[agents."*".budget]\nper = "day"\nusd = 1.0')

    assert [node.output("steps: {a: {value: 1}}") for node in (first, second)] == [{"a": 1}] * 2


def test_a_new_config_stops_the_nodes_that_have_the_old_one_and_their_tasks_go_on(rig):
    old = rig.server()
    task_id = old.submit("steps: {a: {agent: later}}")

    new = rig.server(STRICT, flags=["--new-config"])

    assert old.process.wait() == 2 and "new config" in old.logs
    worker = rig.raw_worker(new, ["later"])
    worker.succeed(worker.take(), 1)
    assert new.wait(task_id).output_json == '{"a":1}'
    assert old.launch().wait() == 2


def test_after_the_last_node_has_crashed_the_config_may_change(rig):
    rig.server().kill()

    assert rig.server(STRICT).output("steps: {a: {value: 1}}") == {"a": 1}
