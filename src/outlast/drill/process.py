"""A drilled worker: a real process, forked after the imports and before the world's threads."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from outlast.drill import faults
from outlast.drill.canned import CannedResults
from outlast.drill.clock import Clock
from outlast.drill.files import WATCHER
from outlast.drill.instrument import Instrument
from outlast.drill.plan import RUN, Plan
from outlast.drill.signals import kill_group, signal_on_parent_death
from outlast.drill.trace import Trace
from outlast.runtime.client import signal_handlers
from outlast.runtime.client.process import Stopper, as_main
from outlast.runtime.declaring.task import Task
from outlast.runtime.execution.execution import Caller
from outlast.runtime.service import Service
from outlast.runtime.settings import Settings
from outlast.runtime.worker.worker import Worker

FORK = multiprocessing.get_context("fork")
LEASE_S = 5.0


@dataclass(frozen=True)
class Orders:
    """What a forked worker is sent when it is to start."""

    store: Path
    machine: Path
    """The directory for the worker's working copies and temporary files."""
    environment: dict[str, str]
    not_state: Collection[str]
    """Outlast's own directories, where a write is not state that the task keeps."""
    worlds: Collection[str]
    """The places that the world's variables name."""
    lost: Collection[str] = ()
    """The files that an earlier worker's steps wrote, on another machine."""
    boundary: str | None = None
    """The boundary to stop at, or a point such as `before` for the first of that kind."""
    scenario: str = ""
    upgraded: bool = False


class WorkerProcess:
    """The trial's handle on a forked worker, which waits for `start`."""

    def __init__(self, plan: Plan, canned: CannedResults, directory: Path, number: int) -> None:
        self._pipe, theirs = FORK.Pipe()
        child = _WorkerMain(plan, canned, directory, number, theirs)
        self._process = FORK.Process(target=child.main)
        self._process.start()
        theirs.close()
        self.pid = self._process.pid or 0
        self.error: str | None = None
        """What the worker raised, if that is how it ended."""
        self._is_reaped = False

    def start(self, orders: Orders) -> None:
        self._pipe.send(orders)

    def has_message(self, timeout: float | None) -> bool:
        return bool(wait([self._pipe], timeout))

    def listen(self, timeout: float | None) -> tuple[str, Any]:
        """Return the worker's next message, as a kind and a detail.

        `reached` comes with a checkpoint, `stuck` with the reason, and `exited` with any error.
        `hung` means that no message came in time.
        """
        if not self.has_message(timeout):
            return "hung", None
        try:
            message: tuple[str, Any] = self._pipe.recv()
        except (EOFError, OSError):
            message = "exited", None
        if message[0] == "exited":
            self.error = message[1]
            self._reap()
        return message

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode

    def signal(self, number: int) -> None:
        if self._process.exitcode is None:
            os.kill(self.pid, number)

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def go_on(self, drains_within: float = 0) -> None:
        """Let the worker leave its boundary when it drains, after this long, or if told again."""
        with suppress(OSError):
            self._pipe.send(drains_within)

    def kill(self) -> None:
        self._process.kill()
        self._reap()

    def _reap(self) -> None:
        self._process.join()
        if not self._is_reaped:
            self._is_reaped = True
            kill_group(self.pid)  # Whatever its steps started.


class _WorkerMain:
    """The code that runs in the forked worker."""

    def __init__(
        self, plan: Plan, canned: CannedResults, directory: Path, number: int, pipe: Connection
    ) -> None:
        self._plan, self._canned, self._directory = plan, canned, directory
        self._number, self._pipe = number, pipe

    def main(self) -> None:
        error = None
        try:
            self._set_up()
            self._work()
        except BaseException as caught:
            traceback.print_exc()
            error = f"{type(caught).__name__}: {caught}"
        finally:
            self._exit_with("exited", error)

    def _exit_with(self, kind: str, detail: str | None) -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            self._pipe.send((kind, detail))
        os._exit(0)

    def _set_up(self) -> None:
        os.setsid()  # Ctrl-C is for the drill, which then ends its workers.
        signal_on_parent_death(signal.SIGKILL)
        log = os.open(self._directory / "output", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        sys.stdout = sys.stderr = os.fdopen(log, "w", errors="backslashreplace")
        self._orders: Orders = self._pipe.recv()
        scratch = self._orders.machine / "tmp"
        scratch.mkdir(parents=True, exist_ok=True)
        os.environ.clear()
        os.environ.update(self._orders.environment, TMPDIR=str(scratch))
        tempfile.tempdir = None

    def _work(self) -> None:
        plan, orders, stopper = self._plan, self._orders, Stopper()
        task = (plan.upgrade if orders.upgraded and plan.upgrade else plan.load)()
        settings = Settings.load(
            orders.store, orders.machine / "work", plan.sandbox, LEASE_S, blobs=""
        )
        signal_handlers.install(signal.SIGHUP, lambda *_: stopper.hand_over())
        as_main(settings, lambda worker: self._execute(worker, task), stopper)

    async def _execute(self, worker: Worker, task: Task[..., Any]) -> None:
        trace = Trace(self._directory / "trace", self._number)
        instrument = Instrument(self._plan, self._canned, trace, self._stops_at, self._stop)
        instrument.watch_files(self._orders.not_state, self._orders.worlds, self._orders.lost)
        worker.probe = instrument
        worker.watch(Clock(worker, trace, lambda why: self._exit_with("stuck", why)).poll)
        await Service(worker).run_existing(RUN, task, resume=False)

    def _stops_at(self, boundary: str) -> bool:
        wanted = self._orders.boundary
        return wanted is not None and wanted in (boundary, boundary.partition(" ")[0])

    def _stop(self, call: Caller) -> None:
        """Wait at the boundary for the trial to act, and then inject the scenario's own fault."""
        execution = call.frame.execution
        self._pipe.send(("reached", execution.history.checkpoint))
        give_up_at = self._pipe.recv() + time.monotonic()
        while execution.ending is None and time.monotonic() < give_up_at:
            if self._pipe.poll(0.001):
                break
        if self._orders.scenario == "lost-commit":
            faults.lose_next_reply(execution.store)
        if self._orders.scenario == "oom":
            try:
                faults.exhaust_memory()
            except MemoryError as error:
                if threading.current_thread().name != WATCHER:
                    raise
                # The body is a command, and no Python of its own is running.
                execution.abort(error)
