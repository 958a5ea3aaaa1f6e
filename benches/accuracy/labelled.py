"""Compares the marks on models' answers with people's labels. An answer with any mark counts as marked."""

import argparse
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import mean
from typing import Any

from benches.accuracy import judging, paragraphs
from benches.accuracy.marking import Case, Checked, check

# The judge's weights were chosen on every other source, starting with the first.
_PARTS = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2), "all": slice(None)}


@dataclass
class Answers:
    unfaithful: list[Case] = field(default_factory=list)
    faithful: list[Case] = field(default_factory=list)


def by_kind(sources: list[dict[str, Any]]) -> dict[str, Answers]:
    """In a fixed random order, so that the first few are a sample."""
    kinds: dict[str, Answers] = {}
    every = [(source, answer) for source in sources for answer in source["answers"]]
    random.Random(1).shuffle(every)
    for source, answer in every:
        kind = kinds.setdefault(source["kind"], Answers())
        (kind.unfaithful if answer["unsupported"] else kind.faithful).append(
            Case(source["source"], answer["text"])
        )
    return kinds


def _report(
    kinds: dict[str, Answers], sample: int | None, run: Callable[[Sequence[Case]], list[Checked]]
) -> None:
    accuracies = []
    for kind, answers in sorted(kinds.items()):
        unfaithful, faithful = run(answers.unfaithful[:sample]), run(answers.faithful[:sample])
        recall, false_alarms = (mean(each.is_marked for each in group) for group in (unfaithful, faithful))
        # A sample has its own share of unfaithful answers, so precision is for the share among all.
        right, wrong = recall * len(answers.unfaithful), false_alarms * len(answers.faithful)
        accuracies.append((recall + 1 - false_alarms) / 2)
        print(
            f"  {kind}: marked {recall:.1%} of {len(unfaithful)} unfaithful (recall)",
            f"and {false_alarms:.1%} of {len(faithful)} faithful,",
            f"precision {right / (right + wrong or 1):.1%}, balanced accuracy {accuracies[-1]:.1%}",
            flush=True,
        )
    print(f"  mean balanced accuracy {mean(accuracies):.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers")
    parser.add_argument("--part", choices=_PARTS, default="held-out")
    parser.add_argument("--sample", type=int, help="at most so many answers of each kind and label")
    judging.add_arguments(parser)
    arguments = parser.parse_args()
    kinds = by_kind(paragraphs(arguments.answers)[_PARTS[arguments.part]])
    with judging.serve(arguments) as (server, judge):
        print("With no judge")
        _report(kinds, arguments.sample, partial(check, server.url))
        if judge:
            print("With the judge")
            _report(kinds, arguments.sample, judge.check)
            print(judge.cost())


if __name__ == "__main__":
    main()
