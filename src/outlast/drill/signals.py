"""Signal handling that lets the drill's processes end without leaving anything behind."""

import ctypes
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NoReturn

from outlast.runtime.client import signal_handlers

PR_SET_PDEATHSIG = 1


def signal_on_parent_death(number: int) -> None:
    """Have the system send this process the signal when its parent dies. Only Linux can."""
    with suppress(AttributeError):
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, number)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


@contextmanager
def deferred(number: int) -> Iterator[None]:
    """Delay a signal's effect until after the block. A mask would pass it to another thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    came = []
    handler = signal.signal(number, lambda *_: came.append(number))
    try:
        yield
    finally:
        signal.signal(number, handler)
        if came:
            signal.raise_signal(number)


def exit_on_signal(number: int, _frame: object) -> NoReturn:
    """Handle a signal by unwinding the stack, so that whatever was started is ended."""
    raise SystemExit(128 + number)


def exiting_on_sigterm() -> AbstractContextManager[None]:
    """Unwind on SIGTERM, so that a cancelled CI job leaves no worker, world or store behind."""
    return signal_handlers.installed(signal.SIGTERM, exit_on_signal)
