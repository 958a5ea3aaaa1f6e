"""What people really type in plans, suites, JSON and the config: each slip is named, at its own line."""

import json

import pytest
from harness.api import refusal
from harness.process import cli

pytestmark = pytest.mark.stores("sqlite")


def step(*lines):
    """A plan whose given lines start at line 3."""
    return "steps:\n  a:\n" + "".join(f"    {line}\n" for line in lines) + "  b: {value: 2}\n"


def schema(*lines):
    """A plan whose schema's lines start at line 5."""
    return step("value: 1", "output_schema:", *(f"  {line}" for line in lines))


@pytest.fixture
def check(tmp_path):
    def run(plan, code):
        (tmp_path / "plan.yaml").write_bytes(plan.encode())
        return json.loads(cli("--json", "check", "plan.yaml", cwd=tmp_path, code=code).stdout)

    return run


def said(problems):
    return [(each["line"], f"{each['message']}; {each.get('suggestion', '')}") for each in problems]


ERRORS = [
    (step("value: Order #${{ input.id }}"), 3, "'Order #${{ input.id }}'"),
    (step("value: Order # ${{ input.id }}"), 3, "drops an expression"),
    (step("value: See #1 of ${{ input.id }}"), 3, "drops an expression"),
    (step("value: ${{ input.a }} #${{ input.b }}"), 3, "drops an expression"),
    (step("value: #${{ input.id }}"), 3, "drops an expression"),
    (step("value:", "  - #${{ input.id }}"), 4, "drops an expression"),
    (step("value: Your order is", "  #${{ input.id }}"), 4, "drops an expression"),
    (step("value: a #1", "  b"), 3, "starts a comment"),
    (step("agent:writer"), 3, "a space is missing after the colon"),
    (step("agent:writer", "input: 1"), 3, "a space is missing after the colon"),
    (step("input: 1", "agent:writer"), 4, "a space is missing after the colon"),
    (step("value: {a:1}"), 3, "a space is missing after the colon"),
    (step("value:", "  - a", "  -b"), 5, "a space is missing after the dash"),
    (step("value = 1"), 3, "not ="),
    (step("value 1", "when: true"), 3, "add the colon"),
    (step("agent： writer"), 3, "full-width colon"),
    (step("agent： writer", "input: 1"), 3, "full-width colon"),
    (step("input: 1", "agent：writer"), 4, "full-width colon"),
    ("steps：\n  a:\n    value: 1\n", 1, "full-width colon"),
    ("steps:\n  写作：\n    value: 1\n", 2, "full-width colon"),
    (step("value: {a：1}"), 3, "full-width colon"),
    (step("value: {a: 1， b: 2}"), 3, "full-width comma"),
    (step("value: ｛a: 1｝"), 3, "ASCII character {"),
    (step("value: [1, 2］"), 3, "ASCII character ]"),
    (step('value: "你好”'), 3, "curly quote"),
    (step("value: 1", "＃ 注释"), 4, "ASCII character #"),
    (step("value: Rule: be brief"), 3, "'Rule: be brief'"),
    (step("value: It's so:"), 3, '"It\'s so:"'),
    (step("value: {a: Hello, world}"), 3, "text that has a comma"),
    (step("value: {amount: 1,200}"), 3, "text that has a comma"),
    (step("value: x", "  when：${{ input.a }}"), 4, "does not set `when`"),
    (step("agent: x", "input: Hello", "  after:b"), 5, "does not set `after`"),
    (step("value: 1", "when:"), 4, "it is empty"),
    (step("value: 1", "repeat: {max: 2, until: null}"), 4, "it is empty"),
    (step("agent\xa0: writer"), 3, "no-break space"),
    (step("agent:\xa0writer"), 3, "no-break space"),
    (step("agent:\xa0writer", "input: 1"), 3, "no-break space"),
    (step("value: 1\xa0"), 3, "no-break space"),
    (step("value: ${{ input.n }}\xa0"), 3, "no-break space"),
    (step("value:", "  a\xa0: 1"), 4, "no-break space"),
    (step("value: 1", "\xa0", "when: true"), 4, "no-break space"),
    (step("agent:\u3000writer"), 3, "full-width space"),
    ("steps:\n  a:\n\u3000\u3000value: 1\n", 3, "full-width space"),
    (step("\u200bvalue: 1"), 3, "zero-width space"),
    ("steps:\n  a:\n    value: 1\n\tb: {value: 2}\n", 4, "indent with spaces"),
    (step("value: [${{ input.a }}]"), 3, "'${{ input.a }}'"),
    (step("value: {a: Hi ${{ input.a }}}"), 3, "the whole value"),
    (step("value: ${{ {'a': 1} }}"), 3, "\"${{ {'a': 1} }}\""),
    (step("value: {{ input.a }}"), 3, "write ${{"),
    (step('value: "Hi" she said'), 3, "follows a closing quote"),
    (step('value: "open', 'when: "true"'), 3, "quote is not closed"),
    (step('value: "C:\\Users"'), 3, "backslash"),
    (step("value: *bold* text"), 3, "put quotes"),
    (step("value: @ada"), 3, "starts with @"),
    (step("value: [draft] Hello"), 3, "starts with ["),
    (step("value: > 5"), 3, "starts with >"),
    (step("value: [1, 2"), 3, "[ is not closed"),
    (step("value: {a: 1", "when: true"), 3, "{ is not closed"),
    (step("value: 1", " when: true"), 4, "indented further"),
    ("steps:\n  a:\n    value: 1\n   when: true\n", 4, "indentation"),
    ('{"steps": {"a": {"value": 1}\n "b": {"value": 2}}}', 2, "comma is missing"),
    (schema("properties:", "  n: {type: strng}"), 6, 'did you mean "string"'),
    (schema("title: t", "type: list"), 6, 'did you mean "array"'),
    (schema("type: [string, null]"), 5, '"null"'),
    (schema("type: object", "requierd: [n]"), 6, 'did you mean "required"'),
    (schema("items:", "  min_length: 1"), 6, 'did you mean "minLength"'),
    (schema("properties:", "  n: string"), 6, "{type: string}"),
    (schema("properties:", "  n: {required: true}"), 6, "list the names"),
    (schema("type: string", "pattern: '(?=a)'"), 6, "look-around"),
    (step("agent: x", "cache: {shared: true}"), 4, 'needs the key "for"'),
    (step("agent: x", "cache: {for: 1h, shared: maybe}"), 4, "true or false"),
    ("agents:\n  x: {model: m, options: 1}\n" + step("agent: x"), 2, "options must be a map"),
]


