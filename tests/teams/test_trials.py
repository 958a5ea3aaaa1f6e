"""Versions of stored plans, and a new one on trial with a share of tasks."""

import json
import secrets

import pytest
from harness.api import pb, refusal
from harness.server import output_of
from harness.waiting import until

from ripieno import Conflict


def text(name, word, **keys):
    return json.dumps(
        {"name": name, "steps": {"a": {"value": word}}, "output": "${{ steps.a.output }}", **keys}
    )


class Stored:
    """A plan of a fresh name, each of whose versions outputs a word. The first is "old"."""

    def __init__(self, node, **keys):
        self.node, self.name, self.keys = node, f"p{secrets.token_hex(4)}", keys
        self.put("old")

    def put(self, word, **fields):
        return self.node.api.PutPlan(plan=text(self.name, word, **self.keys), **fields).plan

    def run(self, **fields):
        return self.node.output(None, plan_name=self.name, **fields)

    def versions(self):
        plans = self.node.api.ListPlanVersions(name=self.name).plans
        return [(each.version, pb.PlanStatus.Name(each.status)[12:].lower(), each.share) for each in plans]

    def tasks(self):
        return self.node.api.ListTasks(plan_name=self.name, page_size=1000).tasks


@pytest.fixture
def plan(node):
    return Stored(node)


def test_a_trial_takes_its_share_and_an_id_sent_again_keeps_its_version(node):
    node.api.PutPlan(plan=text("shared", "old"))
    node.api.PutPlan(plan=text("shared", "new"), share=0.25)

    def words():
        return [node.output(None, plan_name="shared", task_id=f"shared-{number}") for number in range(60)]

    first = words()
    assert 8 <= first.count("new") <= 22
    node.api.RollBackPlan(name="shared")
    assert words() == first


def test_promotion_and_rollback_end_a_trial_and_can_be_sent_twice(node, plan):
    plan.put("bad", share=1)
    assert plan.run() == "bad"
    assert [node.api.RollBackPlan(name=plan.name).plan.version for _ in range(2)] == [1, 1]
    assert (plan.run(), node.api.GetPlan(name=plan.name).plan.version) == ("old", 1)
    assert "was rolled back" in refusal(node.api.PromotePlan, name=plan.name).message

    plan.put("good", share=0.000001)
    assert plan.run() == "old"
    assert refusal(node.api.PromotePlan, name=plan.name, version=2).code == "ABORTED"
    assert [node.api.PromotePlan(name=plan.name, version=3).plan.version for _ in range(2)] == [3, 3]
    assert plan.run() == "good"
    assert "has no trial" in refusal(node.api.RollBackPlan, name=plan.name).message
    assert plan.versions() == [(3, "current", 1), (2, "rolled_back", 0), (1, "replaced", 0)]


def test_every_change_to_a_trial_is_audited(node, plan):
    plan.put("new", share=0.1)
    plan.put("new", share=0.5)
    plan.put("new", share=0.5)
    plan.put("newer", share=0.2)
    node.api.PromotePlan(name=plan.name)

    acts = []
    for event in node.watch(
        "@admin", types=["plan.stored", "plan.shared", "plan.promoted", "plan.rolled_back"]
    ):
        if (detail := json.loads(event.detail_json))["name"] == plan.name:
            acts.append((event.type, detail["version"], detail.get("share")))
            if event.type == "plan.promoted":
                break
    assert acts == [
        ("plan.stored", 1, None),
        ("plan.stored", 2, 0.1),
        ("plan.shared", 2, 0.5),
        ("plan.rolled_back", 2, None),
        ("plan.stored", 3, 0.2),
        ("plan.promoted", 3, None),
    ]


def test_storing_without_a_share_never_ends_a_trial(plan):
    plan.put("new", share=0.25)

    assert [plan.put(word).version for word in ("old", "new")] == [1, 2]
    assert "is on trial" in refusal(plan.put, word="other").message
    assert plan.versions() == [(2, "trial", 0.25), (1, "current", 0.75)]


@pytest.mark.parametrize(
    ("keys", "share", "cause"),
    [
        ({"input_schema": {"required": ["topic"]}}, 0.1, "input_schema"),
        ({"triggers": [{"topic": "news"}]}, 0.1, "schedules and topics"),
        ({"agents": {"writer": {"model": "smal"}}}, 0.1, "smal"),
        ({"name": "unheard_of"}, 0.1, "needs a current version"),
        ({}, 10, "for 10%, give 0.1"),
        ({}, 0, "the share is 0"),
    ],
)
def test_a_trial_that_could_not_take_its_tasks_is_refused(node, plan, keys, share, cause):
    changed = json.dumps(json.loads(text(plan.name, "new")) | keys)

    assert cause in refusal(node.api.PutPlan, plan=changed, share=share).message
    assert plan.versions() == [(1, "current", 1)]


def test_a_conversation_stays_on_its_version_until_the_trial_ends(node, plan):
    assert plan.run(conversation=f"{plan.name}-before") == "old"
    plan.put("new", share=1)
    assert plan.run(conversation=f"{plan.name}-before") == "old"
    assert plan.run(conversation=f"{plan.name}-during") == "new"
    plan.put("new", share=0.000001)
    assert plan.run(conversation=f"{plan.name}-during") == "new"

    node.api.RollBackPlan(name=plan.name)
    assert plan.run(conversation=f"{plan.name}-during") == "old"
    plan.put("newer", share=1)
    assert plan.run(conversation=f"{plan.name}-during") == "old"
    node.api.PromotePlan(name=plan.name)
    assert plan.run(conversation=f"{plan.name}-before") == "newer"


