"""Snapshots of what users' programs rely on. Add to them, with `UPDATE=1`, and take nothing away."""

import dataclasses
import inspect
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness.environment import ROOT
from harness.process import cli

import ripieno
import ripieno.patterns
import ripieno.testing


def commands(*path):
    text = cli(*path, "--help", cwd=ROOT, env={"COLUMNS": 1000, "RIPIENO_SERVER": None}).stdout
    yield " ".join(["ripieno", *path])
    for line in re.sub(r"\n\s{9,}", " ", text).splitlines():
        if line.strip() and not (path and re.search("--(help|json|server)", line)):
            yield "    " + " ".join(line.split())
    listed = text.partition("Commands:")[2].partition("Options:")[0]
    for name in re.findall(r"^  (?!help)(\w+)", listed, re.MULTILINE):
        yield from commands(*path, name)


def plan_schema():
    return flattened("", json.loads(cli("schema", cwd=ROOT).stdout))


def flattened(place, schema):
    """A line for each part of a schema, with its own keywords."""
    parts = {**schema.pop("definitions", {}), **schema.pop("properties", {})}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            parts["*"] = schema.pop(key)
    parts |= {f"({index})": each for index, each in enumerate(schema.pop("anyOf", []))}
    yield f"{place or '.'} {json.dumps(schema, ensure_ascii=False)}"
    for name, part in parts.items():
        yield from flattened(f"{place}.{name}", part)


def described(name, value):
    if not inspect.isfunction(value):
        return name
    signature = inspect.signature(value)
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in signature.parameters.values()
    ]
    return name + str(signature.replace(parameters=bare, return_annotation=signature.empty)).replace(
        "Ellipsis", "…"
    )


def python_names():
    for module in (ripieno, ripieno.patterns, ripieno.testing):
        for name in sorted(module.__all__):
            value = getattr(module, name)
            yield described(f"{module.__name__}.{name}", value)
            if dataclasses.is_dataclass(value):
                yield from (f"    {field.name}" for field in dataclasses.fields(value))
            own = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("ripieno")]
            members = {member: each for base in reversed(own) for member, each in vars(base).items()}
            for member, each in sorted(members.items()):
                is_public = not member.startswith("_") or (
                    member == "__init__" and name.endswith(MADE_BY_USERS)
                )
                if is_public and isinstance(each, property | type(described)):
                    yield "    " + described(member, each)


def go_names():
    for package in (".", "./ripienotest"):
        text = subprocess.check_output(["go", "doc", "-all", package], cwd=ROOT / "clients/go", text=True)
        for line in text[text.index("\nTYPES" if package != "." else "\nFUNCTIONS") :].splitlines():
            if re.match(r"(func|type|const|var) |\t[^/]", line):
                yield " ".join(line.partition("//")[0].split())


MADE_BY_USERS = ("Worker", "Client", "FakeContext", "FakeSyncContext", "Server", "Chunks")


@pytest.mark.parametrize("surface", [commands, plan_schema, python_names, go_names])
def test_it_is_as_it_was_released(surface):
    snapshot, lines = Path(__file__).with_name(f"{surface.__name__}.txt"), list(surface())
    if os.environ.get("UPDATE"):
        snapshot.write_text("\n".join(lines) + "\n", "utf-8")

    assert lines == snapshot.read_text("utf-8").splitlines()
