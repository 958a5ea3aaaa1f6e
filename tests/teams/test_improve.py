"""`ripieno improve`, a prompt agent's `examples`, and cases from what people liked or corrected."""

import json
import signal

import pytest
from harness.api import refusal
from harness.crew import Crew, named, output, question
from harness.provider import Answer, Gate
from harness.waiting import until

# The command line does nearly all of this.
pytestmark = pytest.mark.stores("sqlite")
crew = Crew()

CONFIG = """
[models.big]
provider = "scripted"
usd_per_mtok = { input = 10.0, output = 20.0 }
max_tokens = 5
[models.tiny]
provider = "scripted"
usd_per_mtok = { input = 0.1, output = 0.2 }
max_tokens = 5
[models.unpriced]
provider = "scripted"
max_tokens = 5
[agents.configured]
model = "small"
examples = [{ input = "一", output = "one" }]
"""
PLAN = """\
# 大写
name: NAME
agents:
  shouter:
    model: big   # the best we have
    prompt: PROMPT

steps:
  fetch: {agent: fetcher, input: "${{ input }}"}
  # The part that matters.
  shout: {agent: shouter, input: "${{ steps.fetch.output }}"}
output: ${{ steps.shout.output }}
"""
FETCHED = []


@crew.agent
async def fetcher(ctx, input):
    FETCHED.append(input)
    await ctx.chat("small", [{"role": "user", "content": "fetch"}])
    return input


class Shouting:
    """A model that answers in capitals if it is told to, or shown to. `tiny` never does."""

    def __init__(self):
        self.learns_from_examples = True
        self.rewrites_to = "Try harder."
        self.gate = None

    def __call__(self, call):
        said = [message["content"] for message in call.body["messages"]]
        first, examples, last = said[0], said[1:-1], said[-1]
        if "You improve the instructions" in first:
            return Answer(self.rewrites_to)
        knows = "CAPITALS" in first or (self.learns_from_examples and examples and examples[-1].isupper())
        gate = self.gate if call.body["model"] == "tiny" else None
        return Answer(last.upper() if knows and call.body["model"] != "tiny" else last, gate=gate)


@pytest.fixture
def model(models):
    models.answer = Shouting()
    FETCHED.clear()
    yield models.answer
    models.answer = Answer()


class Project:
    def __init__(self, node, folder):
        self.node, self.folder, self.name = node, folder, folder.name
        self.better, self.progress = folder / "better.yaml", folder / "better.yaml.progress"

    def write(self, prompt="Repeat it.", cases=15, more=""):
        self.plan = PLAN.replace("NAME", self.name).replace("PROMPT", prompt)
        (self.folder / "plan.yaml").write_text(self.plan)
        listed = [{"name": f"w{n}", "input": f"word{n}", "expect": f"WORD{n}"} for n in range(cases)]
        (self.folder / "suite.yaml").write_text(f"plan: plan.yaml\n{more}\ncases: {json.dumps(listed)}")

    def command(self, budget="usd=1"):
        return ["improve", self.folder / "suite.yaml", "--budget", budget, "--output", self.better]

    def improve(self, *flags, budget="usd=1"):
        return json.loads(self.node.cli(*self.command(budget), "--json", *flags).stdout)


@pytest.fixture
def project(node, tmp_path):
    return Project(node, tmp_path)


def kept(found):
    return [tried["change"] for tried in found["tried"] if tried["kept"]]


def test_it_finds_the_cheapest_model_that_is_as_good_and_changes_nothing_else(project, model, node):
    project.write("Answer in CAPITALS.")

    found = project.improve()

    assert project.better.read_text() == project.plan.replace("model: big ", "model: small ")
    assert [tried["kept"] for tried in found["tried"]] == [True, False]
    assert (found["choosing_cases"], found["held_out"]["cases"]) == (9, 6)
    assert found["held_out"]["cost"]["verdict"] == "better"
    assert not project.progress.exists()
    assert refusal(node.api.GetPlan, name=project.name).reason == "NOT_FOUND"
    # A choosing case is fetched once for all the changes, and a held-out one once for each plan.
    assert sorted(FETCHED.count(f"word{n}") for n in range(15)) == [1] * 9 + [2] * 6


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_the_plan_keeps_its_byte_order_mark_and_line_endings(project, model, encoding):
    model.learns_from_examples, model.rewrites_to = False, "Be loud.\nAnswer in CAPITALS."
    project.write(cases=5)
    saved = "\ufeff" + project.plan.replace("\n", "\r\n")
    (project.folder / "plan.yaml").write_bytes(saved.encode(encoding))

    project.improve("--rounds", "1", "--model", "tiny")

    rewritten = saved.replace("Repeat it.", "|-\r\n      Be loud.\r\n      Answer in CAPITALS.")
    assert project.better.read_bytes() == rewritten.encode(encoding)