def test_a_plan_step_follows_the_share_and_its_conversation(node, plan):
    outer = {"steps": {"inner": {"plan": plan.name}}, "output": "${{ steps.inner.output }}"}
    plan.put("new", share=1)
    assert node.output(outer, conversation=plan.name) == "new"
    plan.put("new", share=0.000001)

    assert (node.output(outer), node.output(outer, conversation=plan.name)) == ("old", "new")


def test_topics_and_schedules_follow_the_share_and_outlast_the_trial(node):
    topic = f"t{secrets.token_hex(4)}"
    plan = Stored(node, triggers=[{"topic": topic}, {"every": "1s"}])

    def started_by_both(version):
        (delivery,) = node.api.Publish(topic=topic).deliveries
        assert node.task(delivery.task_id).plan_version == version
        until(
            lambda: any(task.task_id.endswith("Z") and task.plan_version == version for task in plan.tasks())
        )

    plan.put("bad", share=1)
    started_by_both(2)
    plan.put("good", share=0.000001)
    node.api.PromotePlan(name=plan.name)
    started_by_both(3)
    node.api.PauseTriggers(plan=plan.name)


def test_stats_put_both_versions_side_by_side_since_the_trial_began(node, plan):
    before = node.run(None, plan_name=plan.name)
    until(
        lambda: (
            node.run("steps: {a: {value: 1}}").create_time.ToMilliseconds()
            > before.create_time.ToMilliseconds()
        )
    )
    node.api.PutPlan(plan=text(plan.name, "${{ 1 // input }}"), share=0.5)
    for version, input in [(1, 1), (2, 1), (2, 0)]:
        last = node.run(None, input, plan_name=plan.name, plan_version=version)
    node.api.ForkTask(task_id=last.task_id, step="a")

    (trial,) = node.api.GetStats(plan_name=plan.name).trials
    assert (trial.share, trial.current.plan_version, trial.trial.plan_version) == (0.5, 1, 2)
    assert trial.current.tasks == pb.TaskCounts(succeeded=1)
    assert trial.trial.tasks == pb.TaskCounts(succeeded=1, failed=1)
    printed = node.cli("stats", "--plan", plan.name, "--by", "trial").stdout.splitlines()
    assert printed[2].endswith("version 2 takes 50% of new tasks")
    assert [line.split()[1:4] for line in printed[4:]] == [["v1", "1", "100%"], ["v2", "2", "50%"]]


def test_an_isolated_task_takes_no_part_in_a_trial(node, plan):
    plan.put("new", share=1)

    assert (plan.run(isolation={}), plan.run(isolation={}, plan_version=2)) == ("old", "new")
    (trial,) = node.api.GetStats(plan_name=plan.name).trials
    assert trial.current.tasks == trial.trial.tasks == pb.TaskCounts()


def test_any_version_can_be_listed_and_run(node, plan):
    plan.put("new")

    first = node.api.ListPlanVersions(name=plan.name, page_size=1)
    second = node.api.ListPlanVersions(name=plan.name, page_size=1, page_token=first.next_page_token)
    assert ([each.version for each in [*first.plans, *second.plans]], second.next_page_token) == ([2, 1], "")
    assert (plan.run(plan_version=1, task_id=plan.name), plan.run()) == ("old", "new")
    assert refusal(plan.run, plan_version=2, task_id=plan.name).code == "ALREADY_EXISTS"
    assert "has no version 3" in refusal(plan.run, plan_version=3).message
    assert "plan_version" in refusal(node.run, plan=text("p", "word"), plan_version=1).message


def test_an_edit_of_an_outdated_version_is_refused(node, plan):
    assert "already stored" in refusal(plan.put, word="starter", expected_version=0).message
    assert [plan.put("ada", expected_version=1).version for _ in range(2)] == [2, 2]
    conflict = refusal(plan.put, word="bob", expected_version=1)
    assert conflict.code == "ABORTED" and "version 2 is current" in conflict.message

    plan.put("bad", share=0.1)
    assert refusal(plan.put, word="bob", expected_version=2, share=0.1).code == "ABORTED"
    node.api.RollBackPlan(name=plan.name)
    assert plan.put("bob", expected_version=2).version == 4


def test_the_command_line_runs_a_trial(node, plan):
    file = node.directory / f"{plan.name}.yaml"
    file.write_text(text(plan.name, "new"))

    assert "such as 10%" in node.cli("plan", "put", file, "--share", "0.1", code=2).stderr
    assert (
        "version 2, on trial with 12.5% of new tasks"
        in node.cli("plan", "put", file, "--share", "12.5%").stdout
    )
    assert "1 (12.5% to 2)" in node.cli("plan", "list").stdout
    assert node.cli("run", plan.name, "--version", "2").stdout.strip() == '"new"'
    assert "version 1 takes all new tasks" in node.cli("plan", "rollback", plan.name).stdout
    assert "rolled back" in node.cli("plan", "versions", plan.name).stdout


def test_the_python_client_runs_a_trial(desk, plan):
    client, new = desk.client, json.loads(text(plan.name, "new"))

    with pytest.raises(Conflict):
        client.put_plan(new, expected_version=0)
    stored = client.put_plan(new, share=0.1, expected_version=1)
    assert (stored.status, stored.share, client.plan(plan.name).trial_version) == ("trial", 0.1, 2)
    assert client.run(plan.name, version=2) == "new"
    assert client.roll_back_plan(plan.name).version == 1
    client.put_plan(new, share=0.1)
    assert client.promote_plan(plan.name, 3).status == "current"
    assert [each.status for each in client.plan_versions(plan.name)] == ["current", "rolled_back", "replaced"]


def test_a_trial_outlasts_a_restart(server):
    plan = Stored(server)
    plan.put("new", share=1)
    server.kill()
    server.start()

    assert output_of(server.run(None, plan_name=plan.name)) == "new"
