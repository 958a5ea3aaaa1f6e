"""No filter or method does more work, or takes more memory, than its fuel pays for."""

import pytest

from security.caps import capped_server, unharmed
from security.cast import one_step

pytestmark = pytest.mark.stores("sqlite")

# Two equal values that are cheap to make, as their parts are shared, and have 2 to the 60th leaves.
SHARED = "${% set a, b = 1, 1 %}" + "${% set a, b = [a, a], [b, b] %}" * 60

BOMBS = [
    "a | flatten",
    "a | tojson(indent=1)",
    "[a, b] | max",
    "[a, b] | unique",
    "[[a], [b]] | groupby(0)",
    "{'a': a, 'b': b} | dictsort(by='value')",
    "[a].count(b)",
    "{'a': 1}.get(a)",
    "'{}'.format(a)",
    "''.join([a])",
    "[a] | map('string')",
    "[a] | select('lt', b)",
    "([[1] * 10 ** 4] * 10 ** 4) | flatten",
    "[[1] * 10 ** 8] | map(attribute=99999999)",
    "[1] | tojson(indent=10 ** 12)",
    "range(9999) | list | tojson(indent=10 ** 6)",
    "('[' ~ '0,' * 10 ** 6 ~ '0]') | fromjson",
    "('x' * 10 ** 5).replace('x', 'x' * 10 ** 5)",
    "('x' * 10 ** 5).join(range(99999))",
    "'{:999999999999}'.format(1)",
    "('{0}' * 10 ** 4).format('x' * 10 ** 6)",
    "('%(x)s' * 10 ** 4) | format({'x': 'x' * 10 ** 6})",
    "('x' * 10 ** 6).strip('y' * 10 ** 6 ~ 'x')",
    "('x' * 10 ** 6) | trim('y' * 10 ** 6 ~ 'x')",
    "0 | strftime('%255Y' * 10 ** 6)",
    "('x' * 10 ** 5) | regex_replace('', 'x' * 10 ** 5)",
    r"('x' * 10 ** 5) | regex_replace('.+', '\\0' * 10 ** 4)",
    "('a' * 10 ** 5) | regex_findall('.*b|a')",
    r"('你' * 10 ** 5) | regex_findall('.*\\bb|你')",
    "('ab' * 10 ** 5) | regex_search('a[ab]{5000}c')",
    "(['x' * 10 ** 6] * 10 ** 4) | map('upper')",
]


@pytest.fixture(scope="module")
def server(shared_rig):
    return capped_server(shared_rig, {"expression_fuel": 300_000})


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_costly_filter_or_method_runs_out_of_fuel(server, bomb):
    with unharmed(server):
        error = server.run(one_step(value=f"{SHARED}${{% set c = {bomb} %}}")).error
    assert (error.code, "limits.expression_fuel" in error.message) == ("limit_exceeded", True), error.message


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("${{ 'a' | regex_search('((a{1000}){1000}){1000}') }}", "too large"),
        ("${{ 'a' | regex_search('(' * 1500 ~ ')' * 1500) }}", "nested"),
        ("${{ ('[' * 9999 ~ ']' * 9999) | fromjson }}", "nested"),
        ("${% for _ in [1] %}${{ loop.cycle() }}${% endfor %}", "at least one value"),
    ],
)
def test_an_argument_that_cannot_be_served_fails_only_its_step(server, value, words):
    with unharmed(server):
        error = server.run(one_step(value=value)).error
    assert (error.code, words in error.message) == ("expression_error", True), error.message


def test_searches_of_a_long_text_are_linear_and_affordable(server):
    values = [
        "${{ ('a' * 10 ** 5 ~ '!') | regex_search('^(a+)+$') }}",
        r"${{ ('第 12 页, ' * 10 ** 4) | regex_findall('\d+') | length }}",
    ]
    assert server.output(one_step(value=values)) == {"a": [None, 10_000]}