def test_a_fork_is_charged_with_what_it_took_over(project, model, node):
    project.write("Answer in CAPITALS.")

    progress = node.cli(*project.command()).stderr

    assert (
        "small in place of big: kept; 9 of 9 passed against 9 of 9, at $0.00004 a run against $0.00022"
        in progress
    )
    # It was given up after its first few cases.
    assert "tiny in place of small: dropped; 0 of 4 passed" in progress


def test_it_rewrites_a_prompt_from_failures_that_are_never_held_out(project, model, models):
    model.learns_from_examples, model.rewrites_to = False, "Be loud.\n\n# Rule\nAnswer in CAPITALS."
    project.write()
    calls = len(models.calls)

    found = project.improve()

    assert kept(found) == ["a prompt that big rewrote from the failures", "the model small in place of big"]
    assert (
        "    prompt: |-\n      Be loud.\n\n      # Rule\n      Answer in CAPITALS.\n\nsteps:"
        in project.better.read_text()
    )
    assert (found["held_out"]["quality"]["before"], found["held_out"]["quality"]["after"]) == (0, 1)
    [asked] = [
        call.body["messages"][-1]["content"] for call in models.calls[calls:] if b"You improve" in call.raw
    ]
    assert "Repeat it." in asked and asked.count('not "WORD') == 4
    assert not [case for case in found["held_out"]["changed"] if f"word{case['name'][1:]}\n" in asked]


def test_it_takes_examples_from_the_cases_that_it_chooses_on(project, model):
    project.write()

    found = project.improve("--model", "big")

    [change] = kept(found)
    assert change.startswith("examples from the cases") and project.better.read_text().count("- input:") == 3
    assert not [case for case in found["held_out"]["changed"] if f'"{case["name"]}"' in change]
    assert found["held_out"]["quality"]["verdict"] == "better"


@pytest.mark.stores("sqlite", "postgres")
def test_what_people_liked_or_corrected_becomes_cases_and_examples(project, model, desk, node):
    project.write()
    checked = project.plan.replace(
        "output: ${{ steps.shout.output }}",
        '  check: {approval: Send it, input: {text: "${{ steps.shout.output }}"}}\n'
        "output: ${{ steps.check.output.value.text if steps.check.output.approved else none }}",
    )
    tasks = {}
    for word, edit, ratings in [
        ("fix", "FIX", []),
        ("好", None, [1, 5]),
        ("meh", None, [3]),
        ("same", "same", []),
    ]:
        task = tasks[word] = desk.start(checked, word)
        value = json.dumps({"text": edit}, indent=1) if edit else ""
        node.api.DecideApproval(task_id=task.id, step=question(task).step, approved=True, value_json=value)
        output(task)
        for rating in ratings:
            task.rate(rating)

    def cases(*flags):
        lines = node.cli("task", "case", "--plan", project.name, *flags).stdout.splitlines()
        return [(case["input"], case["expect"]) for case in map(json.loads, lines)]

    assert cases("--rated", "4") == [("好", "好")]
    assert cases("--edited") == cases("--edited", "--agent", "shouter") == [("fix", "FIX")]
    assert cases("--rated", "3", "--edited") == [("meh", "meh"), ("好", "好"), ("fix", "FIX")]

    tasks["好"].rate(2)
    assert kept(project.improve("--model", "big")) == [
        f"examples from the rated or corrected tasks {tasks['fix'].id}"
    ]
    assert '    examples:\n      - input: "fix"\n        output: "FIX"\n' in project.better.read_text()


def test_it_says_so_when_nothing_is_better(project, model, node):
    model.learns_from_examples = False
    project.write()

    done = node.cli(*project.command(), "--model", "big")

    assert "Nothing better was found" in done.stdout and not project.better.exists()


