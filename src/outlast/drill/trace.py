"""A log of what one trial's workers did, kept apart from the journal that it is used to check."""

import json
import os
import time
from pathlib import Path
from typing import NamedTuple

EFFECTS = ("effect", "idempotent", "reconciled")
"""The roles that an effect's marks have."""


class Mark(NamedTuple):
    """A line of the trace: something that a worker did, or that was done to it."""

    kind: str
    """The boundary that was passed, `began` for a body, `kept` for a commit, or another event."""
    worker: int
    time: float
    call: str = ""
    name: str = ""
    role: str = ""
    """A call's role; for an effect, how it was declared."""
    detail: str = ""


class Trace:
    """An append-only file of marks, which all the processes of a trial share."""

    def __init__(self, path: Path, worker: int = 0) -> None:
        self._path, self._worker = path, worker
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def add(
        self, kind: str, call: str = "", name: str = "", role: str = "", detail: str = ""
    ) -> None:
        mark = Mark(kind, self._worker, time.time(), call, name, role, detail)
        os.write(self._descriptor, json.dumps(mark).encode() + b"\n")

    def marks(self) -> list[Mark]:
        # A kill can cut the last line short.
        lines = self._path.read_bytes().split(b"\n")[:-1]
        return [Mark(*json.loads(line)) for line in lines]

    def skipped_s(self) -> float:
        """Return how many seconds the trial's clock is ahead of the real one."""
        return max((float(m.detail) for m in self.marks() if m.kind == "skipped"), default=0.0)
