"""The fenced blocks of a page."""

from dataclasses import dataclass

from markdown_it import MarkdownIt

_MARKS = {"run", "background", "model", "output", "invalid", "skip"}


@dataclass
class Block:
    place: str
    language: str
    marks: set[str]
    file: str | None
    text: str


def blocks_of(markdown, name):
    found = []
    for token in MarkdownIt().parse(markdown):
        if token.type != "fence":
            continue
        place = f"{name}:{token.map[0] + 1}"
        language, *words = token.info.split() or [""]
        file = next((word.removeprefix("file=") for word in words if word.startswith("file=")), None)
        marks = {word for word in words if not word.startswith("file=")}
        # A misspelt mark would otherwise leave its example unrun, and nobody would know.
        assert marks <= _MARKS, f"{place}: unknown marks {sorted(marks - _MARKS)}"
        found.append(Block(place, language, marks, file, token.content))
    return found
