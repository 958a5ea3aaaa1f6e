"""The commands that read and change a server, and their exit codes."""

import json
import signal
import subprocess

import pytest
from harness.environment import CLOSED_ADDRESS
from harness.process import cli
from harness.server import json_lines

ECHO = (
    "name: relay\nsteps: {pass_on: {agent: echo, input: '${{ input }}'}}\noutput: ${{ steps.pass_on.output }}"
)

pytestmark = pytest.mark.usefixtures("worker")


def test_task_wait_prints_the_output_or_fails_with_the_error(node):
    good, bad = node.submit(ECHO, ["你好"]), node.submit(ECHO, {"fail": "out of ink", "fatal": True})

    assert json.loads(node.cli("task", "wait", good).stdout) == ["你好"]
    failed = node.cli("task", "wait", bad, code=1)
    assert failed.stdout == "" and "out of ink" in failed.stderr


def test_task_show_prints_the_task_and_its_steps(node):
    task_id = node.run(ECHO, 1).task_id

    text = node.cli("task", "show", task_id).stdout
    task, step = node.cli_json("task", "show", task_id)

    assert [word for word in [task_id, "relay", "succeeded", "pass_on", "echo"] if word not in text] == []
    assert (task["taskId"], task["status"], task["outputJson"]) == (task_id, "TASK_STATUS_SUCCEEDED", "1")
    assert (step["step"], step["status"]) == ("pass_on", "STEP_STATUS_SUCCEEDED")


def test_task_show_says_what_a_task_waits_for(node):
    text = node.cli("task", "show", node.submit("steps: {a: {agent: absent}}")).stdout

    assert [word for word in ["waiting", "absent", "echo"] if word not in text] == []


def test_task_list_filters_and_limits(node):
    plan = "name: listed\nsteps: {a: {value: '${{ input.n }}'}}"
    for task_id, input in [("listed-1", {"n": 1}), ("listed-2", {}), ("listed-3", {"n": 3})]:
        node.run(plan, input, task_id=task_id)

    def listed(*flags):
        return [task["taskId"] for task in node.cli_json("task", "list", "--plan", "listed", *flags)]

    assert listed() == ["listed-3", "listed-2", "listed-1"]
    assert listed("--status", "failed") == ["listed-2"]
    assert listed("--limit", "2") == ["listed-3", "listed-2"]
    [row] = [line for line in node.cli("task", "list").stdout.split("\n") if "listed-2" in line]
    assert "failed" in row


def test_task_cancel_ends_the_task_with_its_reason(node):
    task_id = node.submit("steps: {a: {agent: absent}}")

    node.cli("task", "cancel", task_id, "--reason", "no longer wanted")

    assert "no longer wanted" in node.cli("task", "wait", task_id, code=1).stderr


def test_task_watch_prints_a_tasks_events_by_filter_and_from_a_cursor(node):
    task_id = node.run(ECHO, 1).task_id
    events = node.events(task_id)

    def watched(*flags):
        return [int(event["sequence"]) for event in node.cli_json("task", "watch", task_id, *flags)]

    assert watched() == [1, 2, 3, 4, 5]
    assert watched("--type", "task", "--type", "attempt.assigned") == [1, 3, 5]
    assert watched("--agent", "echo") == [2, 3, 4]
    assert watched("--cursor", events[2].cursor) == [4, 5]
    lines = node.cli("task", "watch", task_id).stdout.splitlines()
    assert all(event.type in line for event, line in zip(events, lines, strict=True))


def test_task_watch_follows_all_tasks_through_a_restart(rig, server):
    plan = "steps: {a: {value: 1}}"
    server.run(plan, task_id="before")
    watch = rig.background_cli(server, "--json", "task", "watch", "--from-start", "--type", "task.succeeded")
    watch.until(lambda: "before" in watch.stdout, "the first event")

    server.kill()
    server.start().run(plan, task_id="after")

    watch.until(lambda: "after" in watch.stdout and watch.stdout.endswith("\n"), "the second event")
    assert [event["taskId"] for event in json_lines(watch.stdout)] == ["before", "after"]


def test_agent_list_shows_who_is_connected(node):
    [agent] = [agent for agent in node.cli_json("agent", "list") if agent["spec"]["name"] == "echo"]

    assert (agent["spec"]["slots"], len(agent["workers"])) == (32, 1)
    [row] = [line for line in node.cli("agent", "list").stdout.split("\n") if "echo" in line]
    assert "32" in row


