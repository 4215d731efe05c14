"""The public handle, through which a program reads and controls one run."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast

from outlast.runtime.client.steering import Steering
from outlast.runtime.client.view import RunView
from outlast.runtime.concurrency.outages import read_once_store_is_up
from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.declaring.task import Task, defined_tasks
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.requests import controls
from outlast.runtime.requests.controls import Deadline, Verdict
from outlast.runtime.requests.creation import checked_id
from outlast.runtime.requests.diff import Diff, compare
from outlast.runtime.requests.rewinding import Rewind, fork, preview, rewind_request
from outlast.runtime.settings import Place
from outlast.runtime.upkeep.archive import Archived
from outlast.runtime.upkeep.export import export
from outlast.runtime.upkeep.progress import Progress, run_with_progress
from outlast.runtime.upkeep.rm import remove
from outlast.runtime.worker.worker import Worker
from outlast.state import failure, values
from outlast.state.codec import ANYTHING
from outlast.state.conversation import Message
from outlast.state.data import thaw
from outlast.state.entries import Done, Entry, Rewound, Status
from outlast.state.errors import BadValue, RunCancelled, RunParked, UsageError
from outlast.state.log_lines import log_line
from outlast.state.request import Request
from outlast.state.task_state import LogLine, TaskState
from outlast.state.tool_results import conversation_in
from outlast.state.values import Encoded, Subject
from outlast.store.rows import RunRow

R = TypeVar("R")

LOG_PAGE = 1000
LONGEST_COMMENT = 10_000
AT_REST: tuple[Status, ...] = ("done", "failed", "cancelled", "parked", "paused")
"""No worker will pick up a run with one of these statuses."""

_NOT_GIVEN: Any = object()


class Handle(Generic[R]):
    """One run in a store. `Client.start` and `Client.get` return these."""

    def __init__(self, worker: Worker, id: str, task: Task[..., R] | None = None) -> None:
        self.id = id
        self._worker, self._store, self._task = worker, worker.store, task
        self._view, self._steering = RunView(worker.store, worker.settings, id), Steering(worker)
        self._precondition: dict[str, str] = {}
        """Request arguments that have a decision refused if it has become stale."""

    def __repr__(self) -> str:
        return f"<run {self.id!r}>"

    async def result(self) -> R:
        """Waits for the run to end. Raises its failure, or `RunParked` if it needs a person."""
        while True:
            run = await read_once_store_is_up(self._view.row_now)
            if run.status in AT_REST:
                return await self._outcome(run)
            await self._view.wait_for_status(run)

    async def state(self, at: int | None = None, *, generation: int | None = None) -> TaskState:
        """The task state now, or as it was at a checkpoint or at the end of a generation."""
        return await self._view.state(await self._view.checkpoint(at, generation))

    async def conversation(
        self, at: int | None = None, *, generation: int | None = None
    ) -> list[Message]:
        """The messages to and from the run's models, at the same points as `state`."""
        at = await self._view.checkpoint(at, generation)
        return await to_thread(conversation_in, await self._view.history(at))

    async def log(self, after: int = 0, follow: bool = False) -> AsyncIterator[LogLine]:
        """Yields the lines whose `seq` is past `after`. `follow` goes on until the run rests."""

        def page() -> tuple[RunRow, list[Entry]]:
            run = self._view.row_now()
            return run, self._store.entries(run, after, LOG_PAGE)

        while True:
            run, entries = await (read_once_store_is_up(page) if follow else to_thread(page))
            for entry in entries:
                after = entry.seq
                yield log_line(entry)
            if len(entries) < LOG_PAGE:
                if not follow or run.status in AT_REST:
                    return
                await self._view.wait_for_entries(run)

    async def diff(self, a: int = 0, b: int | None = None) -> Diff:
        """What changed in state and files between two checkpoints: by default, first and last."""
        run = await self._view.row()
        old, new = [await to_thread(self._view.report, run, at) for at in (a, b)]
        read = partial(compare, self._store.blobs, old, new)
        return await self._view.read_files(read, old.history.snapshot, new.history.snapshot)

    async def patch(self, a: int = 0, b: int | None = None) -> bytes:
        """The change in files between two checkpoints, for `git apply`."""
        return await self._view.patch(a, b)

    async def files(self, directory: Place, at: int | None = None, half_done: bool = False) -> None:
        """Writes the workspace into a new or empty directory.

        With `half_done`, writes the files as the latest rolled-back call had left them.
        """
        if half_done:
            await self._view.write_half_done(directory, at)
        else:
            await self._view.write_files(directory, (await self._view.history(at)).snapshot)

    async def export(self, file: Place, *, progress: Progress | None = None) -> Archived:
        """Writes the run and its descendants to an archive, for `Client.import_`."""
        work = partial(export, self._store, self._worker.settings, self.id, Path(file))
        return await run_with_progress(work, progress)

    async def rm(self, *, progress: Progress | None = None) -> list[str]:
        """Deletes the run and its descendants, and gives their IDs. `Client.gc` frees the space."""
        return await run_with_progress(
            partial(remove, self._store, self._worker.settings, self.id), progress
        )

    async def resume(
        self,
        accept: bool = False,
        budget: Mapping[str, float] | None = None,
        deadline: Deadline | None = None,
    ) -> None:
        """Queues a paused, failed or parked run. `accept` accepts a divergence."""
        limits = controls.limits(budget, deadline, self._store.now())
        await self._steering.resume(self.id, {"accept": accept, **self._precondition}, limits)

    async def pause(self) -> None:
        """Stops the run at its next call boundary, until it is resumed."""
        await self._steering.pause(self.id)

    async def cancel(self) -> None:
        """Cancels the run and its descendants. With no worker up, no `finally` block runs."""
        await self._steering.cancel(self.id)

    async def signal(self, name: str, value: Any = None, key: str | None = None) -> int:
        """Sends a value to the run's `receive(name)`. A repeated `key` is dropped.

        Returns a position for `log(after=…)`: the signal, and all that it causes, come after it.
        """
        key = None if key is None else checked_name("A signal's key", key)
        arguments = {"name": checked_name("A signal's name", name), "key": key}
        frozen = _encode_value(value, f"Unless `receive` is given its type, the signal {name!r}")
        request = self._with_precondition(Request("signal", arguments, frozen))
        return await self._steering.signal(self.id, request, key)

    async def approve(
        self, call: str, deny: bool = False, *, by: str | None = None, comment: str | None = None
    ) -> None:
        """Grants or denies the approval that this pending call waits for."""
        arguments = {"call": call, "granted": not deny, **_attribution(by, comment)}
        await self._ask(Request("approve", arguments))

    async def rewind(
        self, checkpoint: int, note: str | None = None, undo: bool = False, dry_run: bool = False
    ) -> Rewind:
        """Takes calls and files back to a checkpoint, and queues the run."""
        run, store = await self._view.row(), self._store
        request = await to_thread(rewind_request, store, run, checkpoint, note, undo)
        if not dry_run:
            # A live run may do more before it stops, so the answer comes from just before then.
            answer = await self._steering.ask(self.id, self._with_precondition(request))
            seq = next(entry.seq for entry in answer if isinstance(entry, Rewound))
            run = run._replace(seq=seq - 1)
        return await to_thread(lambda: preview(store, run, self._view.report(run), request))

    async def fork(self, checkpoint: int, id: str) -> Self:
        """Queues an independent run that goes on from a checkpoint, with the whole ledger."""
        run, store, id = await self._view.row(), self._store, checked_id(id)
        request = await to_thread(rewind_request, store, run, checkpoint, None, False)
        await to_thread(lambda: fork(store, run, self._view.report(run), request, id))
        return type(self)(self._worker, id, self._task)

    async def resolve(
        self,
        call: str,
        *,
        done: Any = _NOT_GIVEN,
        retry: bool = False,
        fail: bool = False,
        by: str | None = None,
        comment: str | None = None,
    ) -> None:
        """Settles a pending call: it is `done` with this result, is to `retry`, or is to `fail`."""
        given: dict[Verdict, bool] = {"done": done is not _NOT_GIVEN, "retry": retry, "fail": fail}
        verdicts = [verdict for verdict, chosen in given.items() if chosen]
        if len(verdicts) != 1:
            raise UsageError(
                "Give exactly one of --done JSON, --retry and --fail. For an effect in doubt, "
                "first find out whether it happened: if it did, --retry would do it twice."
            )
        value = _encode_value(done, "The result given to `resolve`") if given["done"] else None
        arguments = {"call": call, "verdict": verdicts[0], **_attribution(by, comment)}
        await self._ask(Request("resolve", arguments, value))

    def _with_precondition(self, request: Request) -> Request:
        return request._replace(arguments={**request.arguments, **self._precondition})

    async def _ask(self, request: Request) -> None:
        """Sends a request and waits for its answer. A bad one is refused before it is stored."""
        request = self._with_precondition(request)
        await self._steering.check(await self._view.row(), request)
        await self._steering.ask(self.id, request)

    async def _outcome(self, run: RunRow) -> R:
        """Returns the result of a run that is at rest, or raises what stopped it."""
        report = await read_once_store_is_up(partial(self._view.report, run))
        last = report.history.status_entry
        if isinstance(last, Done):
            return cast(R, self._result_in(last, run))
        if run.status == "failed":
            raise failure.rebuild(thaw(last.value))
        raise (RunCancelled if run.status == "cancelled" else RunParked)(report.explanation())

    def _result_in(self, done: Done, run: RunRow) -> Any:
        tasks = [self._task] if self._task else []
        if self._task and self._task.name != run.task:  # It continued with another task.
            tasks = [task for task in defined_tasks() if task.name == run.task]
        if len(tasks) == 1:
            return codecs_of(tasks[0]._function).load_result(done, strict=False)
        stored = Encoded.thawed(done.value)
        if done.type:  # Only the task's annotation can bring those classes back.
            return stored.data
        return values.decode(stored, ANYTHING, Subject(f"The result of {run.task}"))


def _attribution(by: str | None, comment: str | None) -> dict[str, str]:
    """Who decided and why, as arguments of a request."""
    given = {} if by is None else {"by": checked_name("The name of who decided", by)}
    if comment is not None and not (isinstance(comment, str) and len(comment) <= LONGEST_COMMENT):
        raise UsageError(f"A comment must be text of up to {LONGEST_COMMENT:,} characters.")
    return given | ({"comment": comment} if comment else {})


def _encode_value(value: Any, subject: str) -> bytes:
    try:
        return values.encode_for_any_reader(value, subject).frozen()
    except BadValue as error:
        raise UsageError(f"That value cannot be sent: {error}.") from None
