"""Small inputs that would cost without end are refused, and stall nobody else."""

import json
import socket
import struct

import grpc
import pytest
from harness.api import Refusal, pb, refusal
from harness.waiting import PATIENCE

from security import web
from security.caps import MIB, capped_server, unharmed
from security.cast import INSTANT, begin_attempt, one_step

pytestmark = pytest.mark.stores("sqlite")

DEEP = 100_000
DEEP_JSON = "[" * DEEP + "]" * DEEP


@pytest.fixture(scope="module")
def shared_server(shared_rig):
    return capped_server(shared_rig, config=shared_rig.provider().config())


@pytest.fixture
def server(shared_server):
    # A bomb that ended the server must not fail the tests after it.
    if not shared_server.process.running:
        shared_server.db = f"after-{shared_server.process.pid}.db"
        shared_server.start()
    return shared_server


def error_of(server, plan, input=None):
    """The code and message with which a plan is refused or fails. Both are empty if it succeeds."""
    with unharmed(server):
        try:
            error = server.run(plan, input).error
        except grpc.RpcError as failure:
            refused = Refusal.of(failure)
            assert refused.code == "INVALID_ARGUMENT", refused
            return refused.reason.lower(), refused.message
        return error.code, error.message


def value_plan(yaml):
    return f"name: bomb\nsteps:\n  a:\n    value: {yaml}"


def doubling(first, again, count=60):
    return value_plan(
        f"[&a0 {first}, " + ", ".join(f"&a{n + 1} " + again.format(n) for n in range(count)) + "]"
    )


YAML_BOMBS = {
    "aliases in lists": (doubling("lol", "[*a{0}, *a{0}]"), "plan_bytes"),
    "aliases of nothing": (doubling("[]", "[*a{0}, *a{0}]"), "plan_bytes"),
    "merge keys": (doubling("{x: 1}", "{{<<: [*a{0}, *a{0}]}}", 40), "plan_bytes"),
    "one long text, often": (value_plan(f"[&a {'x' * 400_000}{', *a' * 100_000}]"), "plan_bytes"),
    "depth through aliases": (doubling("x", "[*a{0}]", 5000), "payload_depth"),
    "deep lists": (value_plan(DEEP_JSON), "payload_depth"),
    "deep maps": (value_plan("{a: " * DEEP + "}" * DEEP), "payload_depth"),
    "deep block lists": (value_plan("\n      " + "- " * DEEP + "x"), "payload_depth"),
}


@pytest.mark.parametrize("kind", YAML_BOMBS)
def test_a_yaml_bomb_is_refused_by_the_limit_that_it_breaks(server, kind):
    plan, limit = YAML_BOMBS[kind]
    code, message = error_of(server, plan)
    assert code == "limit_exceeded", message
    assert f"limits.{limit}" in message
    assert f"limits.{limit}" in server.api.CheckPlan(plan=plan).problems[0].message


def test_an_alias_inside_its_own_anchor_is_refused(server):
    assert error_of(server, value_plan("&a [*a]"))[0] == "invalid_plan"


def test_a_plan_full_of_mistakes_gets_a_refusal_that_a_client_can_read(server):
    steps = {f"step_{n}": {"value": f"${{{{ steps.stap_{n}.output }}}}"} for n in range(5000)}
    code, message = error_of(server, {"name": "wrong", "steps": steps})
    assert code == "invalid_plan"
    assert "stap_0" in message


def test_a_long_cycle_of_steps_is_refused(server):
    steps = {f"s{n}": {"value": 1, "after": f"s{(n + 1) % 15_000}"} for n in range(15_000)}
    assert "cycle" in error_of(server, {"name": "ring", "steps": steps})[1]


