"""Warnings of names that look misspelt, from `check`, `run`, `plan put` and CheckPlan."""

import json

import pytest
from harness.process import cli

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def warnings(tmp_path):
    def run(plan):
        (tmp_path / "plan.yaml").write_text(plan, "utf-8")
        reply = json.loads(cli("--json", "check", "plan.yaml", cwd=tmp_path).stdout)
        return [(each["line"], each["message"], each.get("suggestion")) for each in reply.get("warnings", [])]

    return run


EDITOR = "agents:\n  editor: {model: small}\n"


@pytest.mark.parametrize(
    "rest",
    [
        "steps: {a: {agent: editr}}",
        "steps: {a: {agent: Editor}}",
        "steps: {a: {steps: {b: {agent: editr, cache: 1h}}}}",
        "steps: {a: {agent: x, review: {agent: editr}}}",
        "steps: {a: {agent: x, on_failure: [{agent: editr}]}}",
        "steps: {a: {vote: {agents: [x, editr]}}}",
        "steps: {a: {vote: {agents: [x, y], judge: editr}}}",
        "steps: {a: {debate: {agents: [x], judge: editr}}}",
        "steps: {a: {supervise: {agent: x, allow: [editr]}}}",
        "steps: {a: {blackboard: {agents: [{agent: editr}]}}}",
        "  chief: {model: small, delegates: [editr]}\nsteps: {a: {agent: chief}}",
        "memory: {project: {writers: editr}}\nsteps: {a: {agent: x}}",
    ],
)
def test_an_agent_close_to_a_defined_one_gets_a_suggestion_wherever_it_is_named(warnings, rest):
    [(line, _, suggestion)] = warnings(EDITOR + rest)

    assert (line, suggestion) == (3, 'did you mean "editor"?')


@pytest.mark.parametrize("agent", ["editor", "editor2", "auditor", "'${{ input.agent }}'"])
def test_an_agent_that_is_defined_or_plainly_another_gets_no_warning(warnings, agent):
    assert warnings(f"{EDITOR}steps: {{a: {{agent: {agent}}}}}") == []


SHAPES = """\
input_schema:
  properties:
    topic: {type: string}
    author: {$ref: "#/$defs/person"}
    rows: {items: {properties: {cost: {type: number}}}}
    either: {anyOf: [{properties: {cat: {}}}, {properties: {dog: {}}}, {type: "null"}]}
    open: {properties: {known: {}}, additionalProperties: {type: string}}
    loose: {required: [title]}
  $defs:
    person: {properties: {name: {type: string}, boss: {$ref: "#/$defs/person"}}}
agents:
  scorer: {model: small, output_schema: {properties: {score: {type: number}}}}
steps:
  typed: {agent: x, output_schema: {properties: {count: {type: integer}}}}
  scored: {agent: scorer}
  rescued: {agent: scorer, on_failure: {value: {missing: true}}}
  each: {agent: scorer, for_each: [1]}
  sign: {approval: Fine?}
  poll: {vote: {agents: [x]}}
  talk: {debate: {agents: [x], judge: y}}
  fixed: {value: {total: 1}}
  group: {steps: {inner: {agent: scorer}}}
  free: {agent: x}
  reader:
"""
READER = SHAPES.count("\n") + 1


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("input.topik", "topic"),
        ("input['topik'] | default('tides')", "topic"),
        ("input.topik.strip()", "topic"),
        ("input.author.boss.nmae", "name"),
        ("input.rows[0].cots", "cost"),
        ("input.either.dot", "dog"),
        ("input.loose.titel", "title"),
        ("steps.typed.output.cuont", "count"),
        ("steps.scored.output.scroe", "score"),
        ("steps.each.output[0].scroe", "score"),
        ("steps.sign.output.aproved", "approved"),
        ("steps.poll.output.winer", "winner"),
        ("steps.talk.output.verdikt", "verdict"),
        ("steps.fixed.output.totl", "total"),
        ("steps.group.output.inner.scroe", "score"),
    ],
)
def test_a_field_that_is_not_listed_gets_a_suggestion_at_its_own_line(warnings, path, meant):
    [(line, _, suggestion)] = warnings(
        SHAPES + "    value: |\n      Dear reader,\n      ${{ " + path + " }}\n"
    )

    assert (line, suggestion) == (READER + 2, f'did you mean "{meant}"?')


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("{for_each: '${{ input.rows }}', value: '${{ item.cots }}'}", "item.cots"),
        ("{agent: scorer, repeat: {max: 2, until: '${{ output.scroe > 1 }}'}}", "output.scroe"),
        ("{agent: scorer, finish: {when: '${{ output.scroe > 1 }}'}}", "output.scroe"),
        ("{value: '${{ steps.each.output.score }}'}", "gives a list"),
    ],
)
def test_elements_and_a_steps_own_output_are_checked_too(warnings, keys, words):
    [(line, message, _)] = warnings(f"{SHAPES}    {keys}\n")

    assert line == READER and words in message


def test_fields_that_exist_or_may_exist_get_no_warning(warnings):
    paths = [
        "input.topic.upper()",
        "input.get('other')",
        "input.author.boss.name",
        "input.either.cat",
        "input.open.other",
        "input.loose.subtitle_of_it",
        "steps.rescued.output.missing",
        "steps.free.output.anything",
        "steps.sign.output.value.anything",
        "steps.each.output[0].score",
    ]
    text = " ".join(f"${{{{ {path} }}}}" for path in paths)
    shadowed = "${% for input in [] %}${{ input.other }}${% endfor %}"

    assert warnings(f'{SHAPES}    value: "{text} {shadowed}"\n') == []


TYPO = "name: typo\ninput_schema: {properties: {topic: {}}}\nsteps:\n  a: {value: '${{ input.topik }}'}\n"


def test_check_run_and_put_all_print_a_warning_and_go_on(shared_rig, node):
    path = shared_rig.write("typo.yaml", TYPO)

    for command in [("check", path), ("plan", "put", path), ("run", path, "--input", '{"topik": 1}')]:
        report = node.cli(*command).stderr
        assert report.count("warning: line 4: this reads input.topik") == 1
        assert 'did you mean "topic"?' in report and "typo.yaml:4:" in report


def test_check_plan_returns_warnings_with_or_without_problems(node):
    sound, faulty = (node.api.CheckPlan(plan=TYPO + more) for more in ("", "  b: {valeu: 1}\n"))

    assert sound.HasField("worst_case") and not sound.problems and faulty.problems
    for [warning] in (sound.warnings, faulty.warnings):
        assert (warning.line, warning.column, warning.suggestion) == (4, 19, 'did you mean "topic"?')


def test_a_server_compares_names_with_its_connected_and_configured_agents(rig, provider):
    server = rig.server(provider.config() + '\n[agents.resident]\nmodel = "small"\n')
    rig.raw_worker(server, ["translator", "editors"])
    steps = "steps:\n  a: {agent: translater}\n  b: {agent: residnet}\n  c: {agent: editors}\n"

    report = server.cli("run", rig.write("plan.yaml", EDITOR + steps), "--detach").stderr

    assert report.count("warning:") == 2
    assert 'did you mean "translator"?' in report and 'did you mean "resident"?' in report
