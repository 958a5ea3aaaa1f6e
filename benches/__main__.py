"""Measures ripieno beside its peers or beside another build, and holds the figures to their targets."""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path

from benches import report
from benches.loads import suite as loads
from benches.programs import ROOT
from benches.systems import OWN, SUITES
from benches.trials import Contender, measure, prepare, trials_in


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", help=f"any of {', '.join(SUITES)}, loads (default: all but soak and loads)")
    add(
        "--only",
        type=lambda text: text.split(","),
        metavar="A,B",
        help="these workloads, with their peers, or cases",
    )
    add("--install", action="store_true", help="install the peers, and measure nothing")
    add("--repeats", type=int, default=3, help="trials of each system (default: 3)")
    add("--alone", action="store_true", help="only ripieno")
    add("--baseline", type=Path, metavar="PATH", help="compare with this build of ripieno, and with no peer")
    add("--checkout", type=Path, default=ROOT, metavar="DIR", help="the baseline's source, for its own SDKs")
    add("--tiny", action="store_true", help="small sizes, to check that it runs")
    add("--plot", type=Path, metavar="FILE", help="draw the speed-ups over peers, as SVG")
    add("--shrink", type=int, default=1, metavar="N", help="loads: divide the sizes by this")
    add("--limit", type=float, default=90, metavar="S", help="loads: seconds for one run (default: 90)")
    add("--cgroup", type=Path, metavar="DIR", help="loads: make the cgroup in this one (default: our own)")
    return parser


def _contenders(args: argparse.Namespace) -> list[Contender]:
    suites = args.suites or [suite for suite in SUITES if suite != "soak" or args.only]
    trials = [Contender(*trial) for suite in suites for trial in SUITES.get(suite, [])]
    trials = [each for each in trials if each.system in OWN or not (args.alone or args.baseline)]
    if args.only:
        trials = [each for each in trials if each.workload in args.only]
    elif args.baseline:
        # Filling the large store twice takes as long as all the rest.
        trials = [each for each in trials if each.variant != "store"]
    builds = [(args.baseline.resolve(), args.checkout.resolve())] if args.baseline else []
    return [
        Contender(each.system, each.variant, *build) for each in trials for build in [*builds, (None, ROOT)]
    ]


def _comparable(contenders: list[Contender], checkout: Path) -> list[Contender]:
    known = trials_in(checkout)
    skipped = sorted({each.workload for each in contenders if (each.system, each.variant) not in known})
    if skipped:
        print(f"Skipped, as the baseline's checkout lacks them: {', '.join(skipped)}\n")
    return [each for each in contenders if each.workload not in skipped]


def _speed(contenders: list[Contender], args: argparse.Namespace) -> None:
    measure(contenders, args.repeats, tiny=args.tiny)
    ours = [each for each in contenders if not each.binary]
    figures = report.comparison(contenders) if args.baseline else report.figures(ours)
    parts = [figures, report.best_peers(ours), report.verdicts(ours), report.load(contenders)]
    print(*filter(None, parts), sep="\n\n")
    if args.plot:
        report.plot(ours, args.plot)


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if min(args.repeats, args.shrink) < 1:
        parser.error("--repeats and --shrink must be at least 1")
    if unknown := set(args.suites) - {*SUITES, "loads"}:
        parser.error(f"there is no suite {min(unknown)!r}")
    if args.baseline and not (args.baseline.is_file() and os.access(args.baseline, os.X_OK)):
        parser.error(f"--baseline is not a program: {args.baseline}")
    if not (args.checkout / "benches/systems").is_dir():
        parser.error(f"--checkout is not a checkout of ripieno: {args.checkout}")
    if args.baseline and (args.plot or "loads" in args.suites):
        parser.error("--baseline goes with neither --plot nor the suite loads")

    contenders = _contenders(args)
    cases = loads.CASES if "loads" in args.suites else []
    names = {each.workload for each in contenders} | {case.name for case in cases}
    if unknown := set(args.only or []) - names:
        parser.error(f"these suites have no workload or case {min(unknown)!r}: see docs/performance.md")
    cases = [case for case in cases if not args.only or case.name in args.only]
    if args.baseline:
        contenders = _comparable(contenders, args.checkout)

    # So that the processes and the cgroup of a run end with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if args.install:
            prepare(contenders)
            return
        if contenders:
            _speed(contenders, args)
        if cases:
            print(loads.run(cases, loads.Options(200 if args.tiny else args.shrink, args.limit, args.cgroup)))
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed with exit code {error.returncode}: {' '.join(map(str, error.cmd))}")
    if args.tiny:
        print("The sizes were tiny, so these figures mean nothing.")
    if failed := [each.title for each in contenders if each.failed]:
        sys.exit(f"these trials failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
