"""The command behind `make chaos`. It exits with 1 if the checker finds a violation."""

import argparse
import contextlib
import pickle
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

# As pytest.ini and conftest.py do for the other suites.
sys.path.insert(0, str(Path(__file__).parents[1]))
from harness.environment import isolate

isolate()

from harness.postgres import Postgres  # noqa: E402
from harness.rig import Rig  # noqa: E402
from harness.stores import PostgresStore, SqliteStore  # noqa: E402

from tests.chaos import report  # noqa: E402
from tests.chaos.checker import check  # noqa: E402
from tests.chaos.run import run  # noqa: E402

STORES = ["sqlite", "postgres"]
SHOWN_PER_RULE = 5


def holds_on(kind, faults, seed):
    directory = Path(tempfile.mkdtemp(prefix=f"ripieno-chaos-{kind}-"))
    print(f"{kind}: {faults} faults, seed {seed}, in {directory}", flush=True)
    start = time.monotonic()
    with contextlib.ExitStack() as stack:
        if kind == "sqlite":
            store = SqliteStore(directory / "ripieno.db")
        else:
            store = PostgresStore(stack.enter_context(Postgres()))
        rig = stack.enter_context(Rig(directory, store))
        evidence = run(rig, faults, seed, lambda line: print(time.strftime("%T"), line, file=sys.stderr))

    violations = check(evidence)
    print(*report.lines(evidence), sep="\n")
    for rule, count in Counter(violation.rule for violation in violations).items():
        details = [violation.detail for violation in violations if violation.rule == rule]
        print(f"  VIOLATION, {rule}: {count}", *details[:SHOWN_PER_RULE], sep="\n    ")
    print(f"{kind}: {len(violations)} violations, in {time.monotonic() - start:.0f} s", flush=True)
    if violations:
        (directory / "evidence.pickle").write_bytes(pickle.dumps(evidence))
        print(f"The evidence and the processes' logs are in {directory}")
    else:
        shutil.rmtree(directory)
    return not violations


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Runs ripieno under faults.")
    parser.add_argument("--faults", type=int, default=200, help="on each store (default: 200)")
    parser.add_argument("--store", choices=STORES, action="append", help="default: both")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: random")
    arguments = parser.parse_args()
    if arguments.faults < 1:
        parser.error("--faults must be at least 1")
    # So that the processes of the run, frozen ones too, end with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    verdicts = [holds_on(kind, arguments.faults, arguments.seed) for kind in arguments.store or STORES]
    return 0 if all(verdicts) else 1


sys.exit(main())
