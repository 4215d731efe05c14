"""Progress bars for long work. They go to stderr, and only if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from outlast.runtime.service import Progress


@contextmanager
def progress_bar() -> Iterator["Progress | None"]:
    """A bar for the phases of maintenance, or None without a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress as Bars

    with Bars(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:

        def show(phase: str, done: int, total: int | None) -> None:
            if not bars.tasks or bars.tasks[0].description != phase:
                for task in bars.task_ids:
                    bars.remove_task(task)
                bars.add_task(phase, total=total)
            bars.update(bars.task_ids[0], completed=done)

        yield show


@contextmanager
def trials_bar() -> Iterator[Callable[[int, int], None] | None]:
    """A bar for a drill's trials. A drill forks, so it uses no thread and redirects no stream."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn
    from rich.progress import Progress as Bars

    with Bars(
        *Bars.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bars:
        bar = bars.add_task("Clean runs", total=None)
        yield lambda done, total: bars.update(
            bar, description="Trials", completed=done, total=total, refresh=True
        )
