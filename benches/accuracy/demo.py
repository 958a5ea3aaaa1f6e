"""Runs the plan of `make demo` on the local model, and prints what its reader would be shown.

Two questions are asked of each chosen paragraph. Every fourth of those paragraphs is left out of the
documents, so that its questions have no answer. Only reading tells whether a sentence is invented, so each
question is a line of JSON with its paragraph. The last line has the counts that need no reader.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benches.accuracy import paragraphs
from examples.demo import models, report
from examples.demo.team import Team, serve
from ripieno import Task
from scripts.background import unwind_on_signals


def _import(team: Team, documents: list[dict[str, Any]]) -> None:
    lines = [
        {"key": f"{each['title']} {index}", "text": each["text"]} for index, each in enumerate(documents)
    ]
    path = team.folder / "documents.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)), "utf-8")
    team.import_documents(path)


def _outcome(task: Task, expected: str) -> str:
    [result] = task.result()
    supported = [claim.text for claim in task.grounding().claims if claim.verdict == "supported"]
    if not supported:
        return "no unmarked sentence"
    has_answer = expected.casefold() in " ".join(supported).casefold()
    return ("quotes the answer" if has_answer else "quotes something else") + (
        "" if result["matches_question"] else ", with a warning"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.accuracy.demo", description=__doc__)
    parser.add_argument("file", help="JSON Lines of paragraphs")
    parser.add_argument("--paragraphs", type=int, default=16, help="how many to ask about")
    arguments = parser.parse_args()
    unwind_on_signals()
    every = paragraphs(arguments.file)
    chosen = random.Random(1).sample(every, min(arguments.paragraphs, len(every)))
    absent = chosen[3::4]
    counts = Counter[str]()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        model = models.local(stack, Path(scratch))
        team = stack.enter_context(serve(Path(scratch), model.config))
        _import(team, [each for each in every if each not in absent])
        team.start_checker()
        team.start_writer()
        for paragraph in chosen:
            for asked in paragraph["questions"][:2]:
                task = team.ask([asked["question"]], model)
                outcome = (
                    f"{'absent' if paragraph in absent else 'present'}: {_outcome(task, asked['answer'])}"
                )
                counts.update([outcome, *(f"sentences {claim.verdict}" for claim in task.grounding().claims)])
                line = {
                    **asked,
                    "outcome": outcome,
                    "shown": report.answer(task, 0),
                    "text": paragraph["text"],
                }
                print(json.dumps(line, ensure_ascii=False), flush=True)
    print(json.dumps(counts, sort_keys=True))


if __name__ == "__main__":
    main()
