"""Sums the trials up, as tables and as JSON."""

import json
import os
import platform
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from benchmarks.horizon.trial import Result
from benchmarks.horizon.ways import SLOW_PAUSE_S

TITLES = {
    "restart": "Start again",
    "transcript": "Keep the transcript",
    "pause": "Pause",
    "slow-pause": f"Pause, if it took {SLOW_PAUSE_S} s",
    "outlast": "Outlast",
}


@dataclass(frozen=True)
class Row:
    """The totals of all tasks, for one way at one rate of kills."""

    every: int | None
    way: str
    tasks: int
    finished: int
    progress: float
    """The mean share of a checklist that passes."""
    tokens: int
    turns_redone: int
    commands: int
    effects_repeated: int
    intervals: list[int]


@dataclass(frozen=True)
class Results:
    model: str | None
    seed: int
    rehearsals: list[Result]
    unkilled: list[Result]
    killed: list[Result]

    def rows(self) -> list[Row]:
        groups: dict[tuple[int | None, str], list[Result]] = {}
        for result in self.unkilled + self.killed:
            groups.setdefault((result.every, result.way), []).append(result)
        return [_row(every, way, group) for (every, way), group in groups.items()]

    def seconds_with_no_kill(self) -> dict[str, tuple[float, float]]:
        """By task: with no runtime, and under outlast. A real model has no such pair."""
        ours = {result.task: result.seconds for result in self.unkilled if result.way == "outlast"}
        plain = [result for result in self.unkilled if result.way == "restart"]
        return {result.task: (result.seconds, ours[result.task]) for result in plain}

    def as_json(self) -> str:
        machine = {"python": platform.python_version(), "cores": os.cpu_count()}
        rows = [asdict(row) for row in self.rows()]
        return json.dumps({"machine": machine, "rows": rows, **asdict(self)}, indent=1) + "\n"


def _row(every: int | None, way: str, group: list[Result]) -> Row:
    summed = "finished", "tokens", "turns_redone", "commands", "effects_repeated"
    return Row(
        every,
        way,
        tasks=len(group),
        progress=statistics.mean(result.passed / result.checks for result in group),
        intervals=sorted({result.interval for result in group if result.interval}),
        **{name: sum(getattr(result, name) for result in group) for name in summed},
    )


def line(result: Result) -> str:
    kills = f"every {result.every}" if result.every else "no kill"
    return (
        f"{result.task:22} {result.way:10} {kills:9} {result.passed}/{result.checks} checks "
        f"{result.attempts:3} attempts {result.turns:4} turns {result.seconds:6.1f} s"
    ) + (f"  {result.error.splitlines()[0]!r}" if result.error else "")


def tables(results: Results) -> str:
    """In Markdown, which reads well in a terminal too."""
    head = "A kill every", "Way", "Finished", "Checklist", "Tokens paid", "Turns redone"
    text = _table([*head, "Commands run", "Effects repeated"], [*map(_cells, results.rows())])
    if seconds := results.seconds_with_no_kill():
        seconds["all"] = tuple(map(sum, zip(*seconds.values(), strict=True)))
        cells = [
            [task, f"{plain:.1f} s", f"{ours:.1f} s", f"{ours / plain - 1:.1%}"]
            for task, (plain, ours) in seconds.items()
        ]
        text += "\n" + _table(["With no kill", "No runtime", "Outlast", "Overhead"], cells)
        pause_s = statistics.mean(s for result in results.rehearsals for s in result.pauses_s)
        text += f"\nA pause takes {pause_s:.2f} s.\n"
    return text


def _cells(row: Row) -> list[str]:
    intervals = " to ".join(map(str, sorted({*row.intervals[:1], *row.intervals[-1:]})))
    return [
        f"{row.every} turns" if row.every else "never",
        TITLES[row.way] + (f", every {intervals}" if intervals else ""),
        f"{row.finished} of {row.tasks}",
        f"{row.progress:.0%}",
        f"{row.tokens / 1e6:.2f} M" + (", unfinished" if row.finished < row.tasks else ""),
        *map(str, (row.turns_redone, row.commands, row.effects_repeated)),
    ]


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = [head, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, cells, widths))} |\n" for cells in lines)
