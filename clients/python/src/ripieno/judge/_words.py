"""Compares a claim with its passages by their words."""

import re
import unicodedata
from collections.abc import Sequence

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"\d+|[^\W\d_{_UNSPACED}]{{3,}}")
_ENDING = re.compile(r"(?<=...)(ies|ied|ing|ed|es|ly|s|e|y)$")
# Words that agree in this many letters are taken to be forms of one word.
_STEM_LETTERS = 5
# The server writes the key `TakeOut` as "Take Out", and prose has "takeout".
_CAPITALISED_PAIR = re.compile(r"\b([A-Z][a-z]+) (?=([A-Z][a-z]+))")
# Function words, and those with which an answer speaks of its sources.
_EMPTY = """
the and but nor yet then than because although though while whereas whether for from with without about into
onto over under after before between during through against among within down out off are was were been
being has have had having does did can could may might must shall should will would its this that these
those there here their them they she him his her our you your who whom whose which what when where why how
not some any all each both other another such more most many much several few very also too just only even
still well however additionally furthermore moreover therefore thus overall finally despite including like
due various according based given provided passage source text article document data information context
summary answer question say said state mention note report describe explain suggest indicate highlight
discuss
"""
_EMPTY_STEMS = {_ENDING.sub("", word) for word in _EMPTY.split()}
_EMPTY_CHARACTERS = "的了是在和与及或也都就而且并但被把对于为以其这那有着过个之等中"
_MOST_CHOSEN = 3


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _stems(text: str) -> set[str]:
    stems = (_ENDING.sub("", word) for word in _WORD.findall(_plain(text)))
    return {stem[:_STEM_LETTERS] for stem in stems if stem not in _EMPTY_STEMS}


def _terms(text: str) -> set[str]:
    """The stems, and in a script without spaces each pair of characters."""
    pairs = {run[at : at + 2] for run in _RUN.findall(_plain(text)) for at in range(len(run) - 1)}
    return _stems(text) | pairs


def _passage_terms(passage: str) -> set[str]:
    return _terms(" ".join([passage, *map("".join, _CAPITALISED_PAIR.findall(passage))]))


def covering(claim: str, passages: Sequence[str]) -> list[int]:
    """The indexes of the few passages that together have most of the claim's words, best first.

    Empty if no passage has any.
    """
    left, held = _terms(claim), [_passage_terms(passage) for passage in passages]
    chosen: list[int] = []
    while len(chosen) < _MOST_CHOSEN and any(shared := [len(terms & left) for terms in held]):
        chosen.append(shared.index(max(shared)))
        left -= held[chosen[-1]]
    return chosen


def count_words(claim: str, but_not_in: Sequence[str] = ()) -> float:
    """How many words of the claim carry meaning, leaving out those that one of the passages has.

    Numbers are left to the server, which compares them by value. Two Chinese characters count as a word.
    """
    known = {term for passage in but_not_in for term in _passage_terms(passage)}
    characters = sum(
        character not in _EMPTY_CHARACTERS
        and known.isdisjoint((run[max(at - 1, 0) : at + 1], run[at : at + 2]))
        for run in _RUN.findall(_plain(claim))
        for at, character in enumerate(run)
    )
    return sum(not stem.isdigit() for stem in _stems(claim) - known) + characters / 2
