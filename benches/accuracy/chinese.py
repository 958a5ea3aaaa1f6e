"""Puts Chinese sentences to the judge, faithful and altered by a script, with their paragraphs as sources."""

import argparse
import random
import re
from collections.abc import Iterator
from typing import Any

from benches.accuracy import judging, paragraphs, sentences
from benches.accuracy.marking import Case, check

_VERB = re.compile("(?<![不但于或还而总只都也正就])是|(?<![没所具拥])有(?=[一了])|可以")
_NEGATED = {"是": "不是", "有": "没有", "可以": "不可以"}
_CLAUSE_END = "，"


def _variants(
    chinese: dict[str, Any], english: dict[str, Any], others: list[dict[str, Any]], dice: random.Random
) -> Iterator[tuple[str, Case]]:
    """`others` are the other paragraphs of the same article. No variant brings in a digit."""
    text = chinese["text"]

    def are_new(pieces: Iterator[str]) -> list[str]:
        return [each for each in pieces if each not in text and not re.search(r"[\d“”\"]", each)]

    answers = are_new(asked["answer"] for each in others for asked in each["questions"])
    clauses = are_new(piece for each in others for piece in re.findall("(?<=，)[^，。]{8,}。", each["text"]))
    for sentence in (each.strip() for each in sentences(text) if each.endswith("。")):
        yield "faithful: against the English paragraph", Case(english["text"], sentence)
        # A whole sentence would be found as a copy, and never reach the judge.
        if len(start := sentence.rpartition(_CLAUSE_END)[0]) >= 20:
            yield "faithful: last clause dropped", Case(text, f"{start}。")
        if (negated := _VERB.sub(lambda verb: _NEGATED[verb[0]], sentence, count=1)) != sentence:
            yield "altered: negated", Case(text, negated)
        held = [asked["answer"] for asked in chinese["questions"] if asked["answer"] in sentence]
        if held and answers:
            swapped = sentence.replace(dice.choice(held), dice.choice(answers), 1)
            yield "altered: a phrase replaced", Case(text, swapped)
        if clauses:
            yield "altered: a clause added", Case(text, sentence[:-1] + _CLAUSE_END + dice.choice(clauses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chinese")
    parser.add_argument("english", help="the same paragraphs, in the same order")
    parser.add_argument("--sample", type=int, default=80, help="sentences of each kind")
    judging.add_arguments(parser)
    arguments = parser.parse_args()
    every, dice, kinds = paragraphs(arguments.chinese), random.Random(1), dict[str, list[Case]]()
    for chinese, english in zip(every, paragraphs(arguments.english), strict=True):
        others = [each for each in every if each["title"] == chinese["title"] and each is not chinese]
        for kind, case in _variants(chinese, english, others, dice):
            kinds.setdefault(kind, []).append(case)
    with judging.serve(arguments) as (server, judge):
        for kind, cases in sorted(kinds.items()):
            sample = dice.sample(cases, min(arguments.sample, len(cases)))
            counts = f"{sum(each.is_marked for each in check(server.url, sample))} marked with no judge"
            if judge:
                counts += f", {sum(each.is_marked for each in judge.check(sample))} with it"
            print(f"{kind}: of {len(sample)}, {counts}", flush=True)
        if judge:
            print(judge.cost())


if __name__ == "__main__":
    main()
