"""Keeps a worker's declarations registered in the store while it takes runs."""

import logging
import math
import time
from typing import Self

from outlast.runtime.concurrency.waiting import result_of
from outlast.runtime.worker.worker import Worker
from outlast.store.changes import ChangePoller
from outlast.store.declarations import DeclaredSet

CHECK_S = 1.0
"""The least time between two looks at which sets govern."""

log = logging.getLogger("outlast")


class Registration:
    """Registers on entry and withdraws on exit. In between, takes over from a set that has died."""

    def __init__(self, worker: Worker, declared: DeclaredSet) -> None:
        self._worker, self._declared, self._digest = worker, declared, declared.digest
        self._declarations = worker.store.declarations
        self._changes = ChangePoller(worker.store.database)
        self._checked_at = math.inf
        self._is_registered = False
        self._governs = True

    async def __aenter__(self) -> Self:
        if self._declared.tasks:
            worker, self._is_registered = self._worker, True
            worker.watch(self._poll)
            try:
                lease = worker.settings.lease
                await result_of(self._declarations.register(worker.id, lease, self._declared))
            except BaseException:
                self.withdraw()
                raise
            self._checked_at = -math.inf
        return self

    async def __aexit__(self, *_: object) -> None:
        self.withdraw()

    def withdraw(self) -> None:
        """Does not wait for the store: if this is lost, the worker's end has the same result."""
        if self._is_registered:
            self._is_registered = False
            self._worker.unwatch(self._poll)
            self._declarations.withdraw(self._worker.id, self._declared)

    def _poll(self) -> None:
        if time.monotonic() - self._checked_at < CHECK_S:
            return
        # Nothing announces the death of the workers whose set governs in place of this one.
        if self._changes.changed() or not self._governs:
            self._checked_at = time.monotonic()
            governed = self._governs
            self._governs = self._digest in self._declarations.governing(self._worker.id)
            if governed and not self._governs and self._declared.declarations:
                log.warning(
                    "A newer version of this app has a worker, so its limits, schedules and "
                    "handlers are in force, and this worker's are not."
                )
