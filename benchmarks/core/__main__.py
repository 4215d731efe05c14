"""Measures the core beside the first release and the peers, and checks its speed targets."""

import argparse
import signal
import sys
import time

from benchmarks import baseline
from benchmarks.core.rows import GROUPS, QUICK, Row, Sizes
from benchmarks.peers.lab import TrialFailed, machine

HEADING = ["", "Measured", "Target", "", "outlast", baseline.COMMIT]


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def cells(row: Row) -> list[str]:
    target = f"{'at most' if row.sign == '<=' else 'at least'} {row.target:.2g}"
    verdict = "met" if row.is_met else "**missed**"
    return [row.what, f"{row.figure:.2f}", target, verdict, row.ours, row.baseline]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.core", description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(GROUPS), choices=GROUPS)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it all runs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.

    sizes, failed = QUICK if options.quick else Sizes(), False
    table = [machine(), "", line(HEADING), "|---" * len(HEADING) + "|"]
    try:
        for name in options.only:
            began = time.monotonic()
            try:
                lines = [line(cells(row)) for row in GROUPS[name](sizes)]
            except TrialFailed as failure:
                lines, failed = [f"FAILED: {name}: {failure}"], True
            table += lines
            print(
                f"{name} took {time.monotonic() - began:.0f} s", *lines, sep="\n", file=sys.stderr
            )
    finally:  # So that an interruption loses only the group under way.
        print("", *table, sep="\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
