"""How much `grounded` catches, on paragraphs that the caller supplies. docs/performance.md has the method.

A file has JSON Lines, each with `text` and `questions`, a list of `question` and `answer`.
"""

import json
from pathlib import Path
from typing import Any


def paragraphs(path: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path(path).read_text("utf-8-sig").split("\n") if line.strip()]
