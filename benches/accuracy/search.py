"""How often a search for a question gives its paragraph, on each store."""

import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from benches import nodes
from benches.accuracy import paragraphs
from ripieno import Client, Memory


def _ranks(knowledge: Memory, path: str) -> list[int | None]:
    """For each question, its paragraph's place in the first five hits. Keys say nothing of the text."""
    found = {f"p{number}": each for number, each in enumerate(paragraphs(path))}
    for key, paragraph in found.items():
        knowledge.put(key, paragraph["text"])
    ranks = []
    for key, paragraph in found.items():
        for asked in paragraph["questions"]:
            keys = [hit.key for hit in knowledge.search(asked["question"], limit=5)]
            ranks.append(keys.index(key) if key in keys else None)
    return ranks


def main() -> None:
    for store, database in (("SQLite", nullcontext("ripieno.db")), ("PostgreSQL", nodes.postgres())):
        with (
            tempfile.TemporaryDirectory() as folder,
            database as db,
            nodes.node(Path(folder), db) as server,
            Client(server.url, "") as client,
        ):
            for number, path in enumerate(sys.argv[1:]):
                ranks = _ranks(client.knowledge(f"file{number}"), path)
                first, five = ranks.count(0) / len(ranks), 1 - ranks.count(None) / len(ranks)
                print(
                    f"{Path(path).name} on {store}: {first:.1%} first and {five:.1%} in the first five,"
                    f" of {len(ranks)} questions"
                )


if __name__ == "__main__":
    main()
