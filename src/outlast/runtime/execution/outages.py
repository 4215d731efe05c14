"""Waits for a store that is away. Its absence is never a call's failure, or a run's."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.concurrency.waiting import Unwind, blocking, off_loop, ready
from outlast.state.errors import StoreAway, StoreError, is_transient

if TYPE_CHECKING:
    from outlast.runtime.execution.execution import Execution
    from outlast.store.store import Store

T = TypeVar("T")

RETRY_S = 0.5

log = logging.getLogger("outlast")


async def in_order(store: Store, read: Callable[[], T]) -> T:
    """A frozen database must not stop the loop, or the timeouts of other calls would fire."""
    if blocking.get():
        return read()
    # Unlike `ready`, this yields even if the read is done, so that no call overtakes another.
    return await asyncio.wrap_future(store.reader.submit(read))


async def patiently(execution: Execution, work: Callable[[], T], *, slow: bool = False) -> T:
    """For what a run needs. Only work that is not `slow` keeps its order."""
    warned = False
    while True:
        try:
            return await (off_loop(work) if slow else in_order(execution.store, work))
        except StoreError as error:
            if not is_transient(error):
                raise
            if execution.unwinding:
                raise Unwind from error
            if slow and not warned:
                log.warning("%s The run goes on once that is put right.", error)
            warned = True
        await ready(Future(), RETRY_S)


async def once_back(read: Callable[[], T]) -> T:
    """For a client that is waiting anyway."""
    while True:
        try:
            return await to_thread(read)
        except StoreAway:
            await asyncio.sleep(RETRY_S)
