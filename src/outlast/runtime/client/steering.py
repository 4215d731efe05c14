"""Sends a request to a run, and sees it answered."""

import asyncio
from contextlib import suppress
from typing import Any

from outlast.runtime.client.view import RunView
from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.concurrency.waiting import result_of
from outlast.runtime.requests import controls
from outlast.runtime.requests.reports import report_on
from outlast.runtime.worker.worker import Worker
from outlast.state.entries import Entry, Refused
from outlast.state.errors import RunNotFound, StoreAway, UsageError
from outlast.state.request import Request
from outlast.store.rows import RunRow

POLL_S, MAX_POLL_S = 0.001, 0.1
"""A request is looked for often at first, since most are answered at once."""
AT_ONCE = 16


class Steering:
    """Sends requests to runs, and passes pauses, cancels and resumes on to their descendants."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._store = worker, worker.store

    async def row(self, id: str) -> RunRow:
        return await RunView(self._store, self._worker.settings, id).row()

    async def check(self, run: RunRow, request: Request) -> None:
        """Raises what the lease's holder would, while the store is still untouched."""
        flags = self._worker.settings.flags
        controls.answer(await to_thread(report_on, self._store, run, flags), request)

    async def ask(self, id: str, request: Request, signal_key: str | None = None) -> list[Entry]:
        """Sends a request and waits for its answer. Returns the entries added meanwhile."""
        store, before = self._store, await self.row(id)
        arguments = {**request.arguments, "flags": self._worker.settings.flags}
        key = await result_of(
            store.inbox.post(before, request._replace(arguments=arguments), signal_key)
        )
        await self._until_answered(id, key)
        entries = await to_thread(store.entries, await self.row(id), before.seq)
        for entry in entries:
            if isinstance(entry, Refused) and entry.request == key:
                raise UsageError(entry.message)
        return entries

    async def signal(self, id: str, request: Request, key: str | None) -> int:
        """Sends a signal, and gives a position in the log that comes before its line.

        Once stored it cannot be lost, so a running run is not waited for.
        """
        store, run = self._store, await self.row(id)
        ended = run.status in ("done", "cancelled")
        if ended and not await to_thread(store.inbox.has_signal, run, key):
            await self.check(run, request._replace(verb="may_signal"))
        # A sender that tries again must not miss what its first try has caused.
        first = await to_thread(store.inbox.signal_seq, run, key) if key else None
        if "seen" in request.arguments:  # Only the lease's holder can tell whether it is stale.
            await self.ask(id, request, key)
        elif posted := await result_of(store.inbox.post_signal(run, request, store.now())):
            # The signal is stored, and a sender that tried again would double it.
            with suppress(StoreAway):
                await self._until_signal_is_logged(id, posted)
        return min(run.seq, first - 1) if first else run.seq

    async def _until_answered(self, id: str, key: int) -> None:
        inbox, pause = self._store.inbox, POLL_S
        while await to_thread(inbox.is_posted, key):
            if key in inbox.deferred() or not await self._answer_if_free(await self.row(id)):
                pause = await self._back_off(pause)

    async def _until_signal_is_logged(self, id: str, key: int) -> None:
        """Waits for a worker only if it holds the run while that is `waiting`.

        A caller that goes on to look at a waiting run then finds it woken, held or not.
        """
        pause = POLL_S
        while True:
            run = await self.row(id)
            if await self._answer_if_free(run) or run.status != "waiting":
                return
            pause = await self._back_off(pause)
            if not await to_thread(self._store.inbox.is_posted, key):
                return

    async def _answer_if_free(self, run: RunRow) -> bool:
        """Takes the run's lease and answers its requests, unless a live worker holds it."""
        if run.worker == self._worker.id:
            self._worker.check_requests()
        if not self._store.is_claimable(run):
            return False
        async with self._worker.holding(run.id) as journal:
            return journal is not None

    async def _back_off(self, pause: float) -> float:
        """Sleeps, and gives the next pause."""
        await asyncio.sleep(pause)
        if pause == MAX_POLL_S:  # The run's worker may have gone silent.
            await result_of(self._store.check_workers())
        return min(pause * 1.5, MAX_POLL_S)

    async def pause(self, id: str) -> None:
        # Parents first, so that no child is spawned behind the walk.
        await self.ask(id, Request("pause", {}))
        await self._to_children(id, "pause")

    async def cancel(self, id: str) -> None:
        run = await self.row(id)
        served = await to_thread(self._store.queue.is_served, run)
        held = bool(await to_thread(self._store.places.holding_back, run))
        try:
            await self.ask(id, Request("cancel", {"served": served, "held": held}))
        finally:
            await self._to_children(id, "cancel")

    async def resume(self, id: str, arguments: dict[str, Any], limits: dict[str, Any]) -> None:
        """Sets limits, then resumes the children, and then the run.

        In that order none wakes to another's old state. A finished run takes new limits for the
        sake of the descendants that its old ones have parked.
        """
        run, request = await self.row(id), Request("resume", arguments)
        await self._refuse_if_spent(run, limits.get("budget", {}))
        if limits and run.status in ("done", "cancelled") and await self._has_parked_descendant(id):
            await self.ask(id, Request("limits", limits))
            await self._to_children(id, "resume")
            return
        await self.check(run, request)
        if limits:
            await self.ask(id, Request("limits", limits))
        if children := await to_thread(self._store.families.children, id):
            report = await to_thread(report_on, self._store, run)
            await self._each(children, "resume", report.failed_children())
        try:
            await self.ask(id, request)
        except UsageError:
            if not (children and (await self.row(id)).status == "done"):  # They were quick.
                raise

    async def _refuse_if_spent(self, run: RunRow, budget: dict[str, float]) -> None:
        """Refuses a total that the run and its descendants have already gone past."""
        spent = await to_thread(self._store.families.spent, run.key) if budget else {}
        for unit, total in budget.items():
            if total < round(spent.get(unit, 0), 9):
                raise UsageError(
                    f"Run {run.id!r} has spent {spent[unit]:.10g} {unit} already, which is more "
                    f"than {total:.10g}. A budget is a total, so give a higher one. To stop the "
                    "run, pause it."
                )

    async def _has_parked_descendant(self, id: str) -> bool:
        for child in await to_thread(self._store.runs, parent=id):
            if child.status == "parked" or await self._has_parked_descendant(child.id):
                return True
        return False

    async def _to_children(self, id: str, verb: str) -> None:
        await self._each(await to_thread(self._store.families.children, id), verb, set())

    async def _each(self, children: list[str], verb: str, failed: set[str]) -> None:
        remaining = iter(children)

        async def work() -> None:
            for child in remaining:
                try:
                    await self._to_child(await self.row(child), verb, child in failed)
                except RunNotFound:
                    continue
                except UsageError:  # It has ended meanwhile, but its own children may not have.
                    await self._to_children(child, verb)

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))

    async def _to_child(self, child: RunRow, verb: str, ended_its_parent: bool) -> None:
        # A child whose failure its parent has handled stays failed.
        if verb == "resume" and (child.status in ("paused", "parked") or ended_its_parent):
            await self.resume(child.id, {}, {})
        elif verb == "resume" or child.status in ("done", "cancelled", "failed"):
            await self._to_children(child.id, verb)
        else:
            await (self.pause if verb == "pause" else self.cancel)(child.id)