@pytest.mark.parametrize(("plan", "line", "words"), ERRORS)
def test_an_error_is_reported_once_at_its_line_with_its_cause(check, plan, line, words):
    for saved in (plan, "\ufeff" + plan.replace("\n", "\r\n")):
        [(found, message)] = said(check(saved, code=2)["problems"])

        assert (found, words in message) == (line, True), message


WARNINGS = [
    (step("value: Keep point #1 and drop the rest."), 3, "'Keep point #1 and drop the rest.'"),
    (step("value: 请看 #3 号文件"), 3, "#3 号文件"),
    (step("value: Keep point # 1"), 3, "starts a comment"),
    (step("value:", "  color: #ff0000"), 4, "'#ff0000'"),
    (step("value: Follow these rules", "  #1 is to be brief"), 4, "starts a comment"),
    (step("agent: x", "input: Hello", "  timeout：1s"), 5, "does not set `timeout`"),
    (step("value:", "  - #ff0000"), 4, "'#ff0000'"),
    (step("value: {zip: 010020}"), 3, '"010020"'),
    (step("value: {version: 1.10}"), 3, "the number 1.1"),
    (step("value: 1e3"), 3, "the number 1000"),
    (step("value: 0x1F"), 3, "the number 31"),
    (step("value: 0o17"), 3, "the number 15"),
    (step("agent: x", "input: [+8613800138000]"), 4, '"+8613800138000"'),
    (step("for_each: [007]", "value: 1"), 3, "the number 7"),
    (schema("enum: [010020]"), 5, "the number 10020"),
    (step("agent: x", "input:", "  主题：潮汐"), 5, "full-width colon"),
    (step("agent: x", "input:", "  topic:tides"), 5, "a space is missing"),
    (step("value:", "  -a", "  -b"), 4, "after the dash"),
    (step("value: [甲，乙]"), 3, "full-width comma"),
    (step("value: {a: 1，b：2}"), 3, "full-width comma"),
    (step("value: “${{ input.a }}”"), 3, "curly quotes"),
    (step("value: $｛｛ input.a ｝｝"), 3, "stays text"),
    (step("value: Hi {{ input.a }}"), 3, "stays text"),
    (step("value: &more to come"), 3, "&more"),
    (step('value: "C:\\temp\\new"'), 3, "backslash"),
    (schema("type: object", "topic: {type: string}"), 6, '"properties"'),
]


@pytest.mark.parametrize(("plan", "line", "words"), WARNINGS)
def test_what_yaml_changes_in_silence_gets_a_warning(check, plan, line, words):
    for saved in (plan, "\ufeff" + plan.replace("\n", "\r\n")):
        [(found, message)] = said(check(saved, code=0)["warnings"])

        assert (found, words in message) == (line, True), message


SOUND = """\
#A comment, as in ${{ input.old }}
name: 007
budget: {usd: 1.50}
agents:
  writer:
    model: small # the cheap one
    temperature: 1.10
    options: {reasoning_effort: low}
    prompt: |
      Rule: keep point #1.
      \u3000\u3000规则：简短，清楚。
steps:  #the work
  input:
    agent: writer  # not ${{ input.agent }}
    retries: 3 #three
    budget: {usd: 2.50}
    cache: {for: 1h, shared: true}
    input:
      order: 'Order #${{ input.id }}'
      zip: "010020"
      numbers: [0, 0.50, 1.0, 10, -3, 1e-5]
      text: 你好，世界：C#
      greetings: [你好，世界, 再见]
      nothing: {a: , b: null, c: ~}
      link:
        https://example.com/#top
      base: &base text
      again: *base
    output_schema: {x-own: 1, properties: {type: {type: string}, requierd: {const: {typ: 1}}}}
"""


