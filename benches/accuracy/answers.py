"""Has `ripieno eval` put 100 questions with a number for an answer to the local model, in two ways."""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benches import nodes
from benches.accuracy import paragraphs
from benches.programs import ROOT
from scripts import local_model

_NUMBER = r"\d+(?:[.,]\d+)*"
_ASK = "${{ input.text }}\n\nQuestion: ${{ input.question }}"


def _agent(prompt: str, max_tokens: int) -> dict[str, object]:
    return {"model": "small", "prompt": prompt, "max_tokens": max_tokens, "temperature": 0}


_AGENTS = {
    "answerer": _agent("Answer the question from the text, with one number.", 40),
    "extractor": _agent("Copy the one sentence of the text that answers the question.", 100),
}
_STRICT = {"grounded": "strict", "retries": 1, "backoff": "1ms"}
_PLANS = {
    "alone": {"answer": {"agent": "answerer", "input": _ASK, "retries": 0}},
    "checked": {
        "extract": {"agent": "extractor", "input": _ASK, **_STRICT},
        "answer": {
            "agent": "answerer",
            "input": _ASK.replace("input.text", "steps.extract.output"),
            **_STRICT,
        },
    },
}


def _verdict(output_json: str, question: str, answer: str) -> str:
    """By the first number that is not merely the question's own."""

    def numbers(text: str) -> list[str]:
        return [each.replace(",", "") for each in re.findall(_NUMBER, text)]

    said = [each for each in numbers(json.loads(output_json or '""')) if each not in numbers(question)]
    return "withheld" if not said else "right" if said[:1] == numbers(answer) else "wrong"


def main() -> None:
    every = [(each["text"], asked) for each in paragraphs(sys.argv[1]) for asked in each["questions"]]
    chosen = [(text, asked) for text, asked in every if re.fullmatch(rf"\D*{_NUMBER}\D*", asked["answer"])][
        :100
    ]
    cases = [{"input": {"text": text, "question": asked["question"]}} for text, asked in chosen]
    with (
        tempfile.TemporaryDirectory() as scratch,
        local_model.serve("135M", Path(scratch, "log")) as base_url,
    ):
        folder, config = Path(scratch), (ROOT / "examples/demo/local.toml").read_text("utf-8")
        (folder / "ripieno.toml").write_text(config.replace("http://127.0.0.1:8080/v1", base_url), "utf-8")
        (folder / "cases.json").write_text(json.dumps(cases), "utf-8")
        with nodes.node(folder) as server:
            for name, steps in _PLANS.items():
                plan = {"agents": _AGENTS, "steps": steps, "output": "${{ steps.answer.output }}"}
                (folder / "plan.json").write_text(json.dumps(plan), "utf-8")
                flags = ["--plan", str(folder / "plan.json"), "--min-pass-rate", "0", "--json"]
                report = json.loads(server.cli("eval", folder / "cases.json", *flags))
                verdicts = Counter(
                    _verdict(case["runs"][0].get("output_json", ""), asked["question"], asked["answer"])
                    for case, (_, asked) in zip(report["cases"], chosen, strict=True)
                )
                print(name, dict(verdicts), report["totals"], flush=True)


if __name__ == "__main__":
    main()
