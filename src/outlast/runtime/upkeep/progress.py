"""Runs long maintenance off the event loop, says how far it is, and lets it be stopped."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from outlast.runtime.concurrency.waiting import off_loop
from outlast.store.store import Store
from outlast.store.upkeep import Upkeep, upkeep_of

T = TypeVar("T")

Progress = Callable[[str, int, int | None], None]
"""A callback that is given the phase, how much of it is done, and the total if that is known."""


class ProgressMeter:
    """Reports the progress of maintenance. After `stop`, the next report raises to end the work."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress
        self._phase, self._done = "", 0
        self._total: int | None = None
        self._stopped = False

    def begin(self, phase: str, total: int | None = None) -> None:
        self._phase, self._done, self._total = phase, 0, total
        self.advance(0)

    def advance(self, amount: int = 1) -> None:
        if self._stopped:
            raise asyncio.CancelledError
        self._done += amount
        if self._progress:
            self._progress(self._phase, self._done, self._total)

    def stop(self) -> None:
        self._stopped = True

    def upkeep(self, store: Store, *, drops: bool) -> AbstractContextManager[Upkeep]:
        """Takes the store's maintenance lock, and reports any wait for it."""
        return upkeep_of(
            store, drops=drops, waiting=lambda: self.begin("Waiting for other maintenance")
        )


async def run_with_progress(work: Callable[[ProgressMeter], T], progress: Progress | None) -> T:
    """Runs `work` on a thread, and stops it if the caller is cancelled."""
    meter = ProgressMeter(progress)
    return await off_loop(lambda: work(meter), meter.stop)
