"""Made-up text for tests and benchmarks, which compresses about as badly as English does."""

import functools
import itertools
import random

_LETTERS = "eeeeeeeeeeeetttttttttaaaaaaaaoooooooiiiiiiinnnnnnnsssssshhhhhhrrrrrrddddllllcccuuummwwffggyyppbvk"
_WORDS = 20_000


@functools.cache
def _vocabulary() -> tuple[list[str], list[float]]:
    """Words, and their cumulative weights by Zipf's law. The common ones are the short ones."""
    dice = random.Random(0)
    lengths = (dice.randint(2, 3 + rank.bit_length() // 2) for rank in range(_WORDS))
    words = ["".join(dice.choices(_LETTERS, k=length)) for length in lengths]
    return words, list(itertools.accumulate(1 / rank for rank in range(1, _WORDS + 1)))


def prose(size: int, seed: object = 0) -> str:
    """`size` bytes of ASCII that JSON need not escape. The same seed gives the same text."""
    dice = random.Random(str(seed))
    words, weights = _vocabulary()
    sentences, length = [], 0
    while length < size:
        sentences.append(" ".join(dice.choices(words, cum_weights=weights, k=dice.randint(8, 30))) + ". ")
        length += len(sentences[-1])
    return "".join(sentences)[:size]


def shuffled(text: str, seed: object) -> str:
    """The same sentences in another order: a quick way to many large texts that share no long stretch."""
    sentences = text.split(". ")
    random.Random(str(seed)).shuffle(sentences)
    return ". ".join(sentences)