def test_deep_json_is_refused_at_every_door(rig, server):
    with unharmed(server):
        assert "limits.payload_depth" in refusal(server.submit, INSTANT, input_json=DEEP_JSON).message
        for field in ["messages_json", "options_json"]:
            conversation = {"model": "small", "messages_json": "[]", field: f'{{"a": {DEEP_JSON}}}'}
            assert refusal(server.api.Chat, conversation=conversation).code == "INVALID_ARGUMENT"
        body = json.dumps(web.CHAT_BODY).replace('"hello"', DEEP_JSON)
        assert b"limits.payload_depth" in web.fetch(server, "POST", "/v1/chat/completions", body).body

        schema = '{"not": ' * DEEP + "{}" + "}" * DEEP
        assert rig.raw_worker(server, {"a": {"input_schema_json": schema}}).ended.code == "INVALID_ARGUMENT"
        worker, assignment = begin_attempt(rig, server, "deep")
        worker.answer(assignment, output_json=DEEP_JSON)
        assert "limits.payload_depth" in server.wait(assignment.message.task_id).error.message


# Two equal values that are cheap to make, as their parts are shared, and have 2 to the 60th leaves.
SHARED = "${% set a, b = 1, 1 %}" + "${% set a, b = [a, a], [b, b] %}" * 60
USES_OF_SHARED_PARTS = [
    "a | string",
    "a == b",
    "a <= b <= a",
    "a in [b]",
    "a is eq(b)",
    "a ~ ''",
    "{a: 1, b: 2}",
    "[a, b] | sort",
    "[none] | map('default', a) | join",
    "'%s%s' | format(1, a)",
]

RUNAWAYS = {
    "nested loops": "${% for a in range(9999) %}" * 3 + "${% endfor %}" * 3,
    "long range": "${{ range(10 ** 12) | list }}",
    "repeated text": "${{ 'x' * 10 ** 12 }}",
    "repeated list": "${{ ([1] * 10 ** 12) | list }}",
    "sum of a repeated list": "${{ ([1] * 10 ** 12) | sum }}",
    "search of a repeated list": "${{ 2 in [1] * 10 ** 12 }}",
    "doubled text": "${% set s = 'x' %}" + "${% set s = s ~ s %}" * 60,
    "doubled list": "${% set a = [1] %}" + "${% set a = [a, a] %}" * 60 + "${{ a }}",
    "deepened list": "${% set a = 1 %}"
    + f"${{% set a = {'[' * 30}a{']' * 30} %}}" * 150
    + "${{ a | string }}",
    "deepened without end": "${% set a = 1 %}" + f"${{% set a = {'[' * 30}a{']' * 30} %}}" * 10_000,
    "spread arguments": SHARED + "${{ '%s' | format(*[a]) }}",
    "constant": "${{ (['" + "x" * 100_000 + "'] * 99999) ~ '' }}",
    "long texts compared": "${% set a, b = 'x' * 10**7, 'x' * 10**7 %}"
    + "${% for _ in range(99999) if a == b %}${% endfor %}",
    "namespace inside itself": "${% set n = namespace() %}${% set n.n = n %}${{ n | string }}",
    "recursive loop": "${% for a in [1] recursive %}${{ loop([1, 1]) }}${% endfor %}",
    "replace": "${{ ('x' * 100000) | replace('x', 'x' * 100000) }}",
    "join": "${{ range(99999) | join('x' * 100000) }}",
    "indent": "${{ 'a\\nb' | indent(10 ** 12) }}",
    "format": "${{ '%999999999999s' | format('x') }}",
    "batch": "${{ [1] | batch(10 ** 12, 0) }}",
    "slice": "${{ [1] | slice(10 ** 12) }}",
    "power": "${{ 9 ** (9 ** 9) }}",
    "deep brackets": "${{ " + "(" * 450 + "1" + ")" * 450 + " }}",
    "deep blocks": "${% if true %}" * 20_000 + "${% endif %}" * 20_000,
    "many branches": "${% if false %}" + "${% elif false %}" * 40_000 + "${% endif %}",
    "fewer branches": "${% if false %}" + "${% elif false %}" * 2000 + "${% endif %}",
    "long chain": "${{ 1" + " + 1" * DEEP + " }}",
}


