"""Has an agent give prepared outputs under `grounded: mark`, each with its own source as the step's input."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from ripieno import Client, Context, Worker

# A judge takes one batch at a time, so more would only wait for it.
_CASES_PER_TASK = 50


@dataclass(frozen=True)
class Case:
    source: object
    output: str


@dataclass(frozen=True)
class Checked:
    is_marked: bool
    # Those that make a claim. None are counted without a judge.
    sentences: int


def _plan(judge: str | None) -> dict[str, object]:
    grounded = {"mode": "mark", "judge": judge} if judge else "mark"
    output = {"marks": "${{ steps.say.unsupported }}", "claims": "${{ steps.say.claims }}" if judge else []}
    say = {"agent": "speaker", "input": "${{ item }}", "grounded": grounded}
    each = {"for_each": "${{ input }}", "steps": {"say": say}, "output": output}
    return {"steps": {"each": each}, "output": "${{ steps.each.output }}"}


def check(url: str, cases: Sequence[Case], judge: str | None = None) -> list[Checked]:
    worker, results = Worker(url, ""), list[Checked]()

    # The output cannot travel in the input, where it would be its own source.
    @worker.agent(slots=_CASES_PER_TASK)
    async def speaker(ctx: Context, input: object) -> str:
        return cases[len(results) + int(re.split(r"[\[\]]", ctx.step)[1])].output

    serving = threading.Thread(target=worker.run)
    serving.start()
    try:
        with Client(url, "") as client:
            while batch := cases[len(results) : len(results) + _CASES_PER_TASK]:
                outputs = client.run(_plan(judge), [case.source for case in batch])
                results += [Checked(bool(each["marks"]), len(each["claims"])) for each in outputs]
        return results
    finally:
        worker.drain()
        serving.join()
