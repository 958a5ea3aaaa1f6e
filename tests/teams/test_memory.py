"""The three layers of memory."""

import json

import pytest
from harness.api import pb, refusal
from harness.crew import Crew, failure, output
from harness.waiting import until

from ripieno import Conflict

crew = Crew()


@crew.agent(slots=50)
async def adder(ctx, input):
    await ctx.memory.update("all", lambda seen: [*(seen or []), input])


@crew.agent
def keeper(ctx, input):
    return ctx.memory.put("fact", input["value"], layer=input["layer"])


def kept(layer, memory):
    return f"""
        memory: {memory}
        steps:
          keep: {{agent: keeper, input: {{layer: {layer}, value: "${{{{ input }}}}"}}}}
        output: ${{{{ memory.{layer}.fact }}}}
    """


def test_fifty_agents_that_add_to_one_key_lose_no_update(desk):
    plan = """
        steps: {add: {for_each: "${{ input }}", agent: adder, input: "${{ item }}"}}
        output: ${{ memory.working.all | sort }}
    """
    assert desk.output(plan, list(range(50))) == list(range(50))


@pytest.mark.parametrize(
    ("layer", "memory"),
    [
        ("project", "{}"),
        ("working", "{working: {writers: [adder]}}"),
        ("knowledge", "{knowledge: {space: shut, writers: [adder]}}"),
    ],
)
def test_only_a_layers_writers_may_write_it(desk, layer, memory):
    error = failure(desk.start(kept(layer, memory), 1))

    assert error.code == "permission_denied" and f"memory.{layer}.writers" in error.message


def test_working_memory_ends_with_its_task_and_project_memory_stays(desk):
    working = desk.finish(kept("working", "{}"), "短")
    project = desk.finish(kept("project", "{project: {writers: [keeper]}}"), "长")

    assert (output(working), working.memory.get("fact")) == ("短", (None, 0))
    assert project.memory.get("fact", layer="project") == ("长", 1)
    [entry] = project.memory.history("fact", layer="project")
    assert (entry.writer, entry.step) == ("keeper", "keep")


def test_knowledge_is_shared_by_tasks_and_says_who_wrote_each_version(desk, node):
    task = desk.finish(kept("knowledge", "{knowledge: {space: lore, writers: [keeper]}}"), 2**70)
    reader = "memory: {knowledge: {space: lore}}\nsteps: {a: {value: '${{ memory.knowledge.fact }}'}}"
    assert desk.output(reader) == {"a": 2**70}

    assert node.cli("memory", "put", "fact", '"new"', "--space", "lore").stdout == "2\n"

    assert desk.output(reader) == {"a": "new"}
    assert json.loads(node.cli("memory", "get", "fact", "--space", "lore").stdout) == "new"
    history = desk.client.knowledge("lore").history("fact")
    assert [(entry.writer, entry.task_id) for entry in history] == [
        ("keeper", task.id),
        ("@key:anonymous", "@admin"),
    ]


def test_a_write_against_an_old_version_is_refused_and_a_deleted_key_has_none(desk):
    space = desk.client.knowledge("versions")
    assert space.put("k", 1, if_version=0) == 1

    with pytest.raises(Conflict, match="version 1"):
        space.put("k", 2, if_version=0)
    space.delete("k", if_version=1)

    assert space.get("k") == (None, 0)
    assert space.put("k", 3, if_version=0) == 3


def test_a_stale_attempt_cannot_write(desk, node, shared_rig):
    worker = shared_rig.raw_worker(node, ["slow"])
    task = desk.start("steps: {a: {agent: slow, timeout: 300ms, retries: 0, on_failure: ask}}")
    key = worker.take().api_key
    until(task.approvals)

    assert (
        refusal(node.api.PutMemory, pb.PutMemoryRequest(key="late", value_json="1"), key=key).reason
        == "STALE_ATTEMPT"
    )
    assert task.memory.get("late") == (None, 0)