@pytest.mark.parametrize("kind", RUNAWAYS)
def test_a_runaway_expression_is_stopped(server, kind):
    code, message = error_of(server, one_step(value=RUNAWAYS[kind]))
    assert code in {"limit_exceeded", "expression_error", "invalid_plan"}, message


def test_a_value_with_shared_parts_is_paid_for_in_full_by_whatever_walks_it(rig):
    server = capped_server(rig, {"expression_fuel": 50_000})
    assert error_of(server, one_step(value=SHARED + "${{ a | length }}")) == ("", "")
    for use in USES_OF_SHARED_PARTS:
        code, message = error_of(server, one_step(value=f"{SHARED}${{% set c = {use} %}}"))
        assert (code, "limits.expression_fuel" in message) == ("limit_exceeded", True), use


ORDINARY = {
    "input.rows | selectattr('n', 'in', [1, 3]) | map(attribute='name') | join('-')": "a-c",
    "'%s<%s<%s' | format(1, 'b', 3)": "1<b<3",
    "{'x': 1, input.rows[0].name: [2] * 2, 'z': -2 * 3 * 2 ** 2}": {"x": 1, "a": [2, 2], "z": -24},
    "[1 < 2 < input.rows[2].n, 3 < input.rows[1].n < 4, input.rows[1] in input.rows]": [True, False, True],
    "input.rows[0].name ~ (1 if input.rows == [] or 'q' in input else 2) ~ 3": "a23",
    "[3, 1, 2] | sort(reverse=true) + [dict(a=1, b=2) | length, 1.26 | round(1)]": [3, 2, 1, 2, 1.3],
    "range(50000) | select('odd') | map('string') | list | length": 25_000,
}


def test_the_guards_leave_ordinary_expressions_as_they_are(server):
    rows = [{"n": n, "name": name} for n, name in enumerate("abc", 1)]
    plan = one_step(value=[f"${{{{ {expression} }}}}" for expression in ORDINARY])
    assert server.output(plan, {"rows": rows}) == {"a": list(ORDINARY.values())}
    branches = "".join(f"${{% elif input == {n} %}}{n}" for n in range(200))
    assert server.output(one_step(value=f"${{% if false %}}{branches}${{% endif %}}"), 199) == {"a": "199"}


def test_steps_that_double_a_value_are_stopped(rig):
    steps = {"s0": {"value": "x" * 1000}}
    steps |= {f"s{n + 1}": {"value": [f"${{{{ steps.s{n}.output }}}}"] * 2} for n in range(60)}
    server = capped_server(rig, {"value_bytes": 4 * MIB})
    assert "limits.value_bytes" in error_of(server, {"name": "doubling", "steps": steps})[1]


def test_loops_inside_loops_are_stopped(rig):
    step = {"value": 1}
    for level in range(8):
        step = {"for_each": "${{ input }}", "steps": {f"level_{level}": step}}
    server = capped_server(rig, {"task_steps": 3000})
    assert "limits.task_steps" in error_of(server, one_step(**step), list(range(100)))[1]


def test_a_task_of_costly_expressions_lets_others_through_and_can_be_cancelled(server):
    costly = "${% for a in range(300) %}${% for b in range(300) %}${% endfor %}${% endfor %}"
    with unharmed(server):
        task_id = server.submit(one_step(for_each="${{ range(100000) }}", value=costly))
        for _ in range(3):
            assert server.output(INSTANT) == {"a": 1}
        assert server.api.CancelTask(task_id=task_id).task.status == pb.TASK_STATUS_CANCELLED


def checked_by(schema):
    return {**one_step(value=1), "input_schema": schema}


@pytest.mark.parametrize("pattern", ["^(a+)+$", "^(a|a)*$", "^(a|aa)+$", "^(.*a){20}$"])
def test_a_pattern_that_would_backtrack_without_end_is_answered(server, pattern):
    text = "a" * 10_000
    assert error_of(server, checked_by({"pattern": pattern}), text) == ("", "")
    assert error_of(server, checked_by({"pattern": pattern}), text + "!")[0] == "invalid_input"
    names = {"patternProperties": {pattern: True}, "additionalProperties": False}
    assert error_of(server, checked_by(names), {text + "!": 1})[0] == "invalid_input"


