"""The tasks of `benchmarks.snapshots`."""

import os
import random
import signal
import time
from pathlib import Path

import outlast
from benchmarks.trees import edit_three

LOADED_AT = time.time()


@outlast.step(workspace=True)
def edit(files: int, round: int) -> None:
    edit_three(outlast.workspace(), files, round)


@outlast.task
def edits(files: int, rounds: int) -> list[float]:
    """The seconds that each call takes, with its edits and both its commits."""
    seconds = []
    for round in range(rounds):
        began = time.perf_counter()
        edit(files, round)
        seconds.append(time.perf_counter() - began)
    return seconds


@outlast.step(workspace=True)
def edit_and_die_once(files: int, round: int) -> None:
    began = time.time()
    edit_three(outlast.workspace(), files, round)
    if (mark := Path(f"{round}.died")).exists():
        Path("began").write_text(f"{LOADED_AT} {began}")
    else:
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)


@outlast.task
def crashes(files: int) -> None:
    """Each worker redoes the call that the last one died in, and dies in the next."""
    for round in range(1000):
        edit_and_die_once(files, round)


@outlast.step(workspace=True)
def overwrite(offset: int) -> None:
    with open(outlast.workspace() / "large", "r+b") as file:
        file.seek(offset)
        file.write(random.Random(offset).randbytes(4096))


@outlast.step(workspace=True)
def make_working_copy() -> None:
    """Any workspace call does."""


@outlast.task
def small_change(offset: int) -> tuple[float, int]:
    """The call's seconds, and the most memory that this worker has held."""
    make_working_copy()
    began = time.perf_counter()
    overwrite(offset)
    seconds = time.perf_counter() - began
    return seconds, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
