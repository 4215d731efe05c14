"""Waits for a store that is down. Its absence is never a call's failure, or a run's."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.concurrency.waiting import Unwind, blocking, off_loop, ready
from outlast.state.errors import StoreAway, StoreError
from outlast.store.failures import Patience
from outlast.store.store import Store

T = TypeVar("T")

RETRY_S = 0.5

log = logging.getLogger("outlast")


async def read_in_order(store: Store, read: Callable[[], T]) -> T:
    """A frozen database must not stop the loop, or the timeouts of other calls would fire."""
    if blocking.get():
        return read()
    # Unlike `ready`, this yields even if the read is done, so that no call overtakes another.
    return await asyncio.wrap_future(store.reader.submit(read))


async def retry_while_store_is_down(
    store: Store, work: Callable[[], T], gives_up: Callable[[], bool], *, slow: bool = False
) -> T:
    """Runs work that a run needs off the event loop. Only work that is not `slow` keeps its order.

    Raises `Unwind` if the store is down and the run `gives_up`. A lasting error is raised.
    """
    warned, patience = False, Patience()
    while True:
        try:
            return await (off_loop(work) if slow else read_in_order(store, work))
        except StoreError as error:
            patience.raise_if_lasting(error)
            if gives_up():
                raise Unwind from error
            if slow and not warned:
                log.warning("%s The run goes on once that is put right.", error)
            warned = True
        await ready(Future(), RETRY_S)


async def read_once_store_is_up(read: Callable[[], T]) -> T:
    """Reads for a client that is waiting anyway, as soon as the store can be reached."""
    patience = Patience()
    while True:
        try:
            return await to_thread(read)
        except StoreAway as error:
            patience.raise_if_lasting(error)
            await asyncio.sleep(RETRY_S)
