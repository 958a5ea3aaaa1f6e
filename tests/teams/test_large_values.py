"""Values that are large, or made of many parts."""

import json

import grpc
import pytest
from harness.crew import Crew, failure, output

from ripieno import RipienoError

CONFIG = "[limits]\nvalue_bytes = 1_000_000"
# Three of these are within value_bytes, and four are not.
LARGE = "x" * 300_000

crew = Crew()


@crew.agent
async def large(ctx, input):
    return LARGE


@crew.agent
async def lead(ctx, input):
    steps = {"a": {"for_each": [1, 2], "agent": "large"}}
    return {"plan": json.dumps({"steps": steps})}


@crew.agent
async def noter(ctx, input):
    await ctx.memory.put(f"k{input}", input * 10)


@pytest.mark.parametrize(
    ("step", "what"),
    [
        (
            "{for_each: [1, 2, 3, 4], agent: large}",
            "the outputs of for_each would take at least 1200013 bytes",
        ),
        (
            "{steps: {a: {agent: large}, b: {agent: large}, c: {agent: large}, d: {agent: large}}}",
            "the outputs of its steps would take at least 1200029 bytes",
        ),
        ("{debate: {agents: [large, large, large, large], judge: echo}}", "the debate's transcript"),
        ("{vote: {agents: [large, large]}}", "the vote's ballots"),
        ("{supervise: {agent: lead, allow: [large]}}", "the supervisor's rounds"),
        ("{value: [&x '${{ input }}', *x, *x, *x]}", "a value would take"),
        ("{value: '${{ [input] * 4 }}'}", "a value would take"),
    ],
)
def test_what_the_server_gathers_is_refused_before_it_is_built(desk, step, what):
    error = failure(desk.start(f"steps: {{all: {step}}}", LARGE))

    assert error.code == "limit_exceeded"
    assert what in error.message and "limits.value_bytes" in error.message


def test_a_fork_that_would_take_over_too_much_is_refused(desk):
    plan = """
        steps:
          a: {agent: large}
          b: {agent: large, after: [a]}
          c: {agent: large, after: [b]}
          d: {agent: large, after: [c]}
          e: {value: 1, after: [d]}
        output: ${{ steps.d.output | length }}
    """
    task = desk.finish(plan)

    assert output(task.fork("d")) == len(LARGE)
    with pytest.raises(RipienoError, match=r"would take over.*limits\.value_bytes"):
        task.fork("e")


def test_expressions_and_schemas_reach_into_large_values(desk):
    rows, table = [{"n": n} for n in range(50_000)], {f"键{n}": n for n in range(50_000)}
    plan = """
        input_schema:
          properties:
            rows: {items: {required: [n]}, uniqueItems: true}
            table: {additionalProperties: {type: integer}}
        steps:
          a:
            value:
              - ${{ input.rows[49999].n }}
              - ${{ input.rows[-2] }}
              - ${{ input.table['键' ~ 777] }}
              - ${{ [input.rows | length, input.table | length, input.table | last] }}
              - ${{ input.rows | sum(attribute='n') }}
    """
    expected = [49_999, {"n": 49_998}, 777, [50_000, 50_000, "键49999"], sum(range(50_000))]

    assert desk.output(plan, {"rows": rows, "table": table}) == {"a": expected}
    with pytest.raises(grpc.RpcError, match=r'/rows: \[\{"n":0\},\{"n":1\},.*… has non-unique elements'):
        desk.start(plan, {"rows": [*rows, {"n": 7.0}]})


@pytest.mark.parametrize(
    ("expression", "value", "keys"),
    [
        ("memory.working['k' ~ input]", 20, ["k2"]),
        ("memory.working['k' ~ (input + 7)] | default(0)", 0, []),
        ("[memory.working.get('k' ~ input), ('z' ~ input) in memory.working]", [20, False], ["k2"]),
        ("memory.working | length", 3, ["k1", "k2", "k3"]),
        ("[memory.working][0]", {"k1": 10, "k2": 20, "k3": 30}, ["k1", "k2", "k3"]),
    ],
)
def test_only_the_keys_that_an_expression_reads_are_its_sources(desk, expression, value, keys):
    steps = {
        "note": {"for_each": [1, 2, 3], "agent": "noter", "input": "${{ item }}"},
        "read": {"after": ["note"], "value": f"${{{{ {expression} }}}}"},
    }
    task = desk.finish(f"steps: {json.dumps(steps)}", 2)
    hop = next(hop for hop in task.trace("read").hops if hop.uri == "step:read")

    assert output(task)["read"] == value
    assert [uri for uri in hop.sources if uri.startswith("memory:")] == [
        f"memory:working/{key}@1" for key in keys
    ]
