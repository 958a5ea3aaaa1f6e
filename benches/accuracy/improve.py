"""Has `ripieno improve` work on a naive plan that answers questions with the local models.

A first argument names the paragraphs. docs/performance.md has the method.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benches import nodes
from benches.accuracy import paragraphs
from ripieno import Client
from scripts import local_model

_MAX_PARAGRAPH_CHARACTERS = 560
_MAX_QUESTIONS_PER_PARAGRAPH = 6
_RATED, _CASES, _HELD_OUT = 4, 50, "64%"

_PLAN = """\
name: answers
agents:
  answerer:
    model: large
    prompt: Answer the question.
    max_tokens: 32
    temperature: 0
steps:
  answer:
    agent: answerer
    input: "${{ input.text }}\\n\\nQuestion: ${{ input.question }}"
output: ${{ steps.answer.output }}
"""


def _model(name: str, base_url: str, price: float) -> str:
    return f"""
        [providers.{name}]
        preset = "llama.cpp"
        base_url = "{base_url}"
        [models.{name}]
        provider = "{name}"
        name = "{local_model.NAME}"
        max_tokens = 100
        usd_per_mtok = {{ input = {price}, output = {price} }}
    """


def _cases(path: str) -> list[dict[str, Any]]:
    """Short paragraphs only, as a CPU reads slowly."""
    return [
        {"input": {"text": each["text"], "question": asked["question"]}, "data": {"answer": asked["answer"]}}
        for each in paragraphs(path)
        if len(each["text"]) <= _MAX_PARAGRAPH_CHARACTERS
        for asked in each["questions"][:_MAX_QUESTIONS_PER_PARAGRAPH]
    ]


def _rate(server: nodes.Node, cases: list[dict[str, Any]]) -> None:
    """Stands in for users, who give a right answer 5 and a wrong one 1."""
    with Client(server.url, key="") as client:
        for case in cases:
            task = client.submit(server.folder / "plan.yaml", case["input"])
            task.rate(5 if case["data"]["answer"].lower() in task.result().lower() else 1)


def _unchanged(server: nodes.Node, names: list[str]) -> Any:
    """`improve` runs the held-out cases only if it has a change to check."""
    flags = [flag for name in names for flag in ("--case", name)]
    flags += ["--concurrency", "1", "--min-pass-rate", "0", "--json"]
    return json.loads(server.cli("eval", server.folder / "suite.json", *flags))["totals"]


def main() -> None:
    cases = _cases(sys.argv[1])
    suite = {
        "plan": "plan.yaml",
        "assert": "${{ data.answer | lower in output | lower }}",
        "cases": cases[:_CASES],
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        local_model.serve("360M", Path(scratch, "large.log")) as large,
        local_model.serve("135M", Path(scratch, "small.log")) as small,
    ):
        folder = Path(scratch)
        # The prices are made up, in proportion to the models' sizes.
        config = _model("large", large, 0.36) + _model("small", small, 0.135)
        for name, text in [("ripieno.toml", config), ("plan.yaml", _PLAN), ("suite.json", json.dumps(suite))]:
            (folder / name).write_text(text, "utf-8")
        with nodes.node(folder) as server:
            _rate(server, cases[-_RATED:])
            better = folder / "better.yaml"
            flags = ["--budget", "tokens=300000", "--holdout", _HELD_OUT, "--rounds", "1", "--json"]
            # One at a time, so that the model reads a paragraph once for all its questions.
            flags += ["--concurrency", "1"]
            found = json.loads(server.cli("improve", folder / "suite.json", "--output", better, *flags))
            if not found["held_out"]:
                found["unchanged"] = _unchanged(server, found["held_out_cases"])
        print(json.dumps(found, indent=1, ensure_ascii=False))
        if found["improved"]:
            print(better.read_text("utf-8"))


if __name__ == "__main__":
    main()
