"""Starts or resumes the run that a command describes, and executes or queues it."""

import asyncio
import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from outlast.cli.connection import with_service
from outlast.cli.foreground.progress import showing_progress
from outlast.cli.output import tell
from outlast.cli.tracebacks import describe
from outlast.runtime.service import Deadline, Options, RunRow, RunService, Service, Task, command_of
from outlast.runtime.settings import Settings
from outlast.state.data import as_json
from outlast.state.errors import OutlastError, RunNotFound, RunParked, StoreError
from outlast.state.history import History
from outlast.state.task_state import TaskState


@dataclass
class ForegroundRun:
    """The run that `outlast run` or `outlast agent` describes."""

    settings: Settings
    id: str
    task: Task[..., Any]
    input: dict[str, Any] | None
    """None stands for the input that the run already has, or else for no arguments."""
    options: Options

    def execute(self) -> Any:
        """Executes the run until it is at rest, and returns its result in JSON form."""
        return with_service(self.settings, self._execute)

    def queue(self) -> TaskState:
        """Queues the run for a worker, and returns its state."""
        return with_service(self.settings, self._queue)

    async def _queue(self, service: Service) -> TaskState:
        run = await self._start(service)
        row = await run.row()
        if row.reason == "crash_loop":  # A script that repeats this must not keep killing workers.
            tell((await run.report(row)).explanation())
        elif row.status in ("failed", "parked"):
            await run.resume()
        return await run.state()

    async def _start(self, service: Service) -> RunService:
        """Creates the run, or checks that the existing one is what the command describes."""
        try:
            run = await service.get(self.id)
        except RunNotFound:
            return await service.start_task(self.task, self.input or {}, self.id, **self.options)
        if self.input is None:
            await service.check_task(self.id, self.task)
        else:
            await service.start_task(self.task, self.input, self.id)
        await self._warn_of_ignored_limits(run)
        await self._warn_of_ignored_sandbox(run)
        if await run.update_task_settings(self.task) and await run.is_held():
            tell(f"Run {self.id!r} is on a worker. The new settings apply once it resumes.")
        return run

    async def _warn_of_ignored_limits(self, run: RunService) -> None:
        budget, deadline = self.options.get("budget"), self.options.get("deadline")
        row = await run.row()
        if row.status == "done" or (not budget and deadline is None):
            return
        report = await run.report(row)
        history = report.history
        flags = _changed_budget_flags(history, budget) + _changed_deadline_flags(history, deadline)
        if flags:
            tell(
                f"--budget and --deadline apply only when a run is created, so {self.id!r} keeps "
                f"its own. To change them: {report.command('resume', *flags)}"
            )

    async def _warn_of_ignored_sandbox(self, run: RunService) -> None:
        image, ram = self.options.get("image"), self.options.get("ram")
        if image is None and ram is None:
            return
        own = (await run.report(await run.row())).history.created.sandbox
        if image not in (None, own.image) or ram not in (None, own.ram):
            tell(
                f"--image and --ram apply only when a run is created, so {self.id!r} keeps its "
                "own. To use them, give a new --id."
            )

    async def _execute(self, service: Service) -> Any:
        run = await self._start(service)
        row = await run.row()
        if row.status == "done":
            tell(f"Run {self.id!r} was already done. This is its stored result.")
        else:
            if await run.is_held():
                tell(f"Another worker holds run {self.id!r}. Following, to take over if it dies.")
            await self._execute_with_progress(service, run, row)
        return as_json(await run.result())  # The stored data, which `show` prints too.

    async def _execute_with_progress(self, service: Service, run: RunService, row: RunRow) -> None:
        try:
            with showing_progress(service, run, row):
                await service.run_existing(self.id, self.task)
        except asyncio.CancelledError:
            command = f"{command_of(self.task)} --id {shlex.quote(self.id)}{self.settings.flags}"
            tell(f"Stopped. Next: {command}")
            raise
        except StoreError:
            raise
        except (Exception, SystemExit) as error:
            raise await self._exit_error(run, error) from None

    async def _exit_error(self, run: RunService, error: BaseException) -> OutlastError:
        """The error to exit with. The run's status decides, since a task may raise any class."""
        row = await run.row()
        if isinstance(error, RunParked) and row.status != "failed":
            return error
        report = await run.report(row)
        if row.status == "cancelled":
            return OutlastError(report.explanation())
        ending = "failed" if row.status == "failed" else "stopped"
        # The store may still list this process as a worker for the task, though it is leaving.
        command = replace(report, served=False).next_command()
        return OutlastError(
            f"{describe(error)}\nRun {self.id!r} {ending} at checkpoint {row.checkpoint}."
            + (f" Put the cause right, then: {command}" if command else "")
        )


def _changed_budget_flags(history: History, budget: Mapping[str, float] | None) -> list[str]:
    """The flags for amounts that are neither the run's first nor its current ones.

    The first command may be typed again, even after `resume` has raised a limit.
    """
    first = history.created.budget or {}
    return [
        word
        for unit, amount in (budget or {}).items()
        if amount not in (first.get(unit), history.budget.get(unit))
        for word in ("--budget", f"{unit}={amount}")
    ]


def _changed_deadline_flags(history: History, deadline: Deadline | None) -> list[str]:
    """The flag for a deadline that differs from the run's own."""
    first = history.created.deadline
    if isinstance(deadline, datetime):
        same = deadline.timestamp() in (first, history.deadline)
        return [] if same else ["--deadline", deadline.isoformat()]
    if not isinstance(deadline, int | float):
        return []
    # Only the moment is stored, and it was worked out before the source was copied.
    duration = math.inf if first is None else first - history.created.time
    same = math.isclose(duration, deadline, rel_tol=0.05, abs_tol=2)
    return [] if same else ["--deadline", f"{deadline:.0f}s"]
