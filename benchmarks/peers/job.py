"""What a measured process is asked to do, and the bodies of its steps.

Its imports count towards every system's start, so they are few.
"""

import bisect
import itertools
import marshal
import mmap
import os
import time
from typing import NamedTuple

CAPACITY, MOST_RUNS = 1 << 20, 1 << 12
UNDER_WAY = 2  # A run that has come to this step has committed a whole turn.


class Job(NamedTuple):
    system: str
    database: str
    style: str = ""
    runs: int = 1
    first_run: int = 0
    hold_at: int = -1  # The body of this step never returns, so that a kill lands inside it.
    mode: str = "loop"  # or "pay"; outlast also has "budget", "paced" and "agent"
    hasty: bool = False  # Leases and timeouts at their shortest, for the quickest restart.
    address: str = ""
    directory: str = ""

    @property
    def ids(self) -> list[str]:
        return [f"run-{self.first_run + number}" for number in range(self.runs)]


class Tape:
    """Times in memory that two processes share, so reading them disturbs nothing."""

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, 8 * (MOST_RUNS + CAPACITY))
        slots = memoryview(mmap.mmap(descriptor, 0)).cast("d")
        self.runs, self.steps = slots[:MOST_RUNS], slots[MOST_RUNS:]

    def count(self) -> int:
        return bisect.bisect_left(self.steps, True, key=lambda began: not began)

    def times(self) -> list[float]:
        return self.steps[: self.count()].tolist()


class Work:
    """Every system calls `step` from its own steps. Runs never end: the process is killed."""

    def __init__(self, job: Job, tape: Tape, texts: str) -> None:
        self.job, self._tape = job, tape
        self._steps, self._runs = itertools.count(), itertools.count()
        with open(texts, "rb") as file:
            self._texts = marshal.loads(file.read())

    def step(self, step: int, message: str) -> str:
        if self.job.mode == "pay" and step < 2:
            self.append(os.path.join(self.job.directory, ("edits", "payments")[step]))
        order = next(self._steps)
        self._tape.steps[order] = time.monotonic()
        if step == UNDER_WAY:
            self._tape.runs[next(self._runs)] = 1
        if step == self.job.hold_at:
            time.sleep(3600)
        # Runs that move together get different texts, or a batch would compress unduly well.
        index = step if self.job.runs == 1 else 2 * order + step % 2
        return self._texts[index % len(self._texts)]

    @staticmethod
    def append(path: str | os.PathLike[str]) -> None:
        with open(path, "a") as file:
            file.write("once\n")
