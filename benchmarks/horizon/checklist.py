"""Scores a task's files and effects, and makes sure that the score means something."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.horizon.machine import Machine
from benchmarks.horizon.task import Received, Task, install, make_environment

_TIMEOUT_S = 120

Effect = tuple[str, str]
"""A tool's name, and the comment's text or the file's name."""


def checks_passed(task: Task, disk: Path, effects: Iterable[Effect]) -> int:
    """How many checks pass in a row, from the first."""
    with closing(Machine(disk)) as machine:
        results = enumerate(_results(task, machine, [*effects]))
        return next((count for count, passes in results if not passes), len(task.checklist))


def passing_untouched(task: Task, source: Path) -> list[str]:
    """The checks that pass with no work done. Installing every wheel may pass the first alone."""
    with tempfile.TemporaryDirectory() as disk, closing(Machine(Path(disk))) as machine:
        shutil.copytree(source, machine.path, symlinks=True)
        machine.commands.run(make_environment().arguments["command"])
        first_passes = next(_results(task, machine, []))
        machine.commands.run(install("wheels/*.whl").arguments["command"])
        results = [first_passes, *[*_results(task, machine, [])][1:]]
    return [check.title for check, passes in zip(task.checklist, results, strict=True) if passes]


def _results(task: Task, machine: Machine, effects: list[Effect]) -> Iterator[bool]:
    for check in task.checklist:
        if isinstance(check, Received):
            yield any(tool == check.tool and check.text in text for tool, text in effects)
        else:
            yield machine.commands.run(check.command, timeout=_TIMEOUT_S).exit_code == 0
