"""An expression gives the right answer, or fails and says what to write."""

import json
import re
from pathlib import Path

import pytest
from harness.api import pb, refusal

pytestmark = pytest.mark.stores("sqlite")

INPUT = {
    "score": "0.2",
    "price": "12.50",
    "no": "false",
    "yes": "True\n",
    "word": "tea",
    "none": None,
    "n": 3,
    "rows": [{"cost": 2, "name": "b"}, {"cost": 1.5, "name": "A", "note": "x"}],
    "mixed": [1, "2"],
    "by_id": {"1": "one"},
    "empty": [],
}


def plan_of(expression):
    return {"steps": {"a": {"value": f"${{{{ {expression} }}}}"}}, "output": "${{ steps.a.output }}"}


def failure(node, plan):
    task = node.run(plan, INPUT)
    assert (task.status, task.error.code) == (pb.TASK_STATUS_FAILED, "expression_error"), task
    return task.error.message


REFUSED = {
    # Order
    "input.score > 0.8": "| float",
    "'0.2' > 0.8": "| float",
    "0 < input.n < input.score": "| float",
    "input.score is ge(0.8)": "| float",
    "input.none < 1": "default",
    "input.none <= input.none": "default",
    "input.n > true": "same type",
    "input.rows > 1": "| length",
    "input.rows | sort": "have an order",
    "[[1, input.score], [1, 2]] | sort": "| float",
    "input.mixed | max": 'map("float")',
    "input.mixed | select('gt', 1)": "| float",
    "{'a': 1, 'b': input.score} | dictsort(by='value')": "| float",
    "input.n | max(5)": "[a, b] | max",
    "'9.5' >= '10.00'": "| float",
    "input.price < '9'": "| float",
    "'1.0' < '1.00'": "| float",
    "['10', '9'] | max": 'map("float")',
    "[{'n': '10'}, {'n': '9'}] | sort(attribute='n')": "| float",
    "[['-1'], ['-2']] | min": "| float",
    # Equality
    "input.score == 0.2": "| float",
    "input.score != 1": "| float",
    "input.yes == true": "| bool",
    "input.no is false": "| bool",
    "2 in input.mixed": "| float",
    "[input.score] == [0.2]": "| float",
    "{'a': input.score} == {'a': 0.2}": "| float",
    "input.mixed.count(2)": "| float",
    "1 in input.by_id": "| string",
    "input.by_id.get(1)": "| string",
    "input.none in input.word": "cannot look for null",
    # Conditions
    "not input.no": "| bool",
    "input.no and true": "| bool",
    "1 if input.none or input.no else 2": "| bool",
    "[{'ok': 'No.'}] | selectattr('ok')": "| bool",
    "['否'] | reject": "| bool",
    "['No, reject'] | select": "| bool",
    "['**No**'] | select": "| bool",
    "['不'] | select": "| bool",
    "['「不同意」'] | select": "| bool",
    "['False: the sum is wrong'] | select": "| bool",
    # Arithmetic
    "input.price * 3": "| float",
    "3 * input.price": "| float",
    "(input.price | default('0')) * 3": "| float",
    "input.price + input.score": "| float",
    "input.price + 1": "| float",
    "input.price - 1": "| float",
    "input.price / 2": "| float",
    "-input.price": "| float",
    "input.price | round": "| float",
    "input.price | abs": "| float",
    "input.price is odd": "| float",
    "input.none + 1": "default",
    "input.mixed | sum": 'map("float")',
    "[input.price] | sum(start='')": 'map("float")',
    # Conversion
    "input.word | int": "default=",
    "input.none | int": "default=",
    "input.none | float": "default=",
    "'nan' | int": "default=",
    "'inf' | float > 1": "default=",
    "'1,200' | float": "default=",
    "1e300 | int": "default=",
    "input.word | bool": "default=",
    "input.none | upper": "default",
    "input.n.strip()": "needs text",
    "input.rows.keys()": "needs an object",
    "input.word | fromjson": "is not JSON",
    # Missing values
    "input.scor > 0.8": 'no field "scor", only ["score"',
    "input.gone > (input.lost | default(1))": 'no field "gone"',
    "input.rows | map(attribute='cots') | sum": 'no field "cots", only ["cost", "name"',
    "input.rows | map(attribute='note') | length": 'no field "note"',
    "input.rows | map(attribute='note') | default([])": 'no field "note"',
    "input.rows | sum(attribute='cots')": 'no field "cots"',
    "input.rows | rejectattr('cots')": 'no field "cots"',
    "input.rows | sort(attribute='cots')": 'no field "cots"',
    "[input.gone] | join('default')": 'no field "gone"',
    "input.gone is not none": 'no field "gone"',
    "input.rows[2]['cost'] + 1": "no element 2",
    "input.empty | first": "`first` got nothing",
    "(input.empty | max) is none": "`max` got nothing",
    # Arguments
    "input.rows | sort(atribute='cost')": 'unknown argument "atribute"',
    r"input.word | regex_replace('(t)', '\1')": r"write `\\1`",
    r"input.word | regex_search('\btea')": r"write `\\b`",
    r"input.word | regex_replace('(t)', '\\2')": 'no group "2"',
    "input.word | regex_search('(?=t)')": "look-around",
    "input.word | strftime('%Y')": "is not a time",
    "1709668800000 | strftime('%Y')": "seconds since 1970",
    "'2024-03-05 10:00' | strftime('%H', tz='UTC')": "no offset",
    "0 | strftime('%H', tz='Mars/Base')": "time zone",
}


