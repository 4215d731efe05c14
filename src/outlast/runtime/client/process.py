"""Runs outlast as a process's main work, with a clean stop on SIGTERM and Ctrl-C."""

import asyncio
import queue
import signal
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar, Unpack

from outlast.runtime.calls.current import in_run
from outlast.runtime.client import signal_handlers
from outlast.runtime.client.client import Client, open_worker
from outlast.runtime.concurrency.event_loop import leave_threads
from outlast.runtime.concurrency.waiting import Unwind, running_loop
from outlast.runtime.declaring.task import Job
from outlast.runtime.requests.creation import Options
from outlast.runtime.settings import Place, Settings
from outlast.runtime.worker.worker import Worker
from outlast.state.errors import UsageError

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
DATABASE_WAIT_S = 4.0
"""How long past the grace period a process waits for a database that does not answer."""


def run(
    job: Job[T], id: str | None = None, store: Place | None = None, **options: Unpack[Options]
) -> T:
    """Run the job in this process and return its result, like `asyncio.run`.

    Calling this again with the same `id` resumes the run.
    """
    return as_main(Settings.load(store), lambda worker: Client(worker).run(job, id, **options))


def as_main(
    settings: Settings, main: Callable[[Worker], Awaitable[T]], stopper: "Stopper | None" = None
) -> T:
    """Run `main` with a worker in a new event loop, and drain the worker on SIGTERM or Ctrl-C.

    After a drain this raises `KeyboardInterrupt`, or `SystemExit` with 128 + the signal's number.
    """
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
            if stopper.disconnect_timer:
                stopper.disconnect_timer.cancel()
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
    """Wake the loop on each signal, whichever thread the kernel gave it to.

    Python runs a handler only when the main thread next executes.
    """
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        # Handlers run only between bytecodes, and uvloop would call `recv` without executing any.
        loop.add_reader(reader, lambda: reader.recv(4096))
        try:
            with signal_handlers.wakeup_fd(writer.fileno()):
                yield
        finally:
            loop.remove_reader(reader)


class Stopper:
    """Drains a worker on the first signal, and ends the grace period on the second.

    A `def` step may be holding the main thread, and a handler may interrupt code that holds a lock.
    So the handler only queues a request, and a thread does the work.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        """True for each request to stop, and False once the worker has finished."""
        self.disconnect_timer: threading.Timer | None = None
        """Closes the database's connections if a drain lasts well beyond the grace period."""
        self._grace_is_over = self._signalled_self = False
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
        """Drain for a reload, from any thread. A signal meanwhile turns that into a plain stop."""
        if self.signal is None:
            self._begin_stop(signal.SIGHUP)

    def _begin_stop(self, number: int) -> None:
        self.signal = number
        self._cancel()
        self._requests.put(True)

    def _handle(self, number: int, _frame: object) -> None:
        if self._signalled_self:
            self._signalled_self = False
        elif self.signal is None:
            self._begin_stop(number)
        elif self.is_handing_over:
            self.signal = number
        else:
            self._requests.put(True)
        if self._grace_is_over and in_run() and _is_in_a_task():
            raise Unwind

    @contextmanager
    def listening(self, worker: Worker) -> Iterator[None]:
        """Handle the stop signals for the length of the block, if this is the main thread."""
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
        thread = threading.Thread(target=self._drain, args=(worker,), daemon=True)
        thread.start()
        with ExitStack() as stack:
            for number, handler in self._application_handlers.items():
                stack.enter_context(signal_handlers.installed(number, self._handle, handler))
            stack.callback(thread.join)
            stack.callback(self._requests.put, False)
            with _woken_by_signals(loop):
                yield

    def _drain(self, worker: Worker) -> None:
        """Wait for a request to stop, then drain the worker. This runs on its own thread."""
        if not self._requests.get():
            return
        # The timer outlives this thread, since closing the store can wait for the database too.
        delay = worker.settings.grace + DATABASE_WAIT_S
        self.disconnect_timer = threading.Timer(delay, worker.store.database.hang_up)
        self.disconnect_timer.daemon = True
        self.disconnect_timer.start()
        worker.draining = True
        for execution in list(worker.executions):
            execution.drain()
        with suppress(queue.Empty):
            if not self._requests.get(timeout=worker.settings.grace):
                return
        self._grace_is_over = True
        if executions := list(worker.executions):
            for execution in executions:
                execution.force()
            self._cancel()
            # Interrupt a `def` step that is holding the main thread.
            self._signalled_self = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _is_in_a_task() -> bool:
    """A loop's plain callbacks can have a run's context too, and must not be unwound."""
    return running_loop() is not None and asyncio.current_task() is not None
