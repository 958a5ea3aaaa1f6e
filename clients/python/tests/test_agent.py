import asyncio
import functools
import json
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, NoReturn

import pytest
from pydantic import BaseModel, Field

from ripieno import Worker
from ripieno._worker.agent import Agent


class Article(BaseModel):
    body_text: str = Field(alias="bodyText")


@dataclass
class Counts:
    words: int


async def counter(ctx: "OnlyForTypeCheckers", input: "Article") -> "Counts":  # noqa: F821
    """Counts words.

    Quickly.
    """


def echo(ctx, input):
    return input


def test_name_description_and_schemas_come_from_the_function():
    agent = Agent(counter)
    assert agent.is_async
    assert (agent.spec.name, agent.spec.description) == ("counter", "Counts words.\n\nQuickly.")
    assert json.loads(agent.spec.input_schema_json)["required"] == ["bodyText"]
    assert json.loads(agent.spec.output_schema_json)["properties"]["words"]["type"] == "integer"
    assert agent.decode('{"bodyText": "你好"}').body_text == "你好"
    assert agent.encode(Counts(2)) == b'{"words":2}'


def test_open_types_register_no_schema():
    def loose(ctx, input: object) -> Any: ...
    def raises(ctx, input: Any) -> NoReturn: ...

    for spec in (Agent(handler).spec for handler in (echo, loose, raises)):
        assert (spec.input_schema_json, spec.output_schema_json) == ("", "")


def test_constraints_in_annotations_reach_the_schema():
    def positive(ctx, input: Annotated[int, Field(gt=0)]): ...

    assert json.loads(Agent(positive).spec.input_schema_json)["exclusiveMinimum"] == 0


def typed_echo(ctx, input: dict[str, Any]) -> dict[str, Any]:
    return input


@pytest.mark.parametrize("handler", [echo, typed_echo])
def test_json_comes_back_exactly(handler):
    text = '{"z":1,"a":9007199254740993,"huge":-1' + "0" * 60 + ',"one":1.0,"text":"你好🙂\\u0000\u2028"}'
    agent = Agent(handler)
    assert agent.encode(agent.decode(text)).decode() == text


def test_an_untyped_output_may_hold_models_and_dataclasses():
    output = Agent(echo).encode([Article(bodyText="a"), {"counts": Counts(1)}])
    assert json.loads(output) == [{"bodyText": "a"}, {"counts": {"words": 1}}]


def test_an_output_of_the_wrong_type_is_sent_for_the_server_to_judge():
    assert json.loads(Agent(counter).encode({"wrods": 2})) == {"wrods": 2}


def test_partials_and_callable_objects_are_handlers():
    async def scaled(factor, ctx, input: int) -> int: ...

    class Scaler:
        async def __call__(self, ctx, input: int) -> int: ...

    for handler in (functools.partial(scaled, 2), Scaler()):
        agent = Agent(handler, name="scale")
        assert agent.is_async
        assert agent.spec.description == ""
        assert json.loads(agent.spec.input_schema_json) == {"type": "integer"}


@pytest.mark.parametrize("timeout", [1.5, "1500ms", "1.5s", timedelta(seconds=1.5)])
def test_a_timeout_is_seconds_text_or_a_timedelta(timeout):
    assert Agent(echo, timeout=timeout).spec.timeout.ToMilliseconds() == 1500


def test_zero_retries_differs_from_the_default():
    assert Agent(echo, retries=0).spec.HasField("retries")
    assert not Agent(echo).spec.HasField("retries")


def one_argument(input): ...
def unknown_type(ctx, input: "Missing"): ...  # noqa: F821
def not_json(ctx, input: Worker): ...


def generator(ctx, input):
    yield input


async def async_generator(ctx, input):
    yield input


def unwrapped(handler):
    def call(*arguments):
        return handler(*arguments)

    return call


@pytest.mark.parametrize(
    ("handler", "options", "message"),
    [
        (one_argument, {}, "must take two arguments"),
        (unknown_type, {}, "'Missing' is not defined"),
        (not_json, {}, "no JSON form"),
        (generator, {}, "is a generator.*ctx.stream"),
        (functools.partial(async_generator), {"name": "a"}, "is a generator.*ctx.stream"),
        (unwrapped(echo), {}, "functools.wraps"),
        (lambda ctx, input: None, {}, "needs a `name`"),
        (echo, {"slots": 0}, "`slots` must be at least 1"),
        (echo, {"retries": -1}, "`retries` must be at least 0"),
        (echo, {"timeout": "soon"}, "not 'soon'"),
        (echo, {"timeout": 0}, "above zero"),
    ],
)
def test_a_mistake_is_named_at_registration(handler, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Worker().agent(**options)(handler)


def test_a_name_is_registered_once():
    worker = Worker()
    assert worker.agent(echo) is echo
    with pytest.raises(ValueError, match="already has an agent named 'echo'"):
        worker.agent("echo")(counter)


def test_a_worker_without_agents_does_not_start():
    with pytest.raises(ValueError, match="no agents"):
        Worker().run()


def test_run_inside_an_event_loop_says_what_to_use():
    worker = Worker()
    worker.agent(echo)

    async def cell():
        worker.run()

    with pytest.raises(RuntimeError, match=r"await worker\.serve\(\)"):
        asyncio.run(cell())


def test_a_decorator_that_is_an_object_keeps_the_handlers_types_and_description():
    class Logged:
        def __init__(self, handler):
            functools.update_wrapper(self, handler)

        def __call__(self, *arguments): ...

    assert Agent(Logged(counter)).spec == Agent(counter).spec


def test_no_delegates_differs_from_none_declared():
    def handler(ctx, input): ...

    assert not Agent(handler).spec.HasField("delegates")
    assert Agent(handler, delegates=[]).spec.HasField("delegates")
    with pytest.raises(TypeError, match="a list of names"):
        Agent(handler, delegates="writer")