@pytest.mark.parametrize("pattern", [r"^(a*)*\1b$", "^(?=(a+)+$)", "((a{1000}){1000}){1000}"])
def test_a_pattern_that_cannot_run_in_linear_time_is_refused(server, pattern):
    assert error_of(server, checked_by({"pattern": pattern}))[0] == "invalid_plan"


def branching(keyword, leaf, **more):
    """A schema that visits `leaf` 2 to the 40th times."""
    levels = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    return {"$defs": {**levels, "d40": leaf}, "$ref": "#/$defs/d0", **more}


def reference_chain(length):
    links = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(length)}
    return {"$defs": {**links, f"d{length}": {"type": "string"}}, "$ref": "#/$defs/d0"}


# No input here fits its schema, so none may be accepted, however soon the validator sees that.
EXPLOSIVE_SCHEMAS = {
    "anyOf": (branching("anyOf", {"type": "string"}), 1),
    "anyOf of false": (branching("anyOf", False), 1),
    "oneOf": (branching("oneOf", {"type": "integer"}), 1),
    "allOf": (branching("allOf", {"type": "integer"}, const=2), 1),
    "allOf of true": (branching("allOf", True, const=2), 1),
    "unevaluated": (branching("allOf", {"properties": {"a": True}}, unevaluatedProperties=False), {"b": 1}),
    "recursion": (
        {"type": "array", "anyOf": [{"items": {"$ref": "#"}}] * 2},
        json.loads("[" * 60 + "1" + "]" * 60),
    ),
    "long chain of references": (reference_chain(4000), 1),
    "many alternatives": ({"items": {"anyOf": [{"maximum": -n} for n in range(1, 2000)]}}, [0] * 20_000),
    "unique items": ({"uniqueItems": True}, [[n] for n in range(50_000)] + [[49_999]]),
}


@pytest.mark.parametrize("kind", EXPLOSIVE_SCHEMAS)
def test_an_explosive_schema_is_stopped(server, kind):
    schema, input = EXPLOSIVE_SCHEMAS[kind]
    code, message = error_of(server, checked_by(schema), input)
    assert code in {"limit_exceeded", "invalid_input", "invalid_plan"}, message
    # The server checks a step's output on its writer, which everyone shares.
    code, message = error_of(server, one_step(value="${{ input }}", output_schema=schema), input)
    assert code in {"limit_exceeded", "invalid_output", "invalid_plan"}, message


def test_a_schema_that_is_its_own_reference_does_no_harm(server):
    schema = {"allOf": [{"$ref": "#"}], "type": "string"}
    assert error_of(server, checked_by(schema), 1)[0] in {"limit_exceeded", "invalid_input", "invalid_plan"}


def test_a_message_that_claims_a_huge_size_is_refused_before_it_comes(server):
    path, headers = "/ripieno.v1.TaskService/SubmitTask", {**web.GRPC_WEB, "content-length": str(1 << 31)}
    start = struct.pack(">BI", 0, (1 << 31) - 5) + b"x" * 1000
    with unharmed(server), web.exchange(server, "POST", path, start, headers) as response:
        assert list(web.frames(response))[-1] in {"INVALID_ARGUMENT", "OUT_OF_RANGE"}


def test_an_input_far_over_the_limit_is_refused_by_its_name(server):
    with unharmed(server):
        refused = refusal(server.submit, INSTANT, "x" * (64 * MIB))
    assert (refused.code, refused.reason) == ("INVALID_ARGUMENT", "LIMIT_EXCEEDED")
    assert "limits.payload_bytes" in refused.message


def test_a_header_without_end_is_cut_off(server):
    with unharmed(server), socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nx-long: ")
        with pytest.raises(ConnectionError):
            for _ in range(256):
                connection.sendall(b"x" * MIB)
