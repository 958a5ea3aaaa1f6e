"""A value that leaves the SDK arrives whole, or is refused with the place and the reason."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from math import inf, nan
from typing import Annotated, Any, Literal

import pydantic
import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    SecretBytes,
    SecretStr,
    SerializeAsAny,
    computed_field,
    field_serializer,
    model_serializer,
)
from typing_extensions import TypedDict

from ripieno import CallFailed, Client
from ripieno._worker.agent import Agent
from ripieno.patterns import Judgement
from ripieno.testing import FakeSyncContext


def agent(input_type=Any, output_type=Any):
    def handler(ctx, input: input_type) -> output_type: ...

    return Agent(handler)


class Action(BaseModel):
    kind: str = "pay"


class Refund(Action):
    cents: int = 5


class Renamed(Action):
    pass


class Batch(BaseModel):
    actions: Sequence[Action] = Field(serialization_alias="Actions")


@dataclass
class Point:
    x: float


@dataclass
class Point3(Point):
    z: int


@pydantic.dataclasses.dataclass
class Login:
    password: Annotated[SecretStr, Field(serialization_alias="pw")]


class Row(TypedDict):
    score: Annotated[float, Field(serialization_alias="Score")]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Ratio(BaseModel):
    @computed_field
    def ratio(self) -> float:
        return inf


class Limit(Enum):
    NONE = inf


class Account(BaseModel):
    hidden: SecretStr = Field(exclude=True)
    shown: SecretStr
    best: float

    @field_serializer("shown", when_used="json")
    def reveal(self, value):
        return value.get_secret_value()

    @field_serializer("best")
    def finite(self, value):
        return None if value == inf else value


class Sparse(BaseModel):
    note: str | None = None
    action: Action

    @model_serializer(mode="wrap")
    def without_nulls(self, write):
        return {key: value for key, value in write(self).items() if value is not None}


@dataclass
class Cached:
    size: int
    cache: Annotated[list[int], Field(exclude=True)]


class Bounded(BaseModel):
    most: float = inf


OnlyKind = Annotated[Action, PlainSerializer(lambda action: {"kind": action.kind})]
SECRET = SecretStr("hunter2")
CYCLE: list[Any] = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        (dict, {"best": inf}, "output.best is inf"),
        (float, nan, "output is nan"),
        (Any, [{"a b": (1, -inf)}], "output[0]['a b'][1] is -inf"),
        (list[Point], [Point(1), Point(nan)], "output[1].x is nan"),
        (Row, {"score": inf}, "output.score is inf"),
        (Open, Open(more=[nan]), "output.more[0] is nan"),
        (Ratio, Ratio(), "output.ratio is inf"),
        (RootModel[list[float]], RootModel[list[float]]([inf]), "output[0] is inf"),
        (Any, Limit.NONE, "output is inf"),
        (Judgement, Judgement({"p": nan}), "output.verdict.p is nan"),
        (Decimal, Decimal("NaN"), "output is NaN"),
        (Action, Refund(), "output is of type Refund, and its declared type would drop 'cents'"),
        (dict[str, list[Action]], {"a": [Refund()]}, "output.a[0] is of type Refund"),
        (Any, {"batch": Batch(actions=[Action(), Refund()])}, "output.batch.actions[1] is of type Refund"),
        (Sparse, Sparse(action=Refund()), "output.action is of type Refund"),
        (Point, Point3(1, 2), "would drop 'z'"),
        (Row, {"score": 1, "why": "x"}, "output has keys that its declared type lacks"),
        (Login, Login(SECRET), "output.password is a secret (SecretStr)"),
        (Any, [SecretBytes(b"hunter2")], "output[0] is a secret (SecretBytes)"),
        (str, SECRET, "output is a secret"),
        (Any, {SECRET: 1}, "output has a secret (SecretStr) as a key"),
        (Any, {"file": b"\xff"}, "output.file has bytes that are not UTF-8"),
        (Any, iter([1]), "output is an iterator"),
        (Any, {"rows": (row for row in [1])}, "output.rows is an iterator (generator)"),
        (Any, {"by": {1: "a", "1": "b"}}, "output.by has the keys 1 and '1'"),
        (dict, {True: "a", "true": "b"}, "has the keys True and 'true'"),
        (Any, {None: 1}, "output has the key None"),
        (Any, {(1, 2): 1}, "output has the key (1, 2)"),
        (float, 2**60 + 1, "output is declared as a float"),
        (list[float], [Decimal("0.1234567890123456789")], "output[0] is declared as a float"),
        (Any, {"name": "a\udc80"}, "output.name has a lone surrogate"),
        (dict[str, int], {"a\udc80": 1}, r"output has the key 'a\udc80'"),
        (Any, {"a": [object()]}, "output.a[0] is of type object"),
        (Any, {"a": CYCLE}, "output.a[0] refers to a value that contains it"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("output") else "",
)
def test_what_would_be_lost_is_refused_with_its_place(declared, value, message):
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        agent(output_type=declared).encode(value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("declared", "value", "sent"),
    [
        (Any, [Refund()], [{"kind": "pay", "cents": 5}]),
        (Action | Refund, Refund(), {"kind": "pay", "cents": 5}),
        (list[SerializeAsAny[Action]], [Refund()], [{"kind": "pay", "cents": 5}]),
        (Action, Renamed(), {"kind": "pay"}),
        (list[OnlyKind], [Refund()], [{"kind": "pay"}]),
        (Batch, Batch(actions=[Action()]), {"Actions": [{"kind": "pay"}]}),
        (Sparse, Sparse(action=Action()), {"action": {"kind": "pay"}}),
        (Cached, Cached(1, [2]), {"size": 1}),
        (Account, Account(hidden=SECRET, shown="open", best=inf), {"shown": "open", "best": None}),
        (Bounded, Bounded(most=1), {"most": 1}),
        (Any, ["Infinity", "**********", 1.5], ["Infinity", "**********", 1.5]),
        (Any, "你好".encode(), "你好"),
        (Any, [Decimal("12.50")], ["12.50"]),
        (list[float], [Decimal("0.1"), 3, 2**60], [0.1, 3, 2**60]),
        (Any, {1: "a", date(2030, 1, 2): "b"}, {"1": "a", "2030-01-02": "b"}),
        (
            Any,
            {"tags": set("dbeacf"), "n": frozenset([10, 9, -1])},
            {"tags": list("abcdef"), "n": [-1, 9, 10]},
        ),
        (set[tuple[str, int]], {("b", 1), ("c", 1), ("a", 2)}, [["a", 2], ["b", 1], ["c", 1]]),
        (int, 2.5, 2.5),
        (Action, {"kind": 1, "more": 2}, {"kind": 1, "more": 2}),
    ],
)
def test_other_values_arrive_whole(declared, value, sent):
    assert json.loads(agent(output_type=declared).encode(value)) == sent


def test_an_integer_too_long_to_read_is_sent_whole_or_refused():
    assert agent().encode([10**4299]) == b"[1" + b"0" * 4299 + b"]"
    try:
        outcome = agent().encode([10**5000]).decode()
    except ValueError as error:
        outcome = str(error)
    assert outcome in (
        f"[1{'0' * 5000}]",
        "output[0] is an integer of more than 4,300 digits; send it as text",
    )


@pytest.mark.parametrize(
    ("send", "place"),
    [
        (lambda ctx, value: ctx.call("a", value), "input.x"),
        (lambda ctx, value: ctx.send("a", value), "input.x"),
        (lambda ctx, value: ctx.broadcast(["a"], value), "input.x"),
        (lambda ctx, value: ctx.tool("a.b", value), "arguments.x"),
        (lambda ctx, value: ctx.chat("m", [value]), "messages[0].x"),
        (lambda ctx, value: ctx.chat("m", [], **value), "options.x"),
        (lambda ctx, value: ctx.memory.put("k", value), "value.x"),
        (lambda ctx, value: ctx.memory.update("k", lambda old: value), "value.x"),
        (lambda ctx, value: FakeSyncContext(memory={"working": {"k": value}}), "value.x"),
        (lambda ctx, value: Client("127.0.0.1:1", retry_for=0).run("p", value), "input.x"),
        (lambda ctx, value: Client("127.0.0.1:1", retry_for=0).submit(value), "plan.x"),
        (lambda ctx, value: Client("127.0.0.1:1", retry_for=0).task("t").approve("s", value), "value.x"),
        (lambda ctx, value: Client("127.0.0.1:1", retry_for=0).task("t").fork("s", output=value), "value.x"),
    ],
)
def test_every_way_out_refuses_a_secret(send, place):
    with pytest.raises(ValueError, match=re.escape(f"{place} is a secret")):
        send(FakeSyncContext(), {"x": SECRET})


def test_a_fake_agents_lossy_output_fails_its_call_as_a_real_ones_would():
    with pytest.raises(CallFailed, match=r"invalid_output.*output\.x is inf"):
        FakeSyncContext(agents={"a": lambda input: {"x": inf}}).call("a")


NOT_ADMIN = "^(?!admin)[a-z]+$"


class User(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    kind: Literal["user"]
    name: str = Field(pattern=NOT_ADMIN)


class Group(BaseModel):
    kind: Literal["group"]
    name: str


Declared = Annotated[str, Field(json_schema_extra={"pattern": NOT_ADMIN})]


def test_an_input_is_held_to_a_pattern_that_the_server_cannot_run():
    assert agent(User).decode('{"kind": "user", "name": "ada"}').name == "ada"
    with pytest.raises(ValueError, match="should match pattern"):
        agent(User).decode('{"kind": "user", "name": "admin"}')
    assert agent(dict[str, Declared | None]).decode('{"a": "ada", "b": null}') == {"a": "ada", "b": None}
    with pytest.raises(ValueError, match=re.escape(f"input.b does not match the pattern {NOT_ADMIN}")):
        agent(dict[str, Declared | None]).decode('{"a": "ada", "b": "admin"}')


def test_an_output_is_held_to_the_pattern_of_its_own_member_of_a_union():
    encode = agent(output_type=list[User | Group]).encode
    group, user = Group(kind="group", name="admin"), User(kind="user", name="ada")
    assert [each["name"] for each in json.loads(encode([group, user]))] == ["admin", "ada"]
    user.name = "admin"
    with pytest.raises(ValueError, match=re.escape("output[1].name does not match")):
        encode([group, user])


def test_other_patterns_are_left_to_the_server_which_gives_feedback():
    assert agent(output_type=Annotated[str, Field(pattern="^a")]).encode("b") == b'"b"'


def test_a_pattern_that_nothing_can_run_is_refused_at_registration():
    with pytest.raises(TypeError, match=r"the pattern .* is not valid"):
        agent(Annotated[str, Field(json_schema_extra={"pattern": "(?=a"})])


def test_a_decimal_keeps_its_digits_both_ways():
    decimals = agent(Decimal, Decimal)
    for text in ('"12.50"', '"1E+3"', '"0.1234567890123456789012"'):
        assert decimals.encode(decimals.decode(text)).decode() == text


LONG = "12345678901234567.89"


class Invoice(BaseModel):
    total: Decimal = Field(alias="Total")
    tip: Decimal | None = None
    lines: dict[str, list[Decimal]] = {}
    pair: tuple[float, Decimal] | None = None
    extra: Any = None
    parts: "list[Invoice]" = []


class Exact(BaseModel):
    kind: Literal["exact"]
    amount: Decimal


class Loose(BaseModel):
    kind: Literal["loose"]
    amount: Any


def test_a_decimal_gets_every_digit_of_a_number_and_other_fields_stay_floats():
    text = """{"Total": N, "tip": N, "lines": {"a": [N, 1, "2.50"]}, "pair": [N, N], "extra": [N, "你"],
        "parts": [{"Total": N}]}""".replace("N", LONG)

    invoice = agent(Invoice).decode(text)

    exact = [invoice.total, invoice.tip, invoice.lines["a"][0], invoice.pair[1], invoice.parts[0].total]
    assert exact == [Decimal(LONG)] * 5
    assert invoice.lines["a"][1:] == [1, Decimal("2.50")]
    assert (invoice.pair[0], invoice.extra) == (float(LONG), [float(LONG), "你"])
    assert agent(Decimal).decode(LONG) == Decimal(LONG)


def test_in_a_union_only_the_member_with_the_decimal_gets_one():
    decode = agent(Exact | Loose).decode

    assert decode(f'{{"kind": "exact", "amount": {LONG}}}').amount == Decimal(LONG)
    assert decode('{"kind": "loose", "amount": 0.5}').amount == 0.5
