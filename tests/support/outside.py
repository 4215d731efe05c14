"""The world outside the journal: append-only files that every process of a test shares.

Tasks under test call `reach` to say where they are. That counts executions without trusting the
store, and it is where a test has its worker killed or held.
"""

import asyncio
import json
import os
import signal
import time
from typing import Any, NamedTuple

POLL_S = 0.002


class Line(NamedTuple):
    what: str
    value: Any
    worker: int
    time: float


class Tape:
    """Each line is one write, so a kill leaves all of it or none."""

    def __init__(self, path):
        self._path, self._lines, self._offset = path, [], 0
        path.touch()

    def append(self, what, value=None):
        line = json.dumps(Line(what, value, here.worker, time.time()))
        with open(self._path, "ab", buffering=0) as file:
            file.write(line.encode() + b"\n")

    def lines(self, what=None):
        with open(self._path, "rb") as file:
            file.seek(self._offset)
            *whole, _ = file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in whole)
        self._lines += (Line(*json.loads(line)) for line in whole)
        return [line for line in self._lines if what in (None, line.what)]

    def values(self, what):
        return [line.value for line in self.lines(what)]

    def count(self, what):
        return len(self.lines(what))


class Bank:
    """It drops a repeated key. A payment without one is always made."""

    def __init__(self, directory):
        self._tape = Tape(directory / "bank")

    def pay(self, order, key=None):
        self._tape.append(order, key)
        return f"receipt for {order}"

    def find(self, key):
        orders = (line.what for line in self._tape.lines() if line.value == key)
        return next((f"receipt for {order}" for order in orders), None)

    @property
    def requests(self):
        """Every order that arrived, the dropped ones too."""
        return [line.what for line in self._tape.lines()]

    @property
    def payments(self):
        by_key = {line.value or place: line.what for place, line in enumerate(self._tape.lines())}
        return list(by_key.values())


class Here:
    """What this process knows, if it is a worker."""

    worker = 0

    def enter(self, directory, worker, kill_at, hold_at):
        self.worker, self.kill_at, self.hold_at = worker, kill_at, hold_at
        self.trace, self.bank = Tape(directory / "trace"), Bank(directory)
        self.gate = directory / f"{worker}.released"


here = Here()


def reach(point, value=None):
    """Notes that the code has got this far. A hold here blocks the thread."""
    _arrive(point, value)
    while _held(point):
        time.sleep(POLL_S)


async def reach_async(point, value=None):
    """A hold here leaves the event loop free, and can be cancelled."""
    _arrive(point, value)
    while _held(point):
        await asyncio.sleep(POLL_S)


def _arrive(point, value):
    here.trace.append(point, value)
    if point == here.kill_at:
        os.kill(os.getpid(), signal.SIGKILL)


def _held(point):
    return point == here.hold_at and not here.gate.exists()
