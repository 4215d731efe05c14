"""Runs outlast as a process's main work, with a clean stop on SIGTERM and Ctrl-C."""

import asyncio
import queue
import signal
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar, Unpack

from outlast.runtime.calls.context import in_run
from outlast.runtime.client import signal_handlers
from outlast.runtime.client.client import Client, open_worker
from outlast.runtime.concurrency.loops import leave_threads
from outlast.runtime.concurrency.waiting import Unwind, running_loop
from outlast.runtime.declaring.task import Job
from outlast.runtime.requests.creation import Options
from outlast.runtime.settings import Place, Settings
from outlast.runtime.worker.worker import Worker
from outlast.state.errors import UsageError

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
LEAVE_S = 4.0
"""How long past the grace period a process waits for a database that does not answer."""


def run(
    job: Job[T], id: str | None = None, store: Place | None = None, **options: Unpack[Options]
) -> T:
    """Like `asyncio.run`: runs the job here and returns its result. The same line resumes it."""
    return as_main(Settings.load(store), lambda worker: Client(worker).run(job, id, **options))


def as_main(
    settings: Settings, main: Callable[[Worker], Awaitable[T]], stopper: "Stopper | None" = None
) -> T:
    """After a clean stop, raises `KeyboardInterrupt`, or `SystemExit` with 128 + the signal."""
    if running_loop():
        raise UsageError(
            "outlast.run() cannot be called from a running event loop. "
            "Use `async with outlast.connect() as client: await client.run(...)`."
        )
    stopper = stopper or Stopper()

    async def connected() -> T:
        try:
            async with open_worker(settings) as worker:
                with stopper.listening(worker):
                    return await main(worker)
        finally:
            if stopper.last_resort:
                stopper.last_resort.cancel()
            leave_threads(asyncio.get_running_loop())

    stopper.note_application_handlers()
    try:
        return asyncio.run(connected())
    except asyncio.CancelledError:
        if stopper.signal is None:
            raise
    raise KeyboardInterrupt if stopper.signal == signal.SIGINT else SystemExit(128 + stopper.signal)


@contextmanager
def _woken_by_signals(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """The kernel may give a signal to any thread, and its handler waits for the main one to run."""
    heard, told = socket.socketpair()
    with heard, told:
        told.setblocking(False)
        loop.add_reader(heard, heard.recv, 4096)
        try:
            with signal_handlers.wakeup_fd(told.fileno()):
                yield
        finally:
            loop.remove_reader(heard)


class Stopper:
    """Drains on the first signal, and stops waiting on the second.

    A `def` step may be holding the main thread, and a handler may interrupt code that holds a
    lock. So the handler only passes the word to a thread.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self._words: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.last_resort: threading.Timer | None = None
        self._overdue = self._nudged = False
        self._cancel: Callable[[], None] = lambda: None
        self._application_handlers: dict[int, signal_handlers.Disposition] = {}

    def note_application_handlers(self) -> None:
        """Call this before `asyncio.run`, which puts a handler of its own on SIGINT."""
        for number in STOP_SIGNALS:
            self._application_handlers[number] = signal_handlers.application_handler(number)

    @property
    def is_handing_over(self) -> bool:
        return self.signal == signal.SIGHUP

    def hand_over(self) -> None:
        """Drains for a successor, from any thread. A signal meanwhile makes it a plain stop."""
        if self.signal is None:
            self._begin(signal.SIGHUP)

    def _begin(self, number: int) -> None:
        self.signal = number
        self._cancel()
        self._words.put(True)

    def _handle(self, number: int, _frame: object) -> None:
        if self._nudged:
            self._nudged = False
        elif self.signal is None:
            self._begin(number)
        elif self.is_handing_over:
            self.signal = number
        else:
            self._words.put(True)
        if self._overdue and in_run():
            raise Unwind

    @contextmanager
    def listening(self, worker: Worker) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task

        def cancel() -> None:
            # Thread-safe even on the loop's own thread, where a handler must wake it.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)

        self._cancel = cancel
        thread = threading.Thread(target=self._stop, args=(worker,), daemon=True)
        thread.start()
        with ExitStack() as stack:
            for number, handler in self._application_handlers.items():
                stack.enter_context(signal_handlers.installed(number, self._handle, handler))
            stack.callback(thread.join)
            stack.callback(self._words.put, False)
            with _woken_by_signals(loop):
                yield

    def _stop(self, worker: Worker) -> None:
        if not self._words.get():
            return
        # It outlives this thread, since closing the store can wait for the database too.
        patience = worker.settings.grace + LEAVE_S
        self.last_resort = threading.Timer(patience, worker.store.database.hang_up)
        self.last_resort.daemon = True
        self.last_resort.start()
        worker.draining = True
        for execution in list(worker.executions):
            execution.drain()
        with suppress(queue.Empty):
            if not self._words.get(timeout=worker.settings.grace):
                return
        self._overdue = True
        if executions := list(worker.executions):
            for execution in executions:
                execution.force()
            self._cancel()
            self._nudged = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
