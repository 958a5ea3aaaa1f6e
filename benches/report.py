"""Lays figures out as Markdown tables, and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from benches import targets
from benches.systems import OWN
from benches.trials import Contender
from benches.workloads import UNITS, is_rate

_QUIET_CORES = 0.1
_TOLERANCE = 0.1


def figures(contenders: Sequence[Contender]) -> str:
    rows = [["System", "Figure", "Median", "Range"]]
    for each in contenders:
        for name, repeats in each.figures.items():
            median = number(each.median(name))
            spread = f"{number(min(repeats))} to {number(max(repeats))}" if len(repeats) > 1 else "one trial"
            rows.append(
                [f"{each.system} {each.version}, {each.variant}", name, f"{median} {UNITS[name]}", spread]
            )
    return table(rows)


def best_peers(contenders: Sequence[Contender]) -> str:
    """Each of ripieno's figures beside the peer that did best in it, or nothing if no peer ran."""
    rows = [["Workload", "Figure", "ripieno", "Best peer", "Its figure", "ripieno's advantage"]]
    for ours in (each for each in contenders if each.system in OWN):
        for name in ours.figures:
            if peer := targets.best(targets.peers(contenders, ours.workload), name):
                title = f"{peer.system}{peer.variant.removeprefix(peer.workload)} {peer.version}"
                cells = [number(ours.median(name)), title, number(peer.median(name))]
                times = targets.advantage(ours, peer, name)
                rows.append([ours.workload, f"{name}, {UNITS[name]}", *cells, f"{number(times)}×"])
    return table(rows) if len(rows) > 1 else ""


def verdicts(contenders: Sequence[Contender]) -> str:
    rows = [["Target", "Measured", "Wanted", "Met"]]
    for rival, times in targets.speedups(contenders):
        rows.append([rival.title, f"{number(times)}×", f"≥ {rival.times:.2g}×", _word(times >= rival.times)])
    for title, figure, bound, is_least in targets.bounded(contenders):
        is_met = figure >= bound if is_least else figure <= bound
        rows.append([title, number(figure), f"{'≥' if is_least else '≤'} {bound:g}", _word(is_met)])
    return table(rows)


def comparison(contenders: Sequence[Contender]) -> str:
    """Each figure of the build under test beside the baseline's."""
    baselines = {each.variant: each for each in contenders if each.binary}
    rows, flagged = [["Workload", "Figure", "Baseline", "This build", "Ratio", "Verdict"]], 0
    for ours in (each for each in contenders if not each.binary):
        theirs = baselines[ours.variant]
        for name in (name for name in ours.figures if name in theirs.figures):
            ratio = targets.ratio(ours.median(name), theirs.median(name))
            is_worse = (1 - ratio if is_rate(name) else ratio - 1) > _TOLERANCE
            flagged += is_worse
            cells = [_with_range(theirs, name), _with_range(ours, name), f"{ratio:.2f}×"]
            rows.append([ours.variant, f"{name}, {UNITS[name]}", *cells, "WORSE" if is_worse else "ok"])
    summary = (
        f"{flagged} of {len(rows) - 1} figures are more than {_TOLERANCE:.0%} worse than the baseline's."
    )
    return f"{table(rows)}\n\n{summary}"


def _with_range(contender: Contender, figure: str) -> str:
    repeats = contender.figures[figure]
    spread = f" ({number(min(repeats))} to {number(max(repeats))})" if len(repeats) > 1 else ""
    return number(contender.median(figure)) + spread


def load(contenders: Sequence[Contender]) -> str:
    cores = max((cores for contender in contenders for cores in contender.foreign_cores), default=0)
    advice = " That is too much: measure again on a quiet machine." if cores > _QUIET_CORES else ""
    return f"Other processes used at most {cores:.2f} cores during a trial.{advice}"


def plot(contenders: Sequence[Contender], path: Path) -> None:
    """A bar for each speed-up over another system, with a mark at its target."""
    bars = [(rival, times) for rival, times in targets.speedups(contenders) if rival.times > 1]
    scale = 400 / max((max(times, rival.times) for rival, times in bars), default=1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{28 * len(bars) + 50}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>',
        '<text x="250" y="22">Times as fast, or as small, as the peer. The black mark is the target.</text>',
    ]
    for row, (rival, times) in enumerate(bars):
        y, end = 38 + 28 * row, 258 + scale * max(times, rival.times)
        parts.append(
            f'<text x="240" y="{y + 14}" text-anchor="end">{rival.title}</text>'
            f'<rect x="250" y="{y}" width="{scale * times:.0f}" height="18" fill="#4f56d8"/>'
            f'<rect x="{249 + scale * rival.times:.0f}" y="{y - 3}" width="2" height="24"/>'
            f'<text x="{end:.0f}" y="{y + 14}">{number(times)}×</text>'
        )
    path.write_text("\n".join([*parts, "</svg>\n"]), "utf-8")


def _word(is_met: bool) -> str:
    return "yes" if is_met else "no"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
