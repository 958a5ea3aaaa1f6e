"""Copies sentences out of the paragraphs of the files given, faithfully and with one figure altered."""

import random
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from benches import nodes
from benches.accuracy import paragraphs
from ripieno import Client, Context, Worker

_PLAN = {
    "steps": {
        "each": {
            "for_each": "${{ input }}",
            "steps": {"copy": {"agent": "copier", "input": "${{ item }}", "grounded": "mark"}},
            "output": "${{ steps.copy.unsupported }}",
        }
    },
    "output": "${{ steps.each.output }}",
}
_FIGURE = re.compile(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")


def _figures(text: str) -> set[str]:
    return set(_FIGURE.findall(text))


def _sentences(text: str) -> list[str]:
    return [each for each in re.split(r"(?<=[。！？])|(?<=[.!?])\s+(?=[A-Z])", text) if each.strip()]


def _altered(sentence: str, dice: random.Random) -> Iterator[str]:
    """Once for each figure, with one of its digits changed."""
    for figure in _FIGURE.finditer(sentence):
        place = dice.choice([at for at in range(*figure.span()) if sentence[at].isdigit()])
        digit = dice.choice([each for each in "123456789" if each != sentence[place]])
        yield sentence[:place] + digit + sentence[place + 1 :]


def _marked(url: str, pairs: list[tuple[str, str]]) -> int:
    """How many of the outputs are marked, each against its own source."""
    worker = Worker(url, "")

    # The output cannot travel in the input, where it would be its own source.
    @worker.agent(slots=64)
    async def copier(ctx: Context, input: str) -> str:
        return pairs[int(re.split(r"[\[\]]", ctx.step)[1])][1]

    serving = threading.Thread(target=worker.run)
    serving.start()
    try:
        with Client(url, "") as client:
            return sum(map(bool, client.run(_PLAN, [source for source, _ in pairs])))
    finally:
        worker.drain()
        serving.join()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, nodes.node(Path(folder)) as server:
        for path in sys.argv[1:]:
            dice = random.Random(1)
            faithful = [
                (each["text"], line) for each in paragraphs(path) for line in _sentences(each["text"])
            ]
            altered = [(text, wrong) for text, line in faithful for wrong in _altered(line, dice)]
            novel = [(text, line) for text, line in altered if _figures(line) - _figures(text)]
            for kind, pairs in (
                ("altered", altered),
                ("altered to new digits", novel),
                ("faithful", faithful),
            ):
                marked = _marked(server.url, pairs)
                print(f"{Path(path).name}: {marked} of {len(pairs)} {kind} marked, {marked / len(pairs):.1%}")


if __name__ == "__main__":
    main()