@pytest.mark.parametrize("expression", REFUSED)
def test_an_expression_without_a_sure_answer_fails_and_says_what_to_write(node, expression):
    # The message starts with the expression, which must not be what supplies the words.
    assert REFUSED[expression] in failure(node, plan_of(expression)).split(" }}: ", 1)[1]


ANSWERS = {
    "input.score | float > 0.8": False,
    "[1 < 2 <= 2 != 3 > 1 >= 1 == 1 in [1] not in [2], 1 in [2] in [3], 1 not in [1] == [1]]": [
        True,
        False,
        False,
    ],
    "[input.none == null, input.score != none, input.word == 1, input.n == 3.0]": [True, True, False, True],
    "['2' in input.mixed, 2 in [2, '2'], '1' in input.by_id, 404 in 'error 404']": [True] * 4,
    "[not input.none, not 0, not '', not input.empty, not input.word, not input.yes]": [True] * 4
    + [False] * 2,
    "input.no or 'unknown'": "false",
    "[input.no | bool, input.yes | bool, '' | bool, 2 | bool, input.word | bool(false)]": [
        False,
        True,
        False,
        True,
        False,
    ],
    "['12\\n' | int, ' １２ ' | int, '3.9' | int, 'ff' | int(base=16), input.word | int(-1)]": [
        12,
        12,
        3,
        255,
        -1,
    ],
    "'9007199254740993' | int": 9007199254740993,
    "input.price | float * 3": 37.5,
    "['-' * input.n, input.n * 'ab', [0] * 2, input.word + 's', '1' + '.' + input.mixed[1]]": [
        "---",
        "ababab",
        [0, 0],
        "teas",
        "1.2",
    ],
    "[2.6 | round, -2.6 | round, 2.1 | round(0, 'ceil'), 1250.1 | round(-2), 2.66 | round(1)]": [
        3,
        -3,
        3,
        1300,
        2.7,
    ],
    "[19.99 | round(2, 'floor'), 0.07 | round(2, 'ceil'), (0.1 + 0.2) | round(2, 'ceil')]": [
        19.99,
        0.07,
        0.3,
    ],
    "[19.999 | round(2, 'floor'), 0.071 | round(2, 'ceil'), -19.99 | round(2, 'ceil')]": [
        19.99,
        0.08,
        -19.99,
    ],
    "['1.5' < '2.5', '9' < 'a', '10000000000000000001' > '10000000000000000000']": [True] * 3,
    "[{'n': '10'}, {'n': '9'}] | groupby('n') | length": 2,
    "['Dear ' ~ null, input.none ~ true ~ ['a'], null | string]": ["Dear null", 'nulltrue["a"]', "null"],
    "[[null, 1] | join(','), '-'.join([false, {'a': null}])]": ["null,1", 'false-{"a":null}'],
    "['%s' | format(null), '{}'.format(input.none)]": ["null", "null"],
    "['Nothing', 'north', 'no_one', 'Yes, no doubt'] | reject": [],
    "input.rows | sort(attribute='name') | map(attribute='cost')": [1.5, 2],
    "(input.rows | max(attribute='cost')).name": "b",
    "{'b': 1, 'a': 'x'} | items | sort": [["a", "x"], ["b", 1]],
    "[[0, 2][1:], [3], (1,)] | sort": [[1], [2], [3]],
    "input.rows | groupby('note', default='-') | map(attribute='grouper')": ["-", "x"],
    "input.rows | map(attribute='note') | map('default', '-') | join": "-x",
    "input.rows | rejectattr('note', 'undefined') | length": 1,
    "[input.gone, input.n] | select('defined') | first": 3,
    "input.gone | default(input.lost) | default(1)": 1,
    "input.n | default(input.lost)": 3,
    "input.by_id[input.gone] | default('nobody')": "nobody",
    "['a' if input.n, 'b' if input.none] | select | join ~ ('!' if input.none)": "a",
    "(range(2) | chain([5]))[1:]": [1, 5],
    "' a, b '.strip().split(', ')": ["a", "b"],
    "'a b c'.split(maxsplit=1)": ["a", "b c"],
    "[input.by_id.items(), {'items': 1}.items(), {'items': 1}.items]": [[["1", "one"]], [["items", 1]], 1],
    "{'名': [], 'b': {'c': 1}} | tojson(indent=1)": '{\n "名": [],\n "b": {\n  "c": 1\n }\n}',
    "('{\"a\": [1.10]}\\n' | fromjson).a | tojson": "[1.10]",
    "[1, [2, [3]]] | flatten(1)": [1, 2, [3]],
    "'GPT 的回答很长很长很长很长很长' | truncate(8, end='…', leeway=0)": "GPT 的回答…",
    "['abcdefghij' | truncate(8), 'abc defghijklmnopq' | truncate(8, true)]": ["abcdefghij", "abc d..."],
    r"'得分：８' | regex_search('\d') | int": 8,
    "input.word | regex_search('x')": None,
    r"'a=1 b=2' | regex_findall('(\w)=(\d)')": [["a", "1"], ["b", "2"]],
    r"'a\r\nB' | regex_findall('^[ab]$', multiline=true, ignorecase=true)": ["a", "B"],
    r"'你 好' | regex_replace('\\b(?P<c>\w)', '$\\g<c>', count=1)": "$你 好",
    "'你好' | regex_replace('x*', '-')": "-你-好-",
    "['ab', 'ba'] | select('match', 'a')": ["ab"],
    "['2024-03-05' | strftime('%A'), '2024-03-05T23:30:00-05:00' | strftime('%d %z')]": [
        "Tuesday",
        "05 -0500",
    ],
    "86400.5 | strftime('%Y-%m-%d %H:%M:%S%.f')": "1970-01-02 00:00:00.5",
}


