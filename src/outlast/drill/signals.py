"""How the drill's processes end without leaving anything behind."""

import ctypes
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NoReturn

from outlast.runtime.client import signal_handlers

PR_SET_PDEATHSIG = 1


def follow_parent(number: int) -> None:
    """Has this signal sent here when the parent dies, where the system can."""
    with suppress(AttributeError):
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, number)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


@contextmanager
def put_off(number: int) -> Iterator[None]:
    """The signal takes effect after the block. A mask would only pass it to another thread."""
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


def leave(number: int, _frame: object) -> NoReturn:
    """A signal handler that unwinds the stack, so that whatever was started is ended."""
    raise SystemExit(128 + number)


def leaving_on_sigterm() -> AbstractContextManager[None]:
    """So that a cancelled CI job ends its workers, and leaves no world or scratch store behind."""
    return signal_handlers.installed(signal.SIGTERM, leave)