def test_agent_call_runs_one_agent(node):
    assert json.loads(node.cli("agent", "call", "echo", "--input", '["${{ x }}"]').stdout) == ["${{ x }}"]
    assert (
        "jam" in node.cli("agent", "call", "echo", "--input", '{"fail": "jam", "fatal": true}', code=1).stderr
    )


def test_plan_put_list_and_show(shared_rig, node):
    texts = [f"# Kept as written.\nname: stored\nsteps: {{a: {{value: {number}}}}}\n" for number in (1, 2)]
    for text in texts:
        node.cli("plan", "put", shared_rig.write("stored.yaml", text))

    assert node.cli("plan", "show", "stored").stdout == texts[1]
    assert node.cli("plan", "show", "stored", "--version", "1").stdout == texts[0]
    assert [(plan["name"], plan["version"]) for plan in node.cli_json("plan", "list")] == [("stored", "2")]
    assert "stored" in node.cli("plan", "list").stdout
    assert json.loads(node.cli("run", "stored").stdout) == {"a": 2}
    assert (
        "valeu"
        in node.cli("plan", "put", shared_rig.write("wrong.yaml", "steps: {a: {valeu: 1}}"), code=2).stderr
    )


def test_budget_set_list_and_reset(rig, provider):
    server = rig.server("[agents.echo]\nbudget = { calls = 1 }" + provider.config())
    rig.worker(server, language="go")
    call = ["agent", "call", "echo", "--input", '{"chat": {"max_tokens": 10}}']
    server.cli(*call)
    assert "budget" in server.cli(*call, code=1).stderr

    server.cli("budget", "set", "agent:echo", "--tokens", "1000", "--usd", "0.5", "--calls", "5")
    server.cli(*call)

    budget, of_key = server.cli_json("budget", "list")
    assert (budget["scope"], of_key["scope"]) == ("agent:echo", "key:anonymous")
    assert budget["limit"] == {"tokens": "1000", "nanoUsd": "500000000", "calls": "5"}
    assert budget["spent"] == {"tokens": "30", "nanoUsd": "40000", "calls": "2"}
    assert budget["left"] == {"tokens": "970", "nanoUsd": "499960000", "calls": "3"}
    assert "970" in server.cli("budget", "list").stdout
    server.cli("budget", "set", "agent:echo", "--calls", "5", "--per", "day")
    assert server.cli_json("budget", "list")[0]["period"] == "PERIOD_DAY"
    server.cli("budget", "set", "agent:echo", "--reset")
    assert server.cli_json("budget", "list")[0]["limit"] == {"calls": "1"}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("task frobnicate", "frobnicate"),
        ("task list --status sleepy", "sleepy"),
        ("task show no-such-task", "no-such-task"),
        ("task wait no-such-task", "no-such-task"),
        ("task watch no-such-task", "no-such-task"),
        ("task cancel no-such-task", "no-such-task"),
        ("audit export --task no-such-task", "no-such-task"),
        ("audit verify --task no-such-task", "no-such-task"),
        ("plan show no-such-plan", "no-such-plan"),
        ("run no-such-plan.yaml", "no-such-plan"),
        ("agent call echo --input {broken", "JSON"),
        ("agent call echo --input @absent.json", "absent.json"),
        ("budget set echo --calls 1", "agent:"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(node, command, words):
    done = node.cli(*command.split(), code=2)

    assert done.stdout == "" and words in done.stderr


@pytest.mark.stores("sqlite")
def test_a_server_that_is_unreachable_or_denies_access_exits_with_3(rig):
    server = rig.server(env={"RIPIENO_ADMIN_KEY": "an-admin-key-for-this-test"})

    assert CLOSED_ADDRESS in server.cli("--server", CLOSED_ADDRESS, "task", "list", code=3).stderr
    assert "key" in server.cli("task", "list", env={"RIPIENO_KEY": None}, code=3).stderr


@pytest.mark.stores("sqlite")
def test_the_server_is_named_by_address_url_or_list(node):
    for name in [node.address, node.url, f"{CLOSED_ADDRESS},{node.address}"]:
        assert "echo" in cli("agent", "list", "--server", name, cwd=node.directory).stdout


@pytest.mark.stores("sqlite")
def test_a_reader_that_goes_away_ends_a_listing_quietly(shared_rig, node):
    task_id = node.run("steps: {a: {for_each: '${{ range(1000) | list }}', value: 1}}").task_id
    watch = shared_rig.background_cli(node, "--json", "task", "watch", task_id, stdout=subprocess.PIPE)

    watch.popen.stdout.readline()
    watch.popen.stdout.close()

    assert watch.wait() in (0, -signal.SIGPIPE) and watch.stderr == ""