def same_json(left, right):
    """Unlike `==`, it tells 3 from 3.0, and 1 from true."""
    return json.dumps(left) == json.dumps(right)


@pytest.mark.parametrize("expression", ANSWERS)
def test_an_expression_gives_the_answer_that_its_author_means(node, expression):
    found = node.output(plan_of(expression), INPUT)
    assert same_json(found, ANSWERS[expression]), found


def test_the_examples_in_the_manuals_tables_give_what_it_says(node):
    manual = (Path(__file__).parents[2] / "docs/expressions.md").read_text(encoding="utf-8")
    tables = re.findall(r"\| Example \| Result \|\n.*\n((?:\|.*\n)+)", manual)
    rows = [
        row[2:-2].split(" | ")[-2:] for table in tables for row in table.splitlines() if row.endswith("` |")
    ]
    examples = {example[1:-1].replace(r"\|", "|"): json.loads(result[1:-1]) for example, result in rows}
    assert len(examples) > 70

    found = node.output({"steps": {"a": {"value": [f"${{{{ {example} }}}}" for example in examples]}}})["a"]

    pairs = zip(examples.items(), found, strict=True)
    assert {example: value for (example, result), value in pairs if not same_json(value, result)} == {}


def blackboard(when=True, until=False):
    return {"blackboard": {"agents": [{"agent": "echo", "when": when}], "until": until}}


