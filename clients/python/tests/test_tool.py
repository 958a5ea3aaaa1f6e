import asyncio
import json
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field

from ripieno import CallFailed, Context, SyncContext, Worker
from ripieno._worker.tool import as_agent
from ripieno.testing import FakeContext, FakeSyncContext, real_tool


async def refund(
    ctx: Context,
    order: Annotated[str, Field(description="Its number")],
    amount: Decimal,
    *,
    day: date | None = None,
) -> dict[str, str]:
    """Pays back."""
    return {"paid": f"{amount!r} for {order} on {day!r} to {ctx.message.metadata['customer']}"}


def test_the_parameters_give_the_schema_and_the_docstring_the_description():
    spec = as_agent(refund, confirm=True).spec
    schema = json.loads(spec.input_schema_json)

    assert (spec.name, spec.description, spec.tool, spec.confirm) == ("refund", "Pays back.", True, True)
    assert (list(schema["properties"]), schema["required"]) == (
        ["order", "amount", "day"],
        ["order", "amount"],
    )
    assert (schema["type"], schema["additionalProperties"]) == ("object", False)
    assert schema["properties"]["order"]["description"] == "Its number"
    assert "field_" not in spec.input_schema_json.lower().replace(" ", "_")


def test_a_real_tool_answers_a_handler_with_its_arguments_converted():
    ctx = FakeContext(tools={"refund": real_tool(refund, metadata={"customer": "c7"})})
    result = asyncio.run(ctx.tool("refund", {"order": "o1", "amount": 1.1, "day": "2026-01-02"}))

    assert result == {"paid": "Decimal('1.1') for o1 on datetime.date(2026, 1, 2) to c7"}


@pytest.mark.parametrize("arguments", [{"order": "o1"}, {"order": "o1", "amount": 1, "dya": "2026-01-02"}])
def test_a_missing_or_misspelt_argument_is_refused(arguments):
    with pytest.raises(CallFailed) as refused:
        FakeSyncContext(tools={"refund": real_tool(refund)}).tool("refund", arguments)
    assert refused.value.code == "invalid_argument"


def test_a_tool_may_take_no_context_and_any_names():
    def plain(model_config: int, _hidden=2, schema: str = Field("s", max_length=1), context: str = "c"):
        return [model_config, _hidden, schema, context]

    def with_context(c: SyncContext) -> int:
        return c.attempt

    assert real_tool(plain)({"model_config": 1}) == [1, 2, "s", "c"]
    assert real_tool(plain)({"model_config": 1, "_hidden": 3, "schema": "t"}) == [1, 3, "t", "c"]
    assert real_tool(with_context, attempt=3)({}) == 3


def spread(ctx, *orders): ...
def late(order, ctx): ...
def opaque(lock: asyncio.Lock): ...
def yielding():
    yield


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (spread, "passed by name"),
        (late, "first parameter"),
        (opaque, "no JSON form"),
        (yielding, "generator"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(function, words):
    with pytest.raises(TypeError, match=words):
        Worker().tool(function)


def test_the_function_is_returned_unchanged_and_shares_its_name_with_no_agent():
    worker = Worker()
    assert worker.tool(confirm=True)(refund) is refund
    with pytest.raises(ValueError, match="already has"):
        worker.agent("refund")(lambda ctx, input: input)
