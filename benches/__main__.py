"""Measures ripieno beside its peers, and holds the figures to their targets."""

import argparse
import subprocess
import sys
from pathlib import Path

from benches import report
from benches.systems import SUITES
from benches.trials import Contender, measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all but soak)")
    parser.add_argument("--repeats", type=int, default=3, help="trials of each system (default: 3)")
    parser.add_argument("--alone", action="store_true", help="only ripieno")
    parser.add_argument("--tiny", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the speed-ups over peers, as SVG")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")

    suites = args.suites or [suite for suite in SUITES if suite != "soak"]
    contenders = [Contender(*trial) for suite in suites for trial in SUITES[suite]]
    contenders = [each for each in contenders if each.system in ("ripieno", "scale") or not args.alone]
    try:
        measure(contenders, args.repeats, tiny=args.tiny)
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed with exit code {error.returncode}: {' '.join(map(str, error.cmd))}")
    print(report.figures(contenders), report.verdicts(contenders), report.load(contenders), sep="\n\n")
    if args.plot:
        report.plot(contenders, args.plot)
    if args.tiny:
        print("The sizes were tiny, so these figures mean nothing.")


if __name__ == "__main__":
    main()
