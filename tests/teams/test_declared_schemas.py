"""Schemas of workers and tools that have a pattern which the server cannot run in linear time."""

import json
import sys
from decimal import Decimal
from typing import Annotated

import pytest
from harness.crew import Crew, failure
from pydantic import BaseModel, Field

from ripieno import RipienoError

pytestmark = pytest.mark.stores("sqlite")

crew = Crew()

TILL = """
from typing import Annotated
from mcp.server.mcpserver import MCPServer
from pydantic import Field

server = MCPServer("till", log_level="ERROR")

Address = Annotated[str, Field(json_schema_extra={"pattern": "^(?![.])[a-z.]+@[a-z.]+$"})]

@server.tool(structured_output=False)
def mail(to: Address, copies: int) -> str:
    return f"{copies} to {to}"

server.run()
"""
CONFIG = f"""
[tools.till]
command = {json.dumps([sys.executable, "-c", TILL])}
[agents.mailer]
allow_tools = ["till.mail"]
"""


class Order(BaseModel):
    # As some releases of pydantic write for any `Decimal`.
    price: Annotated[Decimal, Field(json_schema_extra={"pattern": r"^(?!^[-+.]*$)[+-]?\d*\.?\d*$"})]
    count: int


@crew.agent
async def total(ctx, input: Order) -> str:
    return str(input.price * input.count)


@crew.agent
async def mailer(ctx, input):
    try:
        return await ctx.tool("till.mail", input)
    except RipienoError as error:
        return error.code


def call(agent):
    return {"steps": {"a": {"agent": agent, "input": "${{ input }}", "retries": 0}}}


def yaml_of(plan):
    return f"steps: {json.dumps(plan['steps'])}"


def test_a_worker_with_a_decimal_registers_and_checks_that_field_itself(desk, node):
    assert "(?!" in node.agents()["total"].spec.input_schema_json
    assert desk.output(yaml_of(call("total")), {"price": "12.50", "count": 3}) == {"a": "37.50"}

    by_worker = desk.start(yaml_of(call("total")), {"price": "cheap", "count": 3})
    by_server = desk.start(yaml_of(call("total")), {"price": "12.50", "count": "three"})

    assert "price" in failure(by_worker).message
    assert '/count: "three" is not of type "integer"' in failure(by_server).message


def test_a_tool_with_a_look_ahead_can_be_called_and_its_other_arguments_are_checked(desk):
    plan = yaml_of(call("mailer"))

    assert desk.output(plan, {"to": "ada@example.com", "copies": 2}) == {"a": "2 to ada@example.com"}
    assert desk.output(plan, {"to": "ada@example.com", "copies": "two"}) == {"a": "invalid_argument"}


TWICE = {"pattern": r"^(.)\1$"}
TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("name", "schema", "valid", "invalid"),
    [
        ("plain", {**TEXT, **TWICE}, "aa", 1),
        ("negated", {**TEXT, "not": TWICE}, "ab", 1),
        ("referred", {**TEXT, "not": {"$ref": "#/$defs/t"}, "$defs": {"t": TWICE}}, "ab", 1),
        ("one", {"oneOf": [{**TEXT, **TWICE}, {**TEXT, "pattern": "b$"}]}, "ab", 1),
        ("unaffected", {"items": TWICE, "oneOf": [{"minItems": 1}, {"maxItems": 2}]}, [], ["aa"]),
        ("condition", {"if": TWICE, "then": {"const": "aa"}, "else": {"const": "ab"}}, "ab", "ba"),
        ("counted", {"type": "array", "contains": TWICE, "maxContains": 1}, ["aa", "ab"], []),
        (
            "names",
            {
                "properties": {"n": TEXT},
                "patternProperties": {r"^(.)\1$": TEXT},
                "additionalProperties": False,
            },
            {"aa": "x"},
            {"n": 1},
        ),
        (
            "unevaluated",
            {
                "type": "object",
                "allOf": [{"patternProperties": {"^(?=a)": TEXT}}],
                "unevaluatedProperties": False,
            },
            {"a": "x"},
            1,
        ),
        ("data", {"items": TWICE, "const": TWICE}, TWICE, {}),
    ],
)
def test_the_rest_of_a_workers_schema_is_checked_and_refuses_no_valid_value(
    shared_rig, node, name, schema, valid, invalid
):
    raw = shared_rig.raw_worker(node, {name: {"input_schema_json": json.dumps(schema)}})

    assert node.run(call(name), invalid).error.code == "invalid_input"
    node.submit(call(name), valid)
    assert json.loads(raw.take().input_json) == valid


def test_a_schema_with_such_a_pattern_and_a_real_fault_is_refused_for_the_fault(shared_rig, node):
    schema = {"items": TWICE, "$ref": "#/$defs/absent"}

    raw = shared_rig.raw_worker(node, {"faulty": {"input_schema_json": json.dumps(schema)}})

    assert raw.ended.code == "INVALID_ARGUMENT" and "absent" in raw.ended.message