@pytest.mark.parametrize("plan", [SOUND, '{"steps": {"a": {"value": [1.10, 1e3]}}}'])
def test_a_sound_plan_gets_no_warning(check, plan):
    assert check(plan, code=0).get("warnings", []) == []


def test_the_server_refuses_a_plan_whose_comment_drops_an_expression(node):
    plan = "name: order\n" + step("value: Order #${{ input.id }}")

    for call in (node.api.SubmitTask, node.api.PutPlan):
        assert "line 4: # starts a comment" in refusal(call, plan=plan).message


def test_a_suite_gets_the_same_errors_and_warnings(shared_rig, node):
    shared_rig.write("same.yaml", "steps: {a: {value: '${{ input }}'}}")
    zipped = shared_rig.write("zip.yaml", "plan: same.yaml\ncases:\n  - input: 010020\n")
    wide = shared_rig.write("wide.yaml", "plan: same.yaml\ncases：\n  - input: 1\n")
    lines = shared_rig.write("cases.jsonl", '{"input": 1}\n{"input": True}\n')

    assert "warning: line 3: YAML reads 010020" in node.cli("eval", zipped).stderr
    assert (
        "line 2: this is not valid YAML: there is a full-width colon" in node.cli("eval", wide, code=2).stderr
    )
    assert "line 2: this is not JSON: JSON has no True" in node.cli("eval", lines, code=2).stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n  "a": 1,\n}', "line 2, column 9: no comma may follow"),
        ("[1,\r\n]", "line 1, column 3: no comma may follow"),
        ('{\n  "a": 1\n  "b": 2\n}', "line 2, column 9: a comma is missing"),
        ("{'a': 1}", "line 1, column 2: text and keys need double quotes"),
        ("{a: 1}", "line 1, column 2: a key needs double quotes"),
        ('{"a": tides}', "line 1, column 7: text needs double quotes"),
        ('{"主题"："潮汐"}', "line 1, column 6: there is a full-width colon"),
        ('{"a": 1，"b": 2}', "line 1, column 8: there is a full-width comma"),
        ('{"a": true，"b": 2}', "line 1, column 11: there is a full-width comma"),
        ("{“a”: 1}", "line 1, column 2: there is a curly quote"),
        ('{"a":\xa01}', "line 1, column 6: there is a no-break space"),
        ('{"a": None}', "line 1, column 7: JSON has no None"),
        ('{"a": 010}', "line 1, column 7: this is not a JSON number"),
        ('{"a": 1 // one\n}', "line 1, column 9: JSON has no comments"),
        ('{"a": "one\ntwo"}', "line 1, column 10: this text lacks its closing quote, or has a line break"),
        ('{"a": "C:\\Users"}', "a backslash"),
        ('{"a": [1]\n', "line 1, column 10: it ends before"),
        ('{"a": 1}\n{"a": 2}', "line 2, column 1: more follows"),
        ("", "it is empty"),
    ],
)
def test_broken_json_is_reported_with_its_line_column_and_cause(tmp_path, text, words):
    (tmp_path / "input.json").write_bytes(text.encode())

    assert words in cli("run", "stored", "--input", "@input.json", cwd=tmp_path, code=2).stderr


def test_a_file_given_as_json_is_told_to_take_an_at_sign(tmp_path):
    (tmp_path / "input.json").write_text("{}")

    assert "@input.json" in cli("run", "stored", "--input", "input.json", cwd=tmp_path, code=2).stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("plan_depth\xa0= 3", "no-break space"),
        ("plan_depth ＝ 3", "ASCII character ="),
        ("plan_depth = “3”", "curly quote"),
        ('plan_depth = "三，四"  # 注释，无妨', "expected usize"),
    ],
)
def test_a_slip_in_the_config_is_named_at_its_line(tmp_path, line, words):
    (tmp_path / "plan.yaml").write_text(step("value: 1"))
    (tmp_path / "ripieno.toml").write_text(f"[limits]\n{line}\n", "utf-8")

    report = cli("check", "plan.yaml", cwd=tmp_path, code=2).stderr

    assert "ripieno.toml, line 2" in report and words in report


def test_a_config_saved_as_utf_16_is_read(tmp_path):
    (tmp_path / "plan.yaml").write_text(step("value: 1"))
    (tmp_path / "ripieno.toml").write_text("[limits]\nplan_bytes = 7\n", "utf-16")

    assert "over the limit of 7" in cli("check", "plan.yaml", cwd=tmp_path, code=2).stderr


def test_a_misspelt_keyword_in_the_configs_schema_stops_the_server(tmp_path):
    (tmp_path / "ripieno.toml").write_text('[agents.a]\nmodel = "m"\noutput_schema = { requierd = ["n"] }\n')

    report = cli("serve", "--listen", "127.0.0.1:0", cwd=tmp_path, code=2).stderr

    assert "line 3" in report and 'did you mean "required"' in report
