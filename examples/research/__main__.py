"""Stores the plan, and serves those of its agents that are code."""

import argparse
import re
from pathlib import Path

from ripieno import Client, SyncContext, Worker

parser = argparse.ArgumentParser(prog="python -m examples.research")
parser.add_argument("documents", type=Path, help="a folder of text, Markdown and JSON Lines files")
parser.add_argument("reports", type=Path, help="the folder to save reports in")
folders = parser.parse_args()
if not folders.documents.is_dir():
    parser.error(f"{folders.documents} is not a folder")

client, worker = Client(), Worker()


@worker.agent
def importer(ctx: SyncContext, input: object) -> list[str]:
    """Makes the documents in knowledge match the folder, and returns the keys of the new and changed ones."""
    imported = ctx.memory.import_files(folders.documents, prefix="documents/")
    stored = {entry.key for entry in ctx.memory.entries(prefix="documents/", layer="knowledge")}
    for key in sorted(stored - {each.key for each in imported}):
        ctx.memory.delete(key, layer="knowledge")
    return [each.key for each in imported if not each.unchanged]


@worker.agent(name="note-taker")
def note_taker(ctx: SyncContext, input: dict[str, list[str]]) -> None:
    """Keeps one note for each question, so that old ones do not crowd the documents out of a search."""
    for question, answer in zip(input["questions"], input["answers"], strict=True):
        ctx.memory.put(f"notes/{question}", answer, layer="knowledge", expire="90d")


@worker.agent
def publisher(ctx: SyncContext, step: str) -> str:
    """Saves a step's output with its footnotes, and returns the file's path."""
    path: Path = folders.reports / (re.sub(r"[^\w-]", "-", ctx.task_id) + ".md")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(client.task(ctx.task_id).report(step), "utf-8")
    return str(path)


client.put_plan(Path(__file__).parent / "research.yaml")
worker.run()
