"""Runs scenarios until so many faults have been injected, or shows one scenario in full."""

import argparse
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from outlast.state.stored_entries import to_meta
from tests.simulation.programs import listing
from tests.simulation.simulation import Simulation, simulate

_UNSHOWN = [
    "arguments",
    "call",
    "carried",
    "command",
    "digest",
    "from",
    "recovery",
    "rule",
    "seen_at",
    "worker",
]


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--faults", type=int, default=10_000, help="how many to inject")
    parser.add_argument("--seed", type=int, default=0, help="chooses the scenarios")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument(
        "--show", type=int, metavar="SEED", help="repeat one scenario, and print it"
    )
    arguments = parser.parse_args()
    if arguments.show is None:
        soak(arguments.faults, arguments.seed, arguments.processes)
    else:
        show(arguments.show)


def soak(faults, seed, processes):
    began, share = time.monotonic(), -(-faults // processes)
    seeds = [range(seed * 10**9 + n, (seed + 1) * 10**9, processes) for n in range(processes)]
    with ProcessPoolExecutor(processes) as pool:
        totals = [*pool.map(simulate, [share] * processes, seeds)]
    counts = sum((total.faults for total in totals), Counter())
    for kind, count in counts.most_common():
        print(f"{count:>9,} {kind}")
    scenarios, seconds = sum(total.scenarios for total in totals), time.monotonic() - began
    print(f"{counts.total():>9,} faults in {scenarios:,} scenarios and {seconds:.0f} s. All held.")
    print(f"{sum(total.cut_short for total in totals):>9,} scenarios ended at the known limit.")


def show(seed):
    simulation = Simulation(seed)
    try:
        simulation.run()
    finally:
        for run in simulation.store.runs.values():
            print(f"\n{run.id}:", *listing(run.program), "", sep="\n")
            lines = [(time, f"*** {kind}") for time, kind, id in simulation.log if id == run.id]
            entries = simulation.store.history(run, base=1)
            lines += [(entry.time, _describe(entry)) for entry in entries]
            for at, line in sorted(lines, key=lambda line: line[0]):
                print(f"{at:10.4f} {line}")


def _describe(entry):
    details = {key: value for key, value in to_meta(entry).items() if key not in _UNSHOWN}
    call = f"c{entry.call}" if getattr(entry, "call", None) else ""
    checkpoint = "" if entry.checkpoint is None else f"[{entry.checkpoint}]"
    return f"{entry.seq:4} {checkpoint:5} {call:5} {entry.kind} {entry.name} {details or ''}"


if __name__ == "__main__":
    main()
