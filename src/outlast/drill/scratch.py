"""Sets up one run of the task in a scratch store, with its own world and workers."""

import os
import shutil
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from outlast.drill.canned import CannedResults
from outlast.drill.disk import Disk
from outlast.drill.files import files_opened, places_named_in
from outlast.drill.outcome import Facts, Outcome, world_facts
from outlast.drill.plan import Plan
from outlast.drill.process import Orders, WorkerProcess
from outlast.drill.signals import deferred
from outlast.drill.trace import Mark, Trace
from outlast.state.errors import StoreError, UsageError
from outlast.store.store import Store


class ScratchRun(ExitStack):
    """The store, world and worker processes of one clean run or trial, as a context manager.

    Use this in a process of its own, since the world may change the environment.
    """

    def __init__(
        self, plan: Plan, canned: CannedResults, directory: Path, workers: int, power: bool = False
    ) -> None:
        super().__init__()
        self._plan, self._canned, self.directory = plan, canned, directory
        self._count, self._power = workers, power
        self.disk: Disk | None = None

    def __enter__(self) -> "ScratchRun":
        with ExitStack() as stack:
            self.directory.mkdir()
            self._began = time.monotonic()
            self.trace = Trace(self.directory / "trace")
            self.workers = []
            for number in range(1, self._count + 1):
                self.workers.append(WorkerProcess(self._plan, self._canned, self.directory, number))
                stack.callback(self.workers[-1].kill)
            if self._power:
                self.disk = stack.enter_context(closing(Disk(self.directory)))
            self._set_up(stack)
            for worker in self.workers:  # Again, so that none outlives its world or its disk.
                stack.callback(worker.kill)
            self.enter_context(stack.pop_all())
        return self

    def __exit__(self, *error: Any) -> Any:
        with deferred(signal.SIGTERM):
            return super().__exit__(*error)

    def _set_up(self, stack: ExitStack) -> None:
        top = self.disk.path if self.disk else self.directory
        self.store = shutil.copytree(self.directory.with_name("template"), top / "store")
        if self.disk:
            self.disk.sync()
        before = dict(os.environ)
        self._list_world: Callable[[], Iterable[Any]] = list
        if self._plan.world:
            self._list_world = stack.enter_context(self._plan.world())
        if not callable(self._list_world):
            raise UsageError("The world must yield a function that lists what happened outside.")
        changed = [value for name, value in os.environ.items() if before.get(name) != value]
        not_state = [f"{self.store}/", *(f"{top}/{machine}/work/" for machine in ("one", "two"))]
        self.orders = Orders(
            self.store, top / "one", dict(os.environ), not_state, places_named_in(changed)
        )

    def on_another_machine(self) -> Orders:
        """Return orders for a worker that lacks the files which committed steps wrote locally."""
        marks = self.trace.marks()
        kept = {mark.call for mark in marks if mark.kind == "kept"}
        lost = {mark.detail for mark in marks if mark.kind == "wrote" and mark.call in kept}
        return replace(self.orders, machine=self.orders.machine.with_name("two"), lost=lost)

    def world(self) -> list[Facts]:
        return world_facts(self._list_world())

    def outcome(self, worker_problem: str | None) -> Outcome:
        """Collect the run's outcome from its store, its trace and its world."""
        with files_opened() as listed:
            outcome = Outcome(world=self.world(), worker_problem=worker_problem)
        outcome.marks = [m for m in self.trace.marks() if not _reads_the_world(m, listed)]
        outcome.seconds = time.monotonic() - self._began
        refusals = [mark.detail for mark in outcome.marks if mark.kind == "refused"]
        try:
            with closing(Store(self.store)) as store:
                outcome.read(store)
        except StoreError as error:
            outcome.status, outcome.why = "lost", str(error)
        if refusals:
            outcome.why = refusals[0]
        elif outcome.status in ("queued", "running", "waiting") and self.workers[-1].error:
            outcome.worker_problem = (
                worker_problem or f"Its worker gave up. {self.workers[-1].error}"
            )
        return outcome


def _reads_the_world(mark: Mark, listed: set[str]) -> bool:
    """Whether the file that was read is one that the world lists.

    Such a file stands in for a service, which every machine can reach.
    """
    return mark.kind == "read lost" and bool({mark.detail, os.path.dirname(mark.detail)} & listed)


def wait_for_finish(worker: WorkerProcess, timeout: float | None) -> str | None:
    """Wait for a worker to finish the run. Return what went wrong with it, if anything did."""
    kind, detail = worker.listen(timeout)
    if kind == "hung":
        worker.kill()
        return f"The run hung: its worker had not finished after {timeout:.0f} s."
    if kind == "stuck":
        return f"The run hung. {detail}"
    if worker.exit_code:
        return f"Its worker died with exit code {worker.exit_code}."
    return None
