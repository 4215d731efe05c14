"""Hands records to a task one at a time, in commit order, on the first execution as on replay."""

import asyncio
import heapq
import time
from collections.abc import Iterable
from typing import Protocol

from outlast.runtime.concurrency.settling import is_settled, settler_of, when_settled
from outlast.runtime.concurrency.waiting import Monitor

PATIENCE_S = 1.5
"""How long replay stands still before it stops waiting for records that are not asked for."""


class Recipient(Protocol):
    @property
    def loop(self) -> asyncio.AbstractEventLoop: ...

    def cancellation_due_in(self) -> float | None:
        """For a cancelled call that has yet to be cancelled again, how long that may take."""

    def deliver(self) -> None: ...

    def release(self) -> None: ...


class Delivery:
    """A queue of checkpoints. Each method is called with the monitor's lock held."""

    def __init__(self, monitor: Monitor, recorded: Iterable[int]) -> None:
        self._monitor, self._settler = monitor, settler_of(asyncio.get_running_loop())
        self._queue = sorted(recorded)
        self._unasked = set(self._queue)
        self._committing: set[int] = set()
        self._last_recorded = max(self._queue, default=0)
        self._timer: asyncio.TimerHandle | None = None
        self.recipients: dict[int, Recipient] = {}
        self.position = 0
        """The latest checkpoint that the task has been given."""
        self.moved_at = time.monotonic()
        """When replay last made progress. Live calls are none: they could hide a divergence."""
        self.quiet = True
        """In replay: the task has settled, so what it does now comes from a timer or outside."""
        self.stopped = False

    @property
    def replaying(self) -> bool:
        return self.position < self._last_recorded

    def still_since(self) -> float:
        """When replay began to stand still. Waiting for a timer to fire again is not that."""
        head = self.recipients.get(self._head() or 0)
        return self.moved_at + ((head and head.cancellation_due_in()) or 0)

    def reserve(self, checkpoint: int) -> None:
        """Keeps a place for a record that is on its way to the store."""
        self._committing.add(checkpoint)
        heapq.heappush(self._queue, checkpoint)

    def offer(self, checkpoint: int, recipient: Recipient) -> None:
        if checkpoint not in self._unasked and checkpoint not in self._committing:
            heapq.heappush(self._queue, checkpoint)
        self._forget(checkpoint)
        self.recipients[checkpoint] = recipient
        if checkpoint <= self._last_recorded:
            self.quiet = False
        self.look(recipient.loop)

    def take_at_once(self, checkpoint: int, loop: asyncio.AbstractEventLoop) -> bool:
        """Spares replay the turns of the loop, where they are certain to change nothing."""
        if self.recipients or self.stopped or self._head() != checkpoint or not is_settled(loop):
            return False
        self._forget(checkpoint)
        self.position = max(self.position, checkpoint)
        if self.quiet:
            self.quiet = False
            self.look(loop)
        return True

    def land(self, checkpoint: int, recipient: Recipient) -> None:
        """As `offer`, on the execution's own loop, for a record that has a place reserved."""
        self._committing.discard(checkpoint)
        self.recipients[checkpoint] = recipient
        if len(self.recipients) == 1:
            self._settler.add(recipient.loop, self._step)
        else:
            self.look(recipient.loop)

    def withdraw(self, checkpoint: int) -> None:
        self._forget(checkpoint)
        self.recipients.pop(checkpoint, None)
        self.look()

    def bypass(self, checkpoint: int) -> None:
        """A thread takes its record at once, in no promised order."""
        self.position = max(self.position, checkpoint)
        self.withdraw(checkpoint)

    def look(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Takes the next step once the task has settled."""
        if self.recipients:
            anyone = next(iter(self.recipients.values()))
            loop = self.recipients.get(self._head() or 0, anyone).loop
        if loop:
            when_settled(loop, self._step)

    def _forget(self, checkpoint: int) -> None:
        self._unasked.discard(checkpoint)
        self._committing.discard(checkpoint)
        if checkpoint <= self._last_recorded:
            self.moved_at = time.monotonic()

    def _head(self) -> int | None:
        while self._queue:
            head = self._queue[0]
            if head in self.recipients or head in self._unasked or head in self._committing:
                return head
            heapq.heappop(self._queue)
        return None

    def _step(self) -> None:
        with self._monitor.lock:
            if self._timer:
                self._timer.cancel()
                self._timer = None
            self.quiet = True
            head = self._head()
            if head is None or head in self._committing or not self.recipients or self.stopped:
                return
            recipient = self.recipients.get(head)
            if recipient and recipient.cancellation_due_in() is None:
                self._deliver(head, recipient)
            else:
                self._wait_for(head, recipient)

    def _wait_for(self, head: int, recipient: Recipient | None) -> None:
        loop = asyncio.get_running_loop()
        left = self.still_since() + PATIENCE_S - time.monotonic()
        if left > 0:
            self._timer = loop.call_later(left, when_settled, loop, self._step)
        elif recipient:
            self._deliver(head, recipient)
        else:
            self._unasked.clear()
            self.look()

    def _deliver(self, head: int, recipient: Recipient) -> None:
        del self.recipients[head]
        heapq.heappop(self._queue)
        if head > self.position:
            self.position = head
        self.quiet = False
        recipient.deliver()
        if head <= self._last_recorded:
            self.moved_at = time.monotonic()
            self.look(recipient.loop)
        elif self.recipients:
            self.look()
        self._monitor.notify()
