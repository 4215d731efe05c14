"""The long-lived threads of a store and its worker, and the report that one of them has died."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from outlast.state.errors import OutlastError

log = logging.getLogger("outlast")


class ThreadDied(OutlastError):
    """A thread that outlast cannot work without has raised an error."""


class BackgroundThreads:
    """Starts daemon threads. A worker that lacks one would look alive and do nothing."""

    def __init__(self) -> None:
        self.failure: Future[ThreadDied] = Future()
        """Is given the error as soon as any of the threads raises."""

    def start(self, name: str, work: Callable[[], object]) -> threading.Thread:
        thread = threading.Thread(target=self._run, args=(work,), name=name, daemon=True)
        thread.start()
        return thread

    def raise_if_any_died(self) -> None:
        if self.failure.done():
            raise self.failure.result()

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:
            self.report(error)

    def report(self, error: BaseException) -> None:
        """Records that the current thread is about to end because of this error."""
        name = threading.current_thread().name
        log.error("The %s thread has died.", name, exc_info=error)
        died = ThreadDied(
            f"The {name} thread has died ({type(error).__name__}: {error}). "
            "Start the process again; its runs resume from their checkpoints."
        )
        with suppress(InvalidStateError):  # Another thread died first.
            self.failure.set_result(died)
