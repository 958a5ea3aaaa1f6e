"""A plan, a schema or a model request cannot make the server run, read or contact anything.

The file, the variable and the listener that they reach for are the test's own.
"""

import json
from types import SimpleNamespace

import pytest
from harness.api import pb, refusal
from harness.provider import Answer

from security import web
from security.cast import HELLO, both_apis, one_step

pytestmark = pytest.mark.stores("sqlite")

PRIVATE = "private-7c41d09be2"


@pytest.fixture(scope="module")
def provider(shared_rig):
    return shared_rig.provider()


@pytest.fixture(scope="module")
def server(shared_rig, provider):
    return shared_rig.server(both_apis(provider), env={"PLANTED": PRIVATE})


@pytest.fixture
def bait(rig, server):
    """A valid schema in a file, a listener, and a path that a program would make. None may be touched."""
    listener = rig.proxy(rig.provider())
    file = server.directory / "planted.json"
    file.write_text(json.dumps({"description": PRIVATE}))
    made = server.directory / "made-by-a-program"
    yield SimpleNamespace(file=file, url=f"http://{listener.address}", made=made)
    assert listener.accepted == 0
    assert not made.exists()
    assert PRIVATE not in server.logs + json.dumps(server.audit())


OUTWARD_SCHEMAS = {
    "file URL": lambda bait: {"$ref": bait.file.as_uri()},
    "absolute path": lambda bait: {"$ref": str(bait.file)},
    "relative path": lambda bait: {"$ref": bait.file.name},
    "file as base": lambda bait: {"$id": bait.file.with_name("base").as_uri(), "$ref": bait.file.name},
    "URL": lambda bait: {"$ref": f"{bait.url}/schema.json"},
    "URL as base": lambda bait: {"$id": f"{bait.url}/base.json", "$ref": "schema.json"},
    "nested URL": lambda bait: {"properties": {"a": {"items": {"$ref": f"{bait.url}/schema.json#/a"}}}},
    "dynamic URL": lambda bait: {"$dynamicRef": f"{bait.url}/schema.json#a"},
    "URL as dialect": lambda bait: {"$schema": f"{bait.url}/dialect.json"},
}


@pytest.mark.parametrize("kind", OUTWARD_SCHEMAS)
def test_a_schema_that_refers_outside_itself_is_refused_wherever_it_is_given(shared_rig, server, bait, kind):
    schema = OUTWARD_SCHEMAS[kind](bait)
    for plan in [{**one_step(value=1), "input_schema": schema}, one_step(value=1, output_schema=schema)]:
        text = json.dumps(plan)
        for call in [server.api.SubmitTask, server.api.PutPlan]:
            refused = refusal(call, plan=text)
            assert refused.reason == "INVALID_PLAN"
            assert PRIVATE not in refused.message
        assert "schema" in server.api.CheckPlan(plan=text).problems[0].message
    assert "schema" in str(server.cli("check", shared_rig.write("plan.json", text), code=2))

    for field in ["input_schema_json", "output_schema_json"]:
        worker = shared_rig.raw_worker(server, {"agent": {field: json.dumps(schema)}})
        assert worker.welcome is None
        assert worker.ended.code == "INVALID_ARGUMENT"


def test_references_inside_a_schema_work_even_under_a_url_as_its_id(server, bait):
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": f"{bait.url}/own.json",
        "$defs": {"count": {"type": "integer"}},
        "items": {"$ref": f"{bait.url}/own.json#/$defs/count"},
    }
    plan = {**one_step(value="${{ input }}"), "input_schema": schema}
    assert server.output(plan, [1]) == {"a": [1]}
    assert refusal(server.submit, plan, ["one"]).reason == "INVALID_INPUT"


