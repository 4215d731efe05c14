"""Installs outlast's signal handlers so that a forked child does not inherit them.

A child has none of the threads that would act on a signal. With the worker's handlers it would
ignore `terminate()`, and `multiprocessing` would wait for it for ever.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

Handler = Callable[[int, FrameType | None], object]
Disposition = Handler | int | None
"""What `signal.getsignal` returns."""

HANDLED = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
"""The signals that this module can handle."""


@dataclass(frozen=True)
class _ParentOnly:
    handler: Handler
    in_child: Disposition

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.handler(number, frame)


def application_handler(number: int) -> Disposition:
    """Return the handler that the signal would have now without outlast's."""
    current = signal.getsignal(number)
    return current.in_child if isinstance(current, _ParentOnly) else current


def install(number: int, handler: Handler, in_child: Disposition = None) -> Disposition:
    """Like `signal.signal`, but a child gets `in_child`: by default, the application's handler."""
    assert number in HANDLED
    if in_child is None:
        in_child = application_handler(number)
    return signal.signal(number, _ParentOnly(handler, in_child))


@contextmanager
def installed(number: int, handler: Handler, in_child: Disposition = None) -> Iterator[None]:
    """`install` a handler for the length of the block."""
    previous = install(number, handler, in_child)
    try:
        yield
    finally:
        signal.signal(number, previous)


_replaced_wakeup_fds: dict[int, int] = {}


@contextmanager
def wakeup_fd(descriptor: int) -> Iterator[None]:
    """Like `signal.set_wakeup_fd`, for the length of the block and for this process only."""
    _replaced_wakeup_fds[descriptor] = signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)
    try:
        yield
    finally:
        signal.set_wakeup_fd(_replaced_wakeup_fds.pop(descriptor))


_forking = threading.local()


def _block_signals() -> None:
    # A signal that reached the child before its handlers were restored would be lost.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _restore_in_child() -> None:
    for number in HANDLED:
        if isinstance(current := signal.getsignal(number), _ParentOnly):
            signal.signal(number, current.in_child or signal.SIG_DFL)
    if _replaced_wakeup_fds:
        descriptor = signal.set_wakeup_fd(-1)
        signal.set_wakeup_fd(_replaced_wakeup_fds.get(descriptor, descriptor))


os.register_at_fork(before=_block_signals, after_in_child=_restore_in_child)
os.register_at_fork(after_in_parent=_unblock_signals, after_in_child=_unblock_signals)
