"""A run, seen and steered from outside."""

from __future__ import annotations

import asyncio
import shlex
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, cast, get_args

from outlast.runtime import controls
from outlast.runtime.controls import Deadline, Verdict
from outlast.runtime.diff import Diff, compare
from outlast.runtime.settings import Place
from outlast.runtime.task import Task
from outlast.runtime.waiting import result_of
from outlast.runtime.worker import Worker
from outlast.state import failure
from outlast.state.conversation import Message, ModelTurn, conversation
from outlast.state.data import by_inference, freeze, plain, thaw
from outlast.state.entry import Entry, Status
from outlast.state.errors import RunNotFound, RunParked, UsageError
from outlast.state.history import History
from outlast.state.report import Report, log_line
from outlast.state.task_state import LogLine, TaskState
from outlast.store.rows import RunRow
from outlast.workspace import patch, write_files

R = TypeVar("R")

POLL_S = 0.03
LOG_PAGE = 1000
AT_REST: tuple[Status, ...] = ("done", "failed", "cancelled", "parked", "paused")
"""No worker will pick up a run with one of these statuses."""

_NOT_GIVEN: Any = object()


class Handle(Generic[R]):
    def __init__(self, worker: Worker, id: str, task: Task[..., R] | None = None) -> None:
        self.id = id
        self._worker, self._store, self._task = worker, worker.store, task

    def __repr__(self) -> str:
        return f"<run {self.id!r}>"

    async def result(self) -> R:
        """Waits for the run to end. Raises its failure, or `RunParked` if it needs a person."""
        while True:
            run = await self._row()
            if run.status in AT_REST:
                return await asyncio.to_thread(self._conclusion, run)
            await asyncio.sleep(POLL_S)

    async def state(self, at: int | None = None) -> TaskState:
        """The task state now, or as it was at a checkpoint."""
        run = await self._row()
        return await asyncio.to_thread(lambda: self._report(run, at).task_state())

    async def conversation(self, at: int | None = None) -> list[Message]:
        calls = (await self._history(at)).calls.values()
        records = sorted(
            (call.result for call in calls if call.result), key=lambda entry: entry.seq
        )
        turns = (thaw(entry.value) for entry in records if entry.meta.get("type") == "ModelTurn")
        return conversation(ModelTurn.model_validate(turn) for turn in turns)

    async def log(self, after: int = 0, follow: bool = False) -> AsyncIterator[LogLine]:
        """The lines after `seq`. With `follow`, also those to come, until the run comes to rest."""
        while True:
            run = await self._row()
            entries = await asyncio.to_thread(self._store.entries, run, after, LOG_PAGE)
            for entry in entries:
                after = entry.seq
                yield log_line(entry)
            if len(entries) < LOG_PAGE:
                if not follow or run.status in AT_REST:
                    return
                await asyncio.sleep(POLL_S)

    async def diff(self, a: int = 0, b: int | None = None) -> Diff:
        """What changed in state and files between two checkpoints: by default, first and last."""
        run = await self._row()
        return await asyncio.to_thread(
            lambda: compare(self._store.blobs, self._report(run, a), self._report(run, b))
        )

    async def patch(self, a: int = 0, b: int | None = None) -> bytes:
        """The change in files, for `git apply`."""
        before, after = (await self._history(a)).snapshot, (await self._history(b)).snapshot
        return await asyncio.to_thread(lambda: b"".join(patch(self._store.blobs, before, after)))

    async def files(self, directory: Place, at: int | None = None) -> None:
        """Writes the workspace into a new or empty directory."""
        snapshot = (await self._history(at)).snapshot
        await asyncio.to_thread(write_files, self._store.blobs, snapshot, Path(directory))

    async def resume(
        self,
        accept: bool = False,
        budget: Mapping[str, float] | None = None,
        deadline: Deadline | None = None,
    ) -> None:
        """Queues a paused, failed or parked run. `accept` accepts a divergence."""
        meta = controls.limits(budget, deadline, self._store.now())
        await self._control(lambda history: controls.resume(self.id, history, accept, **meta))

    async def resolve(
        self, call: str, *, done: Any = _NOT_GIVEN, retry: bool = False, fail: bool = False
    ) -> None:
        """Settles a pending call: it is `done` with this result, is to `retry`, or is to `fail`."""
        given: dict[Verdict, bool] = {"done": done is not _NOT_GIVEN, "retry": retry, "fail": fail}
        verdicts = [verdict for verdict, chosen in given.items() if chosen]
        if len(verdicts) != 1:
            raise UsageError("Give exactly one of --done JSON, --retry and --fail.")
        value = freeze(plain(done, by_inference)) if given["done"] else None
        await self._control(
            lambda history: controls.resolve(self.id, history, call, verdicts[0], value)
        )

    async def _control(self, change: Callable[[History], list[Entry]]) -> None:
        await self._row()
        async with self._worker.holding(self.id, get_args(Status)) as journal:
            if journal is None:
                raise UsageError(
                    f"A worker is running {self.id!r}. Repeat the command once it has stopped: "
                    f"outlast log {shlex.quote(self.id)} --follow"
                )
            await result_of(journal.append(*change(journal.history), release=True))

    async def _row(self) -> RunRow:
        if run := await asyncio.to_thread(self._store.run, self.id):
            return run
        raise RunNotFound(
            f"There is no run {self.id!r} in the store at {self._worker.settings.store}. "
            f"See what there is: outlast ls{self._worker.settings.flags}"
        )

    async def _history(self, at: int | None) -> History:
        return (await asyncio.to_thread(self._report, await self._row(), at)).history

    def _report(self, run: RunRow, at: int | None = None) -> Report:
        until = None
        if at is not None and (
            not 0 <= at <= run.checkpoint or not (until := self._store.checkpoint_seq(run, at))
        ):
            raise UsageError(f"Run {self.id!r} has checkpoints 0 to {run.checkpoint}, not {at}.")
        abandoned = at is None and self._store.is_free(run)
        history = History(self._store.history(run, until))
        return Report(self.id, history, abandoned, self._worker.settings.flags)

    def _conclusion(self, run: RunRow) -> R:
        report = self._report(run)
        last = report.history.status_entry
        if run.status == "done":
            return cast(
                R, self._task.function.load_result(last) if self._task else thaw(last.value)
            )
        if run.status == "failed":
            raise failure.rebuild(thaw(last.value))
        raise RunParked(report.explanation())
