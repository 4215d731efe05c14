"""Lets go of a run after the store has refused one of its commits with a lasting error.

What the store will still take is saved, and the run is parked with the error. If the store takes
no entry at all, the error goes into the run's row, where `show` finds it.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.concurrency.waiting import result_of
from outlast.runtime.scheduling import endings
from outlast.state.entries import Result
from outlast.state.errors import BlobsDropped, LeaseLost, StoreError
from outlast.state.history import History
from outlast.state.questions import needs_person
from outlast.state.run_events import EventFinder
from outlast.store.events import RaisedEvent
from outlast.store.receipt import Receipt
from outlast.store.rows import Commit, Lease, RunStatusRow
from outlast.store.store import Store

HOLD_S = 20.0
"""How long results are held for a store that takes nothing, as between a REVOKE and a GRANT."""
RETRY_S = 0.5

log = logging.getLogger("outlast")


async def save_and_park(
    store: Store,
    lease: Lease,
    unsaved: list[Commit],
    error: StoreError,
    gives_up: Callable[[], bool],
) -> None:
    """Tries again for `HOLD_S` if results are at stake. The caller then releases the lease."""
    has_results = any(isinstance(entry, Result) for part in unsaved for entry in part.entries)
    until, warned = time.monotonic() + (HOLD_S if has_results else 0), False
    while True:
        with suppress(StoreError):
            return await _attempt(store, lease, unsaved, error)
        if gives_up() or time.monotonic() > until:
            return None
        if not warned:
            text = "%s Run %r has stopped. Its results are saved if that is put right within %g s."
            log.error(text, error, lease.run.id, HOLD_S)
        warned = True
        await asyncio.sleep(RETRY_S)


async def _attempt(store: Store, lease: Lease, unsaved: list[Commit], error: StoreError) -> None:
    with suppress(StoreError, BlobsDropped, LeaseLost):  # Each part needs those before it.
        while unsaved:
            await _commit(store, unsaved[0])
            del unsaved[0]
    history = await to_thread(_stored_history, store, lease)
    if history is None or history.status not in ("queued", "running", "waiting"):
        return
    # The bodies that were cut off may have left threads behind, hence `may_act`.
    parked = replace(endings.after_store_error(error), may_act=True)
    previous = history.latest.seq
    finder = EventFinder(lease.run.id, history, needs_person(history))
    history.append(parked, store.now())
    row = RunStatusRow.of(history)
    events = [*map(RaisedEvent, finder.find([parked], row.needs_person))]
    with suppress(LeaseLost):
        await _commit(store, Commit(lease, previous, [parked], attached=events, status=row))


def _stored_history(store: Store, lease: Lease) -> History | None:
    run = store.run(lease.run.id)
    return History(store.history(run)) if run else None


async def _commit(store: Store, commit: Commit) -> None:
    receipt = Receipt[object]()
    store.commit(commit, receipt.settle)
    await result_of(receipt)