PLACES = {
    "when": lambda condition: {"value": 1, "when": condition},
    "until": lambda condition: {"value": 1, "repeat": {"until": condition, "max": 2}},
    "finish": lambda condition: {"value": 1, "finish": {"when": condition}},
    "blackboard's when": lambda condition: blackboard(when=condition),
    "blackboard's until": lambda condition: blackboard(until=condition),
}


@pytest.mark.parametrize("place", PLACES)
def test_the_text_false_is_not_a_true_condition(node, place):
    assert "| bool" in failure(node, {"steps": {"a": PLACES[place]("${{ input.no }}")}})


ALWAYS_TRUE = [
    (["${{ input.n < 1 }}", "${{ input.n < 2 }}"], "a and b"),
    ([False], "a and b"),
    ({"input.n": 1}, "a map is not a condition"),
    (1, "write true"),
    ("input.n < 1", "inside one"),
    ("false", "inside one"),
    ("${{ input.n }} and ${{ input.none }}", "inside one"),
    ("${{ input.n }} < 1", "inside one"),
    ("${% if input.none %}true${% else %}false${% endif %}", "inside one"),
    ("${{ [input.n < 1, input.n < 2] }}", "`and` or `or`"),
    ("${{ (input.n < 1, input.n < 2) }}", "`and` or `or`"),
    ("${{ {'ok': input.none} }}", "an object"),
    ("${{ 'input.n < 1' }}", "remove the quotes"),
    ("${{ input.n ~ ' < 1' }}", "remove the quotes"),
    ("${{ 'true' if input.none else 'false' }}", "remove the quotes"),
    ("${{ input.word == 'a' or 'b' }}", "x in [a, b]"),
    ("${{ input.word != 'a' or input['word'] != 'b' }}", "x not in [a, b]"),
    ("${{ input.none | tojson }}", "never empty"),
    ("${{ input.none | default(true, true) }}", "replaces false too"),
    ("${{ steps.first }}", "read its `output`"),
    ("${{ steps.first.status }}", '== "succeeded"'),
    ("${{ 1 < 2 }}", "reads no data"),
]


def problems(node, step):
    plan = json.dumps({"steps": {"first": {"value": 1}, "a": step}}, indent=1)
    return [f"{problem.message}; {problem.suggestion}" for problem in node.api.CheckPlan(plan=plan).problems]


@pytest.mark.parametrize("place", PLACES)
def test_a_condition_that_is_true_whatever_the_data_is_refused(node, place):
    for condition, advice in ALWAYS_TRUE:
        found = problems(node, PLACES[place](condition))
        assert len(found) == 1 and advice in found[0], (condition, found)
    assert refusal(node.submit, {"steps": {"a": PLACES[place]([False])}}).reason == "INVALID_PLAN"


@pytest.mark.parametrize("place", PLACES)
def test_a_condition_that_depends_on_data_or_is_a_plain_boolean_is_accepted(node, place):
    for condition in [
        True,
        False,
        "${{ true }}",
        "${{ 1 > 2 }}",
        "${{ input.n < 1 }}\n",
        "${{ input.n and 'yes' }}",
        "${{ input.none | default(true) }}",
        "${{ (input.word or 'a') == 'b' }}",
        "${{ input.word != 'a' or input.score != 'b' }}",
        "${{ steps.first.output }}",
    ]:
        assert problems(node, PLACES[place](condition)) == [], condition


def test_a_condition_in_a_block_scalar_is_one_expression(node):
    plan = "steps:\n  a:\n    value: 1\n    when: |\n      ${{ input.n > 1\n        and input.none }}\n"

    assert node.output(plan, INPUT) == {"a": None}


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("input.word.stirp()", 'no method "stirp"; did you mean "strip"?'),
        ("input.word.trim()", "it is a filter: write x | trim"),
        ("input.word | strip", "it is a method: write x.strip("),
        ("input.word | lenght", 'no filter "lenght"; did you mean "length"?'),
        ("input.word is strng", 'no test "strng"; did you mean "string"?'),
        ("input.mixed | map('flaot')", 'no filter "flaot"; did you mean "float"?'),
        ("input.rows | selectattr('cost', 'gte', 1)", 'no test "gte"; did you mean'),
    ],
)
def test_an_unknown_filter_test_or_method_is_refused_with_a_suggestion(node, expression, words):
    [problem] = problems(node, plan_of(expression)["steps"]["a"])

    assert words in problem
