"""Decides whether passages support a claim, from a model's scores and the words that they share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Protocol

from ripieno.judge._fields import misreads_a_field
from ripieno.judge._words import count_words, covering
from ripieno.patterns import ClaimCheck, ClaimVerdict

# Doubt is in log-odds. These two were chosen on the tuning part of RAGTruth; see docs/performance.md.
_MOST_DOUBT = 5.3
_NEW_WORDS_WEIGHT = 2.0
_OVERLAP_CHARACTERS = 200


@dataclass(frozen=True)
class Pair:
    premise: str
    claim: str


@dataclass(frozen=True)
class Scores:
    """Probabilities."""

    entailment: float
    contradiction: float


class Model(Protocol):
    def fits(self, pair: Pair) -> bool:
        """Whether the model can read all of it at once."""

    def score(self, pairs: Sequence[Pair]) -> Mapping[Pair, Scores]: ...


@dataclass(frozen=True)
class _Reading:
    """A claim, and the indexes of those of its passages that the model is to read."""

    claim: ClaimCheck
    indexes: Sequence[int]


def decide(claims: Sequence[ClaimCheck], model: Model) -> list[ClaimVerdict]:
    """The model reads each claim with the passages that cover its words. If that leaves doubt, it reads the
    claim again with all its passages, which may say who "she" is. Both readings then count equally.
    """
    first = {
        index: _Reading(claim, covering(claim.text, claim.passages) or range(len(claim.passages)))
        for index, claim in enumerate(claims)
        if any(map(str.strip, claim.passages)) and not misreads_a_field(claim.text, claim.passages)
    }
    doubts = _doubts(first, model)
    second = {
        index: _Reading(each.claim, range(len(each.claim.passages)))
        for index, each in first.items()
        if doubts[index] > _MOST_DOUBT and len(each.indexes) < len(each.claim.passages)
    }
    for index, doubt in _doubts(second, model).items():
        doubts[index] = mean([doubts[index], doubt])
    verdicts = [ClaimVerdict(supported=False, passage=None)] * len(claims)
    for index, reading in first.items():
        if doubts[index] <= _MOST_DOUBT:
            verdicts[index] = ClaimVerdict(supported=True, passage=_main_passage(reading, model))
    return verdicts


def _main_passage(reading: _Reading, model: Model) -> int:
    """The one that shares most words with the claim. If none shares any, the one that the model prefers."""
    if len(reading.indexes) == 1 or covering(reading.claim.text, reading.claim.passages):
        return reading.indexes[0]
    doubts = _doubts({index: _Reading(reading.claim, [index]) for index in reading.indexes}, model)
    return min(doubts, key=doubts.__getitem__)


def _doubts(readings: Mapping[int, _Reading], model: Model) -> dict[int, float]:
    """Each part of a long claim needs support, from any window of a long premise."""
    parts = {key: list(_parts(reading, model)) for key, reading in readings.items()}
    scores = model.score(list({pair: None for each in parts.values() for part in each for pair in part}))
    return {
        key: max(min(_model_doubt(scores[pair]) for pair in part) for part in parts[key])
        + _NEW_WORDS_WEIGHT * _share_of_new_words(reading.claim)
        for key, reading in readings.items()
    }


def _model_doubt(scores: Scores) -> float:
    return max(_log_odds(scores.contradiction), 0) - _log_odds(scores.entailment)


def _log_odds(probability: float) -> float:
    return math.log((probability + 1e-6) / (1 - probability + 1e-6))


def _share_of_new_words(claim: ClaimCheck) -> float:
    return count_words(claim.text, but_not_in=claim.passages) / (count_words(claim.text) + 1)


def _parts(reading: _Reading, model: Model) -> Iterator[list[Pair]]:
    """For each part of the claim, its pairs with the windows of the premise. Nothing is cut off."""
    premise = " ".join(reading.claim.passages[index] for index in reading.indexes)
    for part in _pieces(reading.claim.text, lambda part: model.fits(Pair(part, part))):
        yield _windows(premise, part, model)


def _windows(premise: str, claim: str, model: Model) -> list[Pair]:
    return [Pair(window, claim) for window in _pieces(premise, lambda each: model.fits(Pair(each, claim)))]


def _pieces(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halves a text until its pieces fit. The halves overlap, so that a sentence at the cut stays whole."""
    if len(text) < 2 or fits(text):
        return [text]
    middle, overlap = len(text) // 2, min(len(text) // 8, _OVERLAP_CHARACTERS)
    return _pieces(text[: middle + overlap], fits) + _pieces(text[middle - overlap :], fits)
