"""Searching many passages, whose words follow Zipf's law, with questions that hold common words too."""

import itertools
import random
import string
import time

from benches.loads.case import FOUND, SEARCH, STALL, Bench, Case

_VOCABULARY = 200_000
# Two such paragraphs are too long for one passage.
_WORDS_PER_PASSAGE = 140
_PASSAGES_PER_VALUE = 1000
_QUESTIONS = 300


def _vocabulary(dice: random.Random) -> list[str]:
    """From the most common word. Common words are short, as in real text."""
    words: dict[str, None] = {}
    while len(words) < _VOCABULARY:
        words["".join(dice.choices(string.ascii_lowercase, k=2 + len(str(len(words)))))] = None
    return list(words)


def search(bench: Bench, size: int) -> None:
    dice = random.Random(1)
    words = _vocabulary(dice)
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    passages = [
        " ".join(dice.choices(words, cum_weights=weights, k=_WORDS_PER_PASSAGE)) + "." for _ in range(size)
    ]
    knowledge = bench.client.knowledge("library")
    with bench.beside_small_tasks():
        for start in range(0, size, _PASSAGES_PER_VALUE):
            knowledge.put(f"part{start}", "\n\n".join(passages[start : start + _PASSAGES_PER_VALUE]))
            # It answers once the value is in the index.
            knowledge.search("")

    # Seven words of the passage, three of the twenty most common, and one of any kind.
    wanted = dice.choices(passages, k=_QUESTIONS)
    noise = [[*dice.sample(words[:20], 3), *dice.choices(words, cum_weights=weights)] for _ in wanted]
    questions = [
        " ".join([*dice.sample(text.split(), 7), *more]) for text, more in zip(wanted, noise, strict=True)
    ]
    began = time.perf_counter()
    answers = [knowledge.search(question) for question in questions]
    bench.figures[SEARCH] = 1000 * (time.perf_counter() - began) / _QUESTIONS
    found = sum(text in [hit.text for hit in hits] for text, hits in zip(wanted, answers, strict=True))
    bench.figures[FOUND] = 100 * found / _QUESTIONS
    bench.note = (
        f"a search takes {bench.figures[SEARCH]:.1f} ms, and {bench.figures[FOUND]:.1f}% find their passage"
    )


CASES = [
    Case(
        name,
        search,
        100_000,
        "passages",
        {STALL: 250},
        {FOUND: 90},
        sublinear=SEARCH,
        patience=10,
        store=store,
    )
    for name, store in (("search", "sqlite"), ("search-postgres", "postgres"))
]
