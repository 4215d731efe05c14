"""Starts a worker's process again on SIGHUP, if its new code loads."""

import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from outlast.cli.output import tell
from outlast.runtime.client import signal_handlers
from outlast.state.errors import OutlastError

LOAD_TIMEOUT_S = 120
"""How long new code may take to load."""

_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)


class Reloader:
    """Handles SIGHUP: tries the new code in a subprocess, drains, and restarts this process."""

    def __init__(self, app: str | None) -> None:
        self._app = app
        # Saved before the app loads: values from its old `.env` would hide an edit of that file.
        self._directory, self._environment = os.getcwd(), dict(os.environ)
        self._hangups: queue.SimpleQueue[None] = queue.SimpleQueue()
        signal_handlers.install(signal.SIGHUP, lambda *_: self._hangups.put(None))
        for number in signal.SIGTERM, signal.SIGINT:
            # These apply before the worker starts and after its drain, when it holds no run.
            signal_handlers.install(number, lambda number, _: os._exit(128 + number))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)

    def watch(self, drain: Callable[[], None]) -> None:
        """Calls `drain` after a SIGHUP if the new code loads. Uses a thread: a step may block."""
        threading.Thread(target=self._watch, args=(drain,), daemon=True).start()

    def _watch(self, drain: Callable[[], None]) -> None:
        while True:
            self._hangups.get()
            if self._new_code_loads():
                tell("Reloading, once the calls in flight have committed.")
                drain()
            else:
                tell("Not reloaded: the new code does not load. The worker keeps the old code.")

    def _new_code_loads(self) -> bool:
        script = f"from {__name__} import trial; trial({self._app!r})"
        try:
            return not subprocess.call(
                [sys.executable, "-P", "-c", script],
                cwd=self._directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
        except OSError as error:
            tell(f"Cannot start {sys.executable}: {error.strerror}.")
            return False

    def restart(self) -> NoReturn:
        """Replaces this process with a new one, keeping its ID, arguments and first environment."""
        # A blocked signal stays pending across exec, until the new process has its handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        with suppress(OSError):
            sys.stdout.flush()
        os.chdir(self._directory)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], self._environment)


def trial(app: str | None) -> NoReturn:
    """Loads the app and exits, without waiting for its threads. The exit code tells if it loaded.

    A worker of an earlier release calls this by name, to reload after an upgrade.
    """
    signal.alarm(LOAD_TIMEOUT_S)
    from outlast.cli.loading import load_registry

    try:
        load_registry(app)
    except OutlastError as error:
        tell(str(error))
        os._exit(1)
    os._exit(0)
