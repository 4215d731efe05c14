"""The CPU that a new process takes to import outlast and declare a task, a step and an effect."""

import os
import statistics
import subprocess
import sys
from collections.abc import Mapping
from functools import partial

from benchmarks import baseline
from benchmarks.measure import report, sample

ROUNDS = 15

PROGRAM = """
import time

began = time.process_time()
import outlast

@outlast.step
async def draft(topic: str) -> str: ...

@outlast.effect
async def send(text: str) -> None: ...

@outlast.task
async def newsletter(topic: str) -> None: ...

{more}
print(time.process_time() - began)
"""


def cpu_seconds(variables: Mapping[str, str], more: str = "") -> float:
    command = [sys.executable, "-c", PROGRAM.format(more=more)]
    return float(subprocess.check_output(command, env={**os.environ, **variables}))


def main() -> None:
    first = baseline.environment()
    trials = {
        "Declaring": partial(cpu_seconds, {}),
        f"Declaring, in {baseline.COMMIT}": partial(cpu_seconds, first),
        "With `outlast.run` loaded too": partial(cpu_seconds, {}, "outlast.run"),
    }
    sample(trials, 1)  # So that no trial compiles what it imports.
    seconds = sample(trials, ROUNDS)
    report("CPU to import outlast and declare a task, a step and an effect.", seconds)
    now, before, _ = map(statistics.median, seconds.values())
    print(f"Declaring takes {now / before:.2f} of the time that it takes in {baseline.COMMIT}.")


if __name__ == "__main__":
    main()
