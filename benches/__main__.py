"""Measures ripieno beside its peers, or its stores beside each other."""

import argparse
import subprocess
import sys

from benches import report
from benches.systems import PEERS
from benches.trials import Contender, measure
from benches.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument(
        "mode",
        nargs="?",
        choices=("peers", "stores"),
        default="peers",
        help="peers: every workload, beside other systems; "
        "stores: the pipeline on SQLite, and on PostgreSQL with 1 and 3 nodes",
    )
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="only this; may be repeated")
    parser.add_argument("--repeats", type=int, default=3, help="trials of each system (default: 3)")
    parser.add_argument("--tiny", action="store_true", help="small sizes, to check that it runs")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")

    ours = Contender("ripieno", "sqlite")
    if args.mode == "peers":
        workloads = args.workload or list(WORKLOADS)
        rivals = {peer: [Contender(peer, variant) for variant in PEERS[peer]] for peer in PEERS}
    else:
        workloads = args.workload or ["pipeline"]
        rivals = {variant: [Contender("ripieno", variant)] for variant in ("postgres-1", "postgres-3")}
    contenders = [ours, *(contender for variants in rivals.values() for contender in variants)]

    try:
        measure(contenders, workloads, args.repeats, tiny=args.tiny)
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed with exit code {error.returncode}: {' '.join(map(str, error.cmd))}")
    print(report.figures(contenders, workloads), end="\n\n")
    print(report.ratios(ours, rivals, workloads), end="\n\n")
    print(report.load(contenders))
    if args.tiny:
        print("The sizes were tiny, so these figures mean nothing.")


if __name__ == "__main__":
    main()
