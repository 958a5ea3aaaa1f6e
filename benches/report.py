"""Lays figures out as Markdown tables."""

from collections.abc import Mapping, Sequence

from benches.trials import Contender
from benches.workloads import WORKLOADS

_QUIET_CORES = 0.1


def figures(contenders: Sequence[Contender], workloads: Sequence[str]) -> str:
    rows = [["Median (range)", *(f"{name}, {WORKLOADS[name].unit}" for name in workloads)]]
    for contender in contenders:
        rows.append([contender.label, *(_spread(contender, name) for name in workloads)])
    return _table(rows)


def ratios(ours: Contender, rivals: Mapping[str, Sequence[Contender]], workloads: Sequence[str]) -> str:
    """How many times as fast `ours` is as each rival's best variant. Below 1, it is behind."""
    rows = [[f"{ours.system}, {ours.variant}: times as fast as", *workloads]]
    for rival, variants in rivals.items():
        row = [rival]
        for name in workloads:
            ratio, variant = min((_speedup(ours, other, name), other.variant) for other in variants)
            row.append(f"{ratio:.2f} ({variant})" if len(variants) > 1 else f"{ratio:.2f}")
        rows.append(row)
    return _table(rows)


def load(contenders: Sequence[Contender]) -> str:
    cores = [cores for contender in contenders for cores in contender.foreign_cores]
    if not cores:
        return "The load from other processes is not measured on this system."
    advice = " That is too much: measure again on a quiet machine." if max(cores) > _QUIET_CORES else ""
    return f"Other processes used at most {max(cores):.2f} cores during a trial.{advice}"


def _speedup(ours: Contender, other: Contender, workload: str) -> float:
    ratio = ours.median(workload) / other.median(workload)
    return ratio if WORKLOADS[workload].more_is_better else 1 / ratio


def _spread(contender: Contender, workload: str) -> str:
    all_repeats = contender.figures(workload)
    median, low, high = map(_number, (contender.median(workload), min(all_repeats), max(all_repeats)))
    return f"{median} ({low} to {high})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
