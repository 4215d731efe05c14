"""A drilled worker: a real process, forked warm before the world can start any thread."""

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
from outlast.drill.canned import Answers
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
    store: Path
    machine: Path
    """Holds its working copies and temporary files."""
    environment: dict[str, str]
    not_state: Collection[str]
    worlds: Collection[str]
    """The places that the world's variables name."""
    lost: Collection[str] = ()
    boundary: str | None = None
    """Where it stops: a boundary, or a point for the first boundary that has it."""
    scenario: str = ""
    upgraded: bool = False


class WorkerProcess:
    """The trial's end of it."""

    def __init__(self, plan: Plan, answers: Answers, directory: Path, number: int) -> None:
        self._line, theirs = FORK.Pipe()
        inside = _Inside(plan, answers, directory, number, theirs)
        self._process = FORK.Process(target=inside.main)
        self._process.start()
        theirs.close()
        self.pid = self._process.pid or 0
        self.error: str | None = None
        """What it raised, if that is how it ended."""
        self._gone = False

    def start(self, orders: Orders) -> None:
        self._line.send(orders)

    def has_word(self, timeout: float | None) -> bool:
        return bool(wait([self._line], timeout))

    def listen(self, timeout: float | None) -> tuple[str, Any]:
        """`reached` and a checkpoint, `stuck` and why, `exited` and any error, or `hung`."""
        if not self.has_word(timeout):
            return "hung", None
        try:
            word: tuple[str, Any] = self._line.recv()
        except (EOFError, OSError):
            word = "exited", None
        if word[0] == "exited":
            self.error = word[1]
            self._bury()
        return word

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
        """Lets it leave its boundary, once it drains, or after this long, or if told again."""
        with suppress(OSError):
            self._line.send(drains_within)

    def kill(self) -> None:
        self._process.kill()
        self._bury()

    def _bury(self) -> None:
        self._process.join()
        if not self._gone:
            self._gone = True
            kill_group(self.pid)  # Whatever its steps started.


class _Inside:
    def __init__(
        self, plan: Plan, answers: Answers, directory: Path, number: int, line: Connection
    ) -> None:
        self._plan, self._answers, self._directory = plan, answers, directory
        self._number, self._line = number, line

    def main(self) -> None:
        error = None
        try:
            self._settle_in()
            self._work()
        except BaseException as caught:
            traceback.print_exc()
            error = f"{type(caught).__name__}: {caught}"
        finally:
            self._leave("exited", error)

    def _leave(self, word: str, detail: str | None) -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            self._line.send((word, detail))
        os._exit(0)

    def _settle_in(self) -> None:
        os.setsid()  # Ctrl-C is for the drill, which then ends its workers.
        signal_on_parent_death(signal.SIGKILL)
        log = os.open(self._directory / "output", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        sys.stdout = sys.stderr = os.fdopen(log, "w", errors="backslashreplace")
        self._orders: Orders = self._line.recv()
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
        as_main(settings, lambda worker: self._attend(worker, task), stopper)

    async def _attend(self, worker: Worker, task: Task[..., Any]) -> None:
        trace = Trace(self._directory / "trace", self._number)
        instrument = Instrument(self._plan, self._answers, trace, self._stops_at, self._stop)
        instrument.watch_files(self._orders.not_state, self._orders.worlds, self._orders.lost)
        worker.probe = instrument
        worker.watch(Clock(worker, trace, lambda why: self._leave("stuck", why)).look)
        await Service(worker).run_existing(RUN, task, resume=False)

    def _stops_at(self, boundary: str) -> bool:
        wanted = self._orders.boundary
        return wanted is not None and wanted in (boundary, boundary.partition(" ")[0])

    def _stop(self, call: Caller) -> None:
        execution = call.frame.execution
        self._line.send(("reached", execution.history.checkpoint))
        give_up_at = self._line.recv() + time.monotonic()
        while execution.ending is None and time.monotonic() < give_up_at:
            if self._line.poll(0.001):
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
