"""Prints the demo's answers, as the server reports them, and what they cost."""

import re
import sys
import textwrap

from ripieno import Task

_MARK = re.compile(r"\*\*(\[[a-z ]+\])\*\*")
_FOOTNOTE = re.compile(r"^\[\^\d+\]: .*|\[\^\d+\]", re.MULTILINE)


def heading(title: str) -> None:
    print(f"\n== {title} ==")


def answer(task: Task, index: int) -> str:
    """What the reader is shown for one question, in Markdown."""
    result = task.result()[index]
    if not result["answer"].strip():
        draft = " ".join(_FOOTNOTE.sub("", task.report(f"question[{index}].draft")).split())
        return f"No answer. The draft was only: {draft} **[not checked]**" if draft else "Nothing was found."
    report = task.report(f"question[{index}].answer")
    if result["matches_question"] is False:
        return report + "**[may not answer the question]** The source has few of the question's words."
    return report


def answers(task: Task, questions: list[str]) -> None:
    heading("Answers")
    mark = "\033[1;31m\\1\033[0m" if sys.stdout.isatty() else r"\1"
    for index, question in enumerate(questions):
        print(f"{index + 1}. {question}")
        lines = [line for line in answer(task, index).splitlines() if line]
        print(textwrap.indent(_MARK.sub(mark, "\n".join(lines)), "   "), end="\n\n")
    print("A footnote quotes the document that has the sentence.")
    print("[unsupported] means that the passages found do not say it in those words: do not rely on it.")


def bill(task: Task, replayed: int) -> None:
    heading("Bill")
    drafts = [step for step in task.steps() if step.agent == "writer"]
    rows = [(f"question {number}", str(step.attempts), step.spent) for number, step in enumerate(drafts, 1)]
    print(f"{'':<12}{'attempts':>9}{'model calls':>13}{'tokens':>9}{'dollars':>11}")
    for name, attempts, spent in [*rows, ("total", "", task.spent())]:
        print(f"{name:<12}{attempts:>9}{spent.calls:>13}{spent.tokens:>9,}{spent.usd:>11.6f}")
    if replayed:
        print(f"Replies taken from the journal after the kill, and not paid for again: {replayed}.")