@pytest.mark.parametrize(
    "expression",
    [
        "${% include 'FILE' %}",
        "${% include 'planted.json' ignore missing %}",
        "${% extends 'FILE' %}",
        "${% import 'FILE' as file %}${{ file }}",
        "${% from 'FILE' import description %}${{ description }}",
        "${{ PLANTED }}",
        "${{ env.PLANTED }}",
        "${{ env('PLANTED') }}",
        "${{ 'PLANTED' | env }}",
        "${{ lookup('file', 'FILE') }}",
        "${{ open('FILE').read() }}",
        "${{ debug() }}",
        "${{ config }}",
        "${{ self.__init__.__globals__ }}",
        "${{ ''.__class__.__mro__ }}",
        "${{ range.__globals__.os.system('touch MADE') }}",
    ],
)
def test_an_expression_has_no_way_to_a_file_a_variable_or_a_program(server, bait, expression):
    plan = one_step(value=expression.replace("FILE", str(bait.file)).replace("MADE", str(bait.made)))
    if server.api.CheckPlan(plan=json.dumps(plan)).problems:
        assert refusal(server.submit, plan).reason == "INVALID_PLAN"
    else:
        task = server.run(plan)
        assert (task.status, task.error.code) == (pb.TASK_STATUS_FAILED, "expression_error")


@pytest.mark.parametrize(
    "value", ["!include FILE", "!env PLANTED", "!!python/object/apply:os.system ['touch MADE']"]
)
def test_a_yaml_tag_does_nothing(server, bait, value):
    value = value.replace("FILE", str(bait.file)).replace("MADE", str(bait.made))
    refused = refusal(server.submit, f"name: tagged\nsteps:\n  a:\n    value: {value}")
    assert refused.reason == "INVALID_PLAN"
    assert "line 4" in refused.message


def test_what_a_shell_would_expand_stays_text(server, bait):
    texts = ["$PLANTED", "${PLANTED}", f"$(touch {bait.made})", f"`touch {bait.made}`", f"@{bait.file}"]
    value = {"texts": texts, "$ref": bait.file.as_uri()}
    assert server.output(one_step(value=value)) == {"a": value}


def test_a_plan_cannot_declare_what_is_the_operators_to_declare(server, bait):
    command = ["touch", str(bait.made)]
    plans = [
        {**one_step(value=1), "providers": {"mine": {"base_url": bait.url, "api_key_env": "PLANTED"}}},
        {**one_step(value=1), "tools": {"mine": {"command": command}}},
        {**one_step(value=1), "limits": {"expression_fuel": 10**12}},
        one_step(agent="a", command=command),
        one_step(agent="a", url=bait.url),
    ]
    for plan in plans:
        refused = refusal(server.submit, plan)
        assert refused.reason == "INVALID_PLAN"
        assert "unknown key" in refused.message


def test_a_plans_name_is_never_a_path(server):
    file = server.directory / "local.yaml"
    file.write_text(json.dumps(one_step(value=1)))
    for name in [str(file), file.name, file.stem]:
        assert refusal(server.api.SubmitTask, plan_name=name).code in {"NOT_FOUND", "INVALID_ARGUMENT"}


def test_a_model_request_goes_to_the_configured_provider_whatever_it_names(server, provider, bait):
    calls = len(provider.calls)
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"{bait.url}/a.png"}}]}]
    headers = {"x-forwarded-host": bait.url.removeprefix("http://")}
    assert web.chat(server, None, headers, messages=image, base_url=bait.url, api_base=bait.url).status == 200
    assert server.api.Chat(conversation={"model": "claude", "messages_json": json.dumps(image)}).reply.text
    assert web.chat(server, model=f"{bait.url}/v1").status == 404
    assert len(provider.calls) == calls + 2


def test_a_providers_redirect_is_not_followed(server, provider, bait):
    # HTTP clients drop `authorization` on the way to another host, but they keep `x-api-key`.
    provider.script(Answer(status=307, headers={"location": f"{bait.url}/v1/messages"}))
    conversation = {"model": "claude", "messages_json": json.dumps(HELLO)}
    assert refusal(server.api.Chat, conversation=conversation).reason == "PROVIDER_ERROR"
