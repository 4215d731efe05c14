"""Starts one worker after another, and stops each at a random moment."""

import multiprocessing
import os
import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess

from outlast.drill.disk import Disk
from soak import outside
from soak.outside import Mark, Record

PATIENCE_S = 120
DURING_RECOVERY = 0.2
"""The share of stops that are followed by another before the run has had time to move on."""
AFTER_A_DELIVERY = 0.3
"""The share that are aimed between an effect's write and its commit, which chance seldom hits."""


class Stops:
    def __init__(self, work: Callable[[], object], disk: Disk | None, seed: int) -> None:
        self._work, self._disk, self._chance = work, disk, random.Random(seed)
        self.record = Record()

    def see_through(self, gap: int) -> str | None:
        """Stops a worker about every `gap` checkpoints. Gives the trouble, if there was any."""
        while True:
            with self._worker() as worker:
                if not self._wait_for(self._chance.randint(1, 2 * gap), worker):
                    return f"The run made no checkpoint for {PATIENCE_S} s."
                self._pick_the_moment(worker)
                if not self._stop(worker):
                    self.record.catch_up()
                    code = worker.exitcode
                    return f"A worker ended with exit code {code}." if code else None
            # Only once in a row: five crashes with no new checkpoint would rightly park the run.
            if self._chance.random() < DURING_RECOVERY:
                with self._worker() as worker:
                    time.sleep(self._chance.uniform(0, 0.3))
                    self._stop(worker)

    @contextmanager
    def _worker(self) -> Iterator[BaseProcess]:
        worker = multiprocessing.get_context("fork").Process(target=self._work)
        worker.start()
        try:
            yield worker
        finally:
            worker.kill()
            worker.join()

    def _wait_for(self, checkpoints: int, worker: BaseProcess) -> bool:
        """Until there are that many more, or the worker ends. False if the run hangs."""
        receipts = self.record.receipts
        seen, since = len(receipts), time.monotonic()
        target = seen + checkpoints
        while len(receipts) < target and worker.is_alive():
            time.sleep(0.005)
            self.record.catch_up()
            if len(receipts) > seen:
                seen, since = len(receipts), time.monotonic()
            elif time.monotonic() - since > PATIENCE_S:
                return False
        return True

    def _pick_the_moment(self, worker: BaseProcess) -> None:
        if self._chance.random() >= AFTER_A_DELIVERY:
            time.sleep(self._chance.uniform(0, 0.02))
            return
        size, give_up_at = outside.ledger_size(), time.monotonic() + PATIENCE_S
        while outside.ledger_size() == size and worker.is_alive() and time.monotonic() < give_up_at:
            time.sleep(0.0005)

    def _stop(self, worker: BaseProcess) -> bool:
        """False if the worker had ended by itself."""
        disk = self._disk if self._chance.random() < 0.5 else None
        if disk and worker.is_alive():
            _freeze(worker)  # Or it would see its disk fail, which no worker does in a power cut.
        if not worker.is_alive():
            return False
        if disk:
            disk.cut()
        worker.kill()
        worker.join()
        if disk:
            disk.restart()
        outside.mark(Mark("power cut" if disk else "kill"))
        self.record.catch_up()
        return True


def _freeze(worker: BaseProcess) -> None:
    assert worker.pid
    os.kill(worker.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
