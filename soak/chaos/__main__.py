"""Takes runs on three workers through kills, freezes, partitions and crashes, and checks them."""

import argparse
import signal
import sys
import time
from pathlib import Path

from soak.chaos import isolation
from soak.figures import show


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m soak.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the faults and the runs")
    parser.add_argument("--seconds", type=float, default=600, help="of faults, at least")
    parser.add_argument("--runs", type=int, default=200, help="not counting their children")
    parser.add_argument("--keep", type=Path, help="a new directory for the logs and the evidence")
    options = parser.parse_args()
    if min(options.seconds, options.runs) < 1:
        parser.error("--seconds and --runs are 1 or more")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    return options


def inside(top: Path, options: argparse.Namespace) -> int:
    from soak.chaos import checker, fleet

    began = time.monotonic()
    print(f"Chaos for {options.seconds:g} s, {options.runs} runs, seed {options.seed}.", flush=True)
    evidence = fleet.go_through_chaos(top, options.seed, options.seconds, options.runs)
    evidence.save(top / "records/evidence.json")
    return show(checker.check(evidence), time.monotonic() - began)


def main() -> int:
    options = parse()
    if top := isolation.directory():
        return inside(top, options)
    if problem := isolation.problem():
        print(f"The chaos test cannot run here: {problem}.", file=sys.stderr)
        return 2
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that it cleans up.
    return isolation.run([sys.executable, "-m", "soak.chaos", *sys.argv[1:]], options.keep)


if __name__ == "__main__":
    sys.exit(main())
