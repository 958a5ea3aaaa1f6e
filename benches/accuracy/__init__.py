"""How much `grounded` catches, on paragraphs that the caller supplies. docs/performance.md has the method.

A file of paragraphs has JSON Lines, each with `title`, `text` and `questions`, a list of `question` and
`answer`. A file of labelled answers has `kind`, `source` and `answers`, a list of `text` and `unsupported`.
That is a list of the spans that people labelled, and is empty for a faithful answer.
"""

import json
import re
from pathlib import Path
from typing import Any


def paragraphs(path: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path(path).read_text("utf-8-sig").split("\n") if line.strip()]


def sentences(text: str) -> list[str]:
    return [each for each in re.split(r"(?<=[。！？])|(?<=[.!?])\s+(?=[A-Z])", text) if each.strip()]
