"""Runs one agent loop on outlast, its peers and the bare database, and checks the targets."""

import argparse
import json
import signal
import sys
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers import measurements, systems
from benchmarks.peers.chart import chart
from benchmarks.peers.lab import Lab, machine
from benchmarks.peers.report import report
from benchmarks.peers.results import Results
from benchmarks.peers.servers import Temporal
from benchmarks.peers.trials import QUICK, Sizes


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    names = (*systems.NAMES, *measurements.NAMES)
    add = parser.add_argument
    add("--only", nargs="+", default=(), choices=names, metavar="NAME", help=", ".join(names))
    add("--quick", action="store_true", help="tiny sizes, to see that everything runs")
    add("--json", type=Path, metavar="FILE", help="save every trial's figures")
    add("--chart", type=Path, metavar="FILE", help="draw the main figures, as SVG")
    add("--load", type=Path, metavar="FILE", help="measure nothing: use what --json saved")
    return parser.parse_args()


def describe(name: str) -> str:
    system = systems.load(name)
    versions = [f"{package} {version(package)}" for package in system.PACKAGES]
    versions += [Temporal.version()] if name == "temporal" else []
    return f"{', '.join(versions)}. {system.SETTINGS}"


def measure(only: list[str], sizes: Sizes, saved: Path | None) -> Results:
    names = [name for name in systems.NAMES if name in only] or systems.NAMES
    results = Results(machine(), sizes._asdict(), {name: describe(name) for name in names})
    began = time.monotonic()
    with Lab() as lab:
        plan = measurements.Measurements(lab, sizes, names, results)
        for name in [name for name in measurements.NAMES if name in only] or measurements.NAMES:
            getattr(plan, name)()
            if saved:  # Each time, so that an interruption loses little.
                saved.write_text(json.dumps(asdict(results), indent=1) + "\n")
    print(f"Measured in {time.monotonic() - began:.0f} s.\n", file=sys.stderr)
    return results


def main() -> None:
    options = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    if options.load:
        results = Results(**json.loads(options.load.read_text()))
    else:
        results = measure(options.only, QUICK if options.quick else Sizes(), options.json)
    report(results)
    if options.chart:
        options.chart.write_text(chart(results))
    sys.exit(bool(results.failures))


if __name__ == "__main__":
    main()
