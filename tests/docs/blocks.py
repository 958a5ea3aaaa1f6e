"""The fenced blocks of a page."""

from dataclasses import dataclass

from markdown_it import MarkdownIt

_MARKS = {"run", "background", "model", "scripted", "server", "output", "invalid", "skip"}


@dataclass
class Block:
    place: str
    language: str
    marks: set[str]
    file: str | None
    append: str | None
    text: str


def blocks_of(markdown, name):
    found = []
    for token in MarkdownIt().parse(markdown):
        if token.type != "fence":
            continue
        place = f"{name}:{token.map[0] + 1}"
        language, *words = token.info.split() or [""]
        paths = dict(word.split("=", 1) for word in words if word.startswith(("file=", "append=")))
        marks = {word for word in words if not word.startswith(("file=", "append="))}
        # A misspelt mark would otherwise leave its example unrun, and nobody would know.
        assert marks <= _MARKS, f"{place}: unknown marks {sorted(marks - _MARKS)}"
        found.append(Block(place, language, marks, paths.get("file"), paths.get("append"), token.content))
    return found
