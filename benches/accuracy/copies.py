"""Copies sentences out of the paragraphs of the files given, faithfully and with one figure altered."""

import random
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benches import nodes
from benches.accuracy import paragraphs, sentences
from benches.accuracy.marking import Case, check

_FIGURE = re.compile(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")


def _figures(text: str) -> set[str]:
    return set(_FIGURE.findall(text))


def _altered(sentence: str, dice: random.Random) -> Iterator[str]:
    """Once for each figure, with one of its digits changed."""
    for figure in _FIGURE.finditer(sentence):
        place = dice.choice([at for at in range(*figure.span()) if sentence[at].isdigit()])
        digit = dice.choice([each for each in "123456789" if each != sentence[place]])
        yield sentence[:place] + digit + sentence[place + 1 :]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, nodes.node(Path(folder)) as server:
        for path in sys.argv[1:]:
            dice = random.Random(1)
            faithful = [(each["text"], line) for each in paragraphs(path) for line in sentences(each["text"])]
            altered = [(text, wrong) for text, line in faithful for wrong in _altered(line, dice)]
            novel = [(text, line) for text, line in altered if _figures(line) - _figures(text)]
            for kind, pairs in (
                ("altered", altered),
                ("altered to new digits", novel),
                ("faithful", faithful),
            ):
                marked = sum(each.is_marked for each in check(server.url, [Case(*pair) for pair in pairs]))
                print(f"{Path(path).name}: {marked} of {len(pairs)} {kind} marked, {marked / len(pairs):.1%}")


if __name__ == "__main__":
    main()