def test_a_gain_that_does_not_hold_on_the_held_out_cases_is_not_written(project, model, models):
    project.write("Answer in CAPITALS.")
    held_out = {f"word{name[1:]}" for name in project.improve()["held_out_cases"]}
    project.better.unlink()
    models.answer = lambda call: (
        Answer("?")
        if call.body["model"] == "small" and call.body["messages"][-1]["content"] in held_out
        else model(call)
    )

    found = project.improve()

    assert kept(found) and not found["improved"] and not project.better.exists()


def test_it_never_passes_its_budget_and_goes_on_with_a_larger_one(project, model, models, node):
    project.write("Answer in CAPITALS.")
    start = len(models.calls)
    whole = project.improve()["spent"]["calls"]
    assert len(models.calls) - start == whole
    project.better.unlink()
    start = len(models.calls)

    for budget, words in [
        (7, "before the plan had run on every case"),
        (30, "before any change could be tried"),
    ]:
        assert words in node.cli(*project.command(f"calls={budget}"), code=1).stderr
        assert len(models.calls) - start <= budget
    # Enough for the first change and for what is kept back, and not for the second change.
    budget = len(models.calls) - start + 9 + 36 + 1
    early = project.improve(budget=f"calls={budget}")
    assert early["out_of_budget"] and early["improved"] and len(models.calls) - start <= budget

    found = project.improve(budget="calls=200")

    assert not found["out_of_budget"] and len(found["tried"]) == 2
    # Only a task that a budget cut short is paid for twice.
    assert whole <= found["spent"]["calls"] == len(models.calls) - start <= whole + 8


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_it_goes_on_where_it_was_stopped(project, model, models, node, shared_rig, ending):
    model.gate = Gate()
    project.write("Answer in CAPITALS.")
    search = shared_rig.background_cli(node, *project.command())
    until(lambda: models.in_flight == 4 and all(call.body["model"] == "tiny" for call in models.calls[-4:]))
    search.signal(ending)
    search.wait()
    model.gate.open()

    assert kept(project.improve()) == ["the model small in place of big"]
    assert len(FETCHED) == 9 + 2 * 6


def test_a_model_without_a_price_stops_a_budget_in_dollars_and_not_one_in_tokens(project, model, node):
    project.write("Answer in CAPITALS.", cases=3)
    (project.folder / "plan.yaml").write_text(project.plan.replace("model: big", "model: unpriced"))

    assert "the plan cannot be measured: unbounded_call" in node.cli(*project.command(), code=2).stderr
    assert project.improve(budget="tokens=100000")["tried"] == []


def test_what_cannot_be_improved_is_refused_with_the_reason(project, node):
    for options, words in [
        ({"cases": 2}, "at least 2 to choose on"),
        ({"more": "isolated: false"}, "only isolated"),
    ]:
        project.write(**options)
        assert words in node.cli(*project.command(), code=2).stderr
    project.write()
    assert "nonesuch" in node.cli(*project.command(), "--model", "nonesuch", code=2).stderr
    (project.folder / "plan.yaml").write_text("steps: {a: {value: 1}}")
    assert "no prompt agent" in node.cli(*project.command(), code=2).stderr


def test_examples_come_before_the_input_in_the_form_of_an_answer(desk, models, node):
    plan = """
        agents:
          counter:
            model: small
            prompt: Count.
            output_schema: {type: integer}
            examples: [{input: {words: [你, "${{ b }}"]}, output: 2}]
        steps: {a: {agent: counter, input: c}, b: {agent: configured, input: 二, after: a}}
    """
    models.script(Answer('{"value": 1}'))

    assert desk.output(plan)["a"] == 1

    counted, configured = (
        [(it["role"], it["content"]) for it in call.body["messages"]] for call in models.calls[-2:]
    )
    assert counted[1:] == [
        ("user", '{"words":["你","${{ b }}"]}'),
        ("assistant", '{"value":2}'),
        ("user", "c"),
    ]
    assert configured == [("user", "一"), ("assistant", "one"), ("user", "二")]
    wrong = named(plan.replace("output: 2", "output: two"))
    assert "example's output does not match" in refusal(node.api.SubmitTask, plan=wrong).message
