"""Lays out what the cases came to, and holds it to their targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benches.loads.case import CPU, PEAK, STALL, STORE, TIME, Case
from benches.report import number, table

_COLUMNS = (PEAK, STORE, CPU, TIME, STALL)
# For ten times the size.
_LINEAR, _SUBLINEAR, _FLAT = 12, 3, 1.25


@dataclass
class Result:
    size: int
    outcome: str
    note: str
    figures: dict[str, float]
    cap_kind: str
    restart: str = ""
    restart_peak: float = 0


@dataclass
class Pair:
    case: Case
    small: Result
    large: Result

    def growth(self, figure: str) -> float | None:
        """None unless both runs did all their work."""
        small, large = self.small.figures.get(figure), self.large.figures.get(figure)
        return (
            large / small if small and large and self.small.outcome == self.large.outcome == "done" else None
        )


@dataclass
class Verdict:
    target: str
    measured: str
    wanted: str
    is_met: bool


def text(pairs: Sequence[Pair], shrink: int, seconds: float) -> str:
    verdicts = [(pair.case.name, verdict) for pair in pairs for verdict in _verdicts(pair)]
    rows = [[name, it.target, it.measured, it.wanted, "yes" if it.is_met else "NO"] for name, it in verdicts]
    notes = [
        f"- {pair.case.name}, {result.size:,}: {result.note}"
        for pair in pairs
        for result in (pair.small, pair.large)
        if result.note
    ]
    kinds = " or ".join(sorted({pair.large.cap_kind for pair in pairs}))
    met = sum(verdict.is_met for _, verdict in verdicts)
    summary = f"{met} of {len(verdicts)} targets are met. The cap was {kinds}. It took {seconds:.0f} s."
    if shrink > 1:
        summary += f" The sizes were divided by {shrink}, and the targets are for the full ones."
    parts = [
        _figures(pairs),
        "\n".join(notes),
        table([["Case", "Target", "Measured", "Wanted", "Met"], *rows]),
    ]
    return "\n\n".join(filter(None, [*parts, summary]))


def _figures(pairs: Sequence[Pair]) -> str:
    rows = [["Case", "Size", "Cap, MiB", "Outcome", *_COLUMNS, "After kill -9"]]
    for pair in pairs:
        for result in (pair.small, pair.large):
            head = [
                pair.case.name,
                f"{result.size:,} {pair.case.unit}",
                str(pair.case.cap >> 20),
                result.outcome,
            ]
            cells = [_cell(result.figures.get(column)) for column in _COLUMNS]
            rows.append([*head, *cells, _restart(result)])
        rows.append(["", "growth", "", "", *(_cell(pair.growth(column), "×") for column in _COLUMNS), ""])
    return table(rows)


def _verdicts(pair: Pair) -> Iterator[Verdict]:
    """The figures of a run that ended wrongly meet no target."""
    case, result = pair.case, pair.large
    ended_well = result.outcome in case.outcomes
    yield Verdict("outcome", result.outcome, " or ".join(case.outcomes), ended_well)
    if case.restart:
        yield Verdict("after kill -9", _restart(result), "serves", result.restart == "done")
    for name, most in case.at_most.items():
        found = result.figures.get(name)
        yield Verdict(name, _cell(found), f"≤ {most:g}", ended_well and found is not None and found <= most)
    for name, least in case.at_least.items():
        found = result.figures.get(name)
        yield Verdict(name, _cell(found), f"≥ {least:g}", ended_well and found is not None and found >= least)
    for figure, most in ((case.linear, _LINEAR), (case.sublinear, _SUBLINEAR), (case.flat, _FLAT)):
        if figure:
            times = pair.growth(figure)
            title = f"growth of {figure.partition(',')[0]}"
            yield Verdict(title, _cell(times, "×"), f"≤ {most}×", times is not None and times <= most)


def _restart(result: Result) -> str:
    return f"serves, {number(result.restart_peak)} MB" if result.restart == "done" else result.restart


def _cell(value: float | None, suffix: str = "") -> str:
    return "" if value is None else number(value) + suffix
