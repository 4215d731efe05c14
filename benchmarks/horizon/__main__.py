"""Runs the benchmark, prints its tables, and writes results.json and chart.svg.

docs/explanation/horizon.md has the method.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.horizon import report, tasks
from benchmarks.horizon.chart import chart
from benchmarks.horizon.checklist import passing_untouched
from benchmarks.horizon.kills import best_interval
from benchmarks.horizon.packages import untouched_workspace
from benchmarks.horizon.trial import Result, Trial, run_trial
from benchmarks.horizon.ways import SLOW_PAUSE_S, WAYS

EVERY = [80, 40, 20, 10, 5, 2]
QUICK_EVERY = [40, 10, 2]
SECONDS_A_TURN = 1
SIDE_BY_SIDE = 2
PACKAGES = Path(".horizon/packages")


def main() -> None:
    options, began = _parse(), time.monotonic()
    multiprocessing.set_forkserver_preload(["benchmarks.horizon.preload"])
    trials = [
        Trial(task, untouched_workspace(task, PACKAGES.resolve()), "outlast", seed=options.seed)
        for task in map(tasks.load, options.tasks)
    ]
    rehearsals = _verify(trials)
    if options.verify:
        _stop_at_faults(_run(trials))
        return
    capped = [replace(trial, model=options.model, max_turns=options.max_turns) for trial in trials]
    unkilled = _run(capped) if options.model else _time_with_no_kill(trials)
    killed = _sweep(capped, rehearsals, options.ways, options.every)
    results = report.Results(options.model, options.seed, rehearsals, unkilled, killed)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.json").write_text(results.as_json())
    (options.out / "chart.svg").write_text(chart(results))
    print(f"\n{report.tables(results)}")
    print(f"That took {(time.monotonic() - began) / 60:.1f} minutes. The rest is in {options.out}")
    if not options.model:
        _stop_at_faults(killed)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.horizon", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="one task, and three rates of kills")
    add("--verify", action="store_true", help="only test the checklists and reference solutions")
    add("--model", help="a real model. By default only outlast is then run, at one rate of kills")
    add("--tasks", nargs="+", choices=tasks.NAMES)
    add("--ways", nargs="+", choices=WAYS)
    add("--every", nargs="+", type=_positive, metavar="TURNS", help="mean turns between kills")
    add("--max-turns", type=_positive, help="for a trial; by default 3 times its solution's")
    add("--seed", type=int, default=0)
    add("--out", type=Path, default=Path(".horizon"))
    options = parser.parse_args()
    usual_rates = [20] if options.model else QUICK_EVERY if options.quick else EVERY
    options.every = sorted(set(options.every or usual_rates), reverse=True)
    options.tasks = options.tasks or tasks.NAMES[: 1 if options.quick else None]
    options.ways = options.ways or (["outlast"] if options.model else [*WAYS])
    return options


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"give a whole number from 1 up, not {text!r}")
    return int(text)


def _verify(trials: list[Trial]) -> list[Result]:
    """Stops unless each checklist fails untouched and passes solved. That also times a pause."""
    for trial in trials:
        if titles := passing_untouched(trial.task, trial.source):
            sys.exit(f"{trial.task.name}: these checks pass with no work done: {titles}")
    return _stop_at_faults(_run(replace(trial, way="pause", interval=5) for trial in trials))


def _time_with_no_kill(trials: list[Trial]) -> list[Result]:
    """Each task runs with no runtime and under outlast at once, so both meet the same load."""
    results = []
    for trial in trials:
        slow = replace(trial, seconds_a_turn=SECONDS_A_TURN)
        results += _run([replace(slow, way="restart"), slow])
    return _stop_at_faults(results)


def _interval(way: str, every: int, rehearsal: Result) -> int | None:
    pause_s = {"pause": statistics.mean(rehearsal.pauses_s), "slow-pause": SLOW_PAUSE_S}.get(way)
    turn_s = SECONDS_A_TURN + (rehearsal.seconds - sum(rehearsal.pauses_s)) / rehearsal.turns
    return pause_s and best_interval(every, pause_s, turn_s)


def _run(trials: Iterable[Trial]) -> list[Result]:
    results = []
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        for result in pool.map(run_trial, trials):
            print(report.line(result), flush=True)
            results.append(result)
    return results


def _sweep(
    trials: list[Trial], rehearsals: list[Result], ways: list[str], rates: list[int]
) -> list[Result]:
    """A way that has finished no task at one rate is not tried at the higher ones."""
    results = []
    for every in rates:
        latest = _run(
            replace(trial, way=way, every=every, interval=_interval(way, every, rehearsal))
            for trial, rehearsal in zip(trials, rehearsals, strict=True)
            for way in ways
        )
        ways = [way for way in ways if any(each.finished for each in latest if each.way == way)]
        results += latest
    return results


def _stop_at_faults(results: list[Result]) -> list[Result]:
    if faults := [f"{report.line(each)}\n{each.fault()}" for each in results if each.fault()]:
        sys.exit("\nThe reference solution failed:\n\n" + "\n\n".join(faults))
    return results


if __name__ == "__main__":
    main()
