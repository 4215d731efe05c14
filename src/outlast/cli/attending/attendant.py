"""Starts or resumes a run, and stays with it until it comes to rest."""

import asyncio
import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from outlast.cli.attending.progress import showing_progress
from outlast.cli.connection import with_client
from outlast.cli.output import tell
from outlast.cli.tracebacks import describe
from outlast.runtime.client.client import Client
from outlast.runtime.client.handle import Handle
from outlast.runtime.declaring.task import Job, Task
from outlast.runtime.requests.controls import Deadline
from outlast.runtime.requests.creation import Options
from outlast.runtime.settings import Settings
from outlast.state.data import as_json
from outlast.state.errors import OutlastError, RunNotFound, RunParked, StoreError
from outlast.state.history import History
from outlast.state.request import Request
from outlast.state.task_state import TaskState
from outlast.store.rows import RunRow


@dataclass
class Attendant:
    """One run, as a command asks for it."""

    settings: Settings
    id: str
    task: Task[..., Any]
    input: dict[str, Any] | None
    """None stands for the input that the run already has, or else for no arguments."""
    options: Options

    def attend(self) -> Any:
        """The run's result, in its JSON form."""
        return with_client(self.settings, self._attend)

    def queue(self) -> TaskState:
        return with_client(self.settings, self._queue)

    async def _queue(self, client: Client) -> TaskState:
        handle = await self._start(client)
        run = await handle._view.row()
        if run.reason == "crash_loop":  # A script that repeats this must not keep killing workers.
            tell(handle._view.report(run).explanation())
        elif run.status in ("failed", "parked"):
            await handle.resume()
        return await handle.state()

    async def _start(self, client: Client) -> Handle[Any]:
        try:
            handle = await client.get(self.id)
        except RunNotFound:
            return await client.start(Job(self.task, self.input or {}), self.id, **self.options)
        if self.input is None:
            await client._check_same(handle, self.task, None)
        else:
            handle = await client.start(Job(self.task, self.input), self.id)
        await self._tell_of_ignored_limits(handle)
        await self._store_settings(handle)
        return handle

    async def _store_settings(self, handle: Handle[Any]) -> None:
        """Whichever worker takes the run next makes its task from these."""
        run, settings = await handle._view.row(), self.task._settings
        if not settings or run.status in ("done", "cancelled"):
            return
        if settings != handle._view.report(run).history.settings:
            await handle._ask(
                Request("limits", {"settings": settings, "command": self.task._command})
            )
            if not handle._store.is_free(await handle._view.row()):
                tell(f"Run {self.id!r} is on a worker. The new settings apply once it resumes.")

    async def _tell_of_ignored_limits(self, handle: Handle[Any]) -> None:
        budget, deadline = self.options.get("budget"), self.options.get("deadline")
        run = await handle._view.row()
        if run.status == "done" or (not budget and deadline is None):
            return
        report = handle._view.report(run)
        if flags := _other_budget(report.history, budget) + _other_deadline(
            report.history, deadline
        ):
            tell(
                f"--budget and --deadline apply only when a run is created, so {self.id!r} keeps "
                f"its own. To change them: {report.command('resume', *flags)}"
            )

    async def _attend(self, client: Client) -> Any:
        handle = await self._start(client)
        run = await handle._view.row()
        if run.status == "done":
            tell(f"Run {self.id!r} was already done. This is its stored result.")
        else:
            if not client._store.is_free(run):
                tell(f"Another worker holds run {self.id!r}. Following, to take over if it dies.")
            await self._execute(client, handle, run)
        # A handle that knows no task gives the stored data, the same that `show` prints.
        return as_json(await (await client.get(self.id)).result())

    async def _execute(self, client: Client, handle: Handle[Any], run: RunRow) -> None:
        try:
            with showing_progress(handle, run):
                await client._rerun(self.id, self.task)
        except asyncio.CancelledError:
            command = f"{self.task._command} --id {shlex.quote(self.id)}{self.settings.flags}"
            tell(f"Stopped. Next: {command}")
            raise
        except StoreError:
            raise
        except (Exception, SystemExit) as error:
            raise await self._explained(handle, error) from None

    async def _explained(self, handle: Handle[Any], error: BaseException) -> OutlastError:
        """The run's status decides the exit code, since a task may raise any class at all."""
        run = await handle._view.row()
        if isinstance(error, RunParked) and run.status != "failed":
            return error
        if run.status == "cancelled":
            return OutlastError(handle._view.report(run).explanation())
        ending = "failed" if run.status == "failed" else "stopped"
        # The worker that seems to serve it may be this one, whose withdrawal is still on its way.
        command = replace(handle._view.report(run), served=False).next_command()
        return OutlastError(
            f"{describe(error)}\nRun {self.id!r} {ending} at checkpoint {run.checkpoint}."
            + (f" Put the cause right, then: {command}" if command else "")
        )


def _other_budget(history: History, budget: Mapping[str, float] | None) -> list[str]:
    """As flags. The first command may be typed again, even after `resume` has raised a limit."""
    first = history.created.budget or {}
    return [
        word
        for unit, amount in (budget or {}).items()
        if amount not in (first.get(unit), history.budget.get(unit))
        for word in ("--budget", f"{unit}={amount}")
    ]


def _other_deadline(history: History, deadline: Deadline | None) -> list[str]:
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
