"""The parts of JSON Schema that providers accept where they enforce a schema."""

import re

from harness.refusals import require

FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_BY_NEITHER = {
    *("oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas", "patternProperties"),
    *("propertyNames", "minProperties", "maxProperties", "unevaluatedProperties", "unevaluatedItems"),
    *("contains", "minContains", "maxContains", "uniqueItems"),
}
NOT_BY_OPENAI = _BY_NEITHER | {"allOf"}
NOT_BY_ANTHROPIC = _BY_NEITHER | {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems"),
}


def openai_function(schema, strict, where):
    _object_at_root(schema, where)
    for node in _nodes(schema):
        has_items = "items" in node or "prefixItems" in node
        _require(node.get("type") != "array" or has_items, where, "array schema missing items")
    if strict:
        openai_strict(schema, where)


def openai_strict(schema, where):
    _object_at_root(schema, where)
    for node in _enforceable(schema, NOT_BY_OPENAI, FORMATS, where):
        _require("$ref" not in node or len(node) == 1, where, "$ref cannot have other keywords")
        _require(node.get("type") != "array" or "items" in node, where, "array schema missing items")
        every = set(node.get("required", [])) == set(node.get("properties", {}))
        _require(every, where, "'required' must list every key in properties")


def anthropic_strict(schema, where):
    for node in _enforceable(schema, NOT_BY_ANTHROPIC, FORMATS | {"uri"}, where):
        _require(node.get("minItems", 0) <= 1, where, "'minItems' other than 0 or 1 is not supported")
        _require(node.get("$ref") != "#", where, "recursive schemas are not supported")


def anthropic_tool(schema, strict, where):
    _object_at_root(schema, where)
    if strict:
        anthropic_strict(schema, where)


def _object_at_root(schema, where):
    _require(schema.get("type") == "object", where, "the root must have type 'object'")
    combined = schema.keys() & {"oneOf", "anyOf", "allOf"}
    _require(not combined, where, f"{sorted(combined)} is not supported at the top level")


def _enforceable(schema, refused, formats, where):
    """Yields each part of a schema that has passed the checks which both providers make."""
    for node in _nodes(schema):
        _require(not node.keys() & refused, where, f"{sorted(node.keys() & refused)} is not permitted")
        typed = node.keys() & {"type", "$ref", "anyOf", "allOf", "enum", "const"}
        _require(typed, where, "schema must have a 'type' key")
        _require("format" not in node or node["format"] in formats, where, "unknown 'format'")
        looks_around = re.search(r"\(\?<?[=!]", node.get("pattern", ""))
        _require(not looks_around, where, "regex lookaround is not supported")
        kinds = node.get("type", [])
        if "object" in ([kinds] if isinstance(kinds, str) else kinds):
            closed = node.get("additionalProperties") is False
            _require(closed, where, "'additionalProperties' must be supplied and be false")
        yield node


def _nodes(schema):
    if not isinstance(schema, dict):
        # `true` allows what `{}` does.
        yield {}
        return
    yield schema
    inner = [
        each for name in ("properties", "$defs", "definitions") for each in schema.get(name, {}).values()
    ]
    inner += [each for name in ("anyOf", "oneOf", "allOf", "prefixItems") for each in schema.get(name, [])]
    inner += [schema["items"]] if "items" in schema else []
    for each in inner:
        yield from _nodes(each)


def _require(condition, where, why):
    require(condition, f"Invalid schema for {where}: {why}.", where)
