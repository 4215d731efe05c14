"""What the benchmarks share: waiting, and printing medians beside their floor."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")

PATIENCE_S = 60


def wait_for(condition: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting for {what}.")
        time.sleep(0.005)
    return found


def sample(trials: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """The trials take turns, so a change in the machine's load reaches all of them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            seconds[name].append(trial())
    return seconds


def report(title: str, seconds: Mapping[str, Sequence[float]]) -> None:
    width = max(map(len, seconds))
    print(title)
    print(
        f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    )
    print(f"\n{'':{width}}  {'median':>9}  {'fastest':>9}  {'slowest':>9}  trials")
    for name, times in seconds.items():
        figures = (statistics.median(times), min(times), max(times))
        columns = "  ".join(f"{figure * 1000:6.1f} ms" for figure in figures)
        print(f"{name:{width}}  {columns}  {len(times):6}")
    print()
