"""Prints what the demo's task produced and what it cost."""

import textwrap
from typing import Any

TINY_MODEL = (
    "The local model is tiny: it shows the plumbing, but it makes things up, above all in Chinese. "
    "For a summary worth reading, set OPENAI_API_KEY, or OPENAI_BASE_URL and OPENAI_MODEL."
)
PRICES = (
    "Dollars come from the server's built-in price list, and are zero for a model that is not in it. "
    "docs/models.md shows how to set a price."
)
NO_MODEL = (
    "Nothing was summarised, as there was no model. To get a summary, set OPENAI_API_KEY, "
    "or OPENAI_BASE_URL and OPENAI_MODEL for any OpenAI-compatible server."
)


def heading(title: str) -> None:
    print(f"\n== {title} ==")


def note(text: str) -> None:
    print("\n" + textwrap.fill(text, 100))


def output(digest: dict[str, Any]) -> None:
    heading("Output")
    counts = digest["counts"]
    print(
        f"{counts['words']:,} words and {counts['chinese_characters']:,} Chinese characters, "
        f"in {digest['parts_found']:,} part{'' if digest['parts_found'] == 1 else 's'}."
    )
    if digest["summary"] is None:
        return
    if digest["parts_chosen"] < digest["parts_found"]:
        print(f"To keep the demo short, only {digest['parts_chosen']} were read, spread over the document.")
    print()
    for number, summary in enumerate(digest["part_summaries"], 1):
        print(textwrap.fill(summary, 100, initial_indent=f"{number:>2}. ", subsequent_indent="    "))
    note(f"Summary: {digest['summary']}")


def bill(task: dict[str, Any], steps: list[dict[str, Any]]) -> None:
    heading("Bill")
    rows = [(step["step"], step.get("spent", {})) for step in steps if step.get("attempts")]
    print(f"{'step':<16}{'calls':>6}{'tokens':>9}{'dollars':>11}")
    for name, spent in [*rows, ("total", task.get("spent", {}))]:
        calls, tokens, nano_usd = (int(spent.get(key, 0)) for key in ("calls", "tokens", "nanoUsd"))
        print(f"{name:<16}{calls:>6}{tokens:>9,}{nano_usd / 1e9:>11.6f}")
