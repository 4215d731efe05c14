"""What the soak keeps outside the journal, where no power cut reaches: a record and a ledger."""

import json
import os
from pathlib import Path
from typing import Literal, NamedTuple

DIRECTORY = "SOAK_OUTSIDE"
"""The variable that tells a worker where they are."""


class Mark(NamedTuple):
    kind: Literal["began", "acknowledged", "kill", "power cut"]
    call: str = ""
    receipt: str = ""


class Delivery(NamedTuple):
    call: str
    key: str


def mark(line: Mark) -> None:
    _append("record", line)


def deliver(delivery: Delivery) -> None:
    _append("ledger", delivery)


def deliveries() -> list[Delivery]:
    return [Delivery(*json.loads(line)) for line in _path("ledger").read_text().splitlines()]


def ledger_size() -> int:
    return _path("ledger").stat().st_size


def has_arrived(key: str) -> bool:
    return key in _path("ledger").read_text()


def set_up(directory: Path) -> None:
    directory.mkdir()
    os.environ[DIRECTORY] = str(directory)
    for name in ("record", "ledger"):
        _path(name).touch()


class Record:
    """Follows the record as workers add to it."""

    def __init__(self) -> None:
        self.marks: list[Mark] = []
        self.receipts: set[str] = set()
        """One for each result that the task has been given."""
        self._offset = 0

    def catch_up(self) -> None:
        with _path("record").open("rb") as file:
            file.seek(self._offset)
            *lines, _unfinished = file.read().split(b"\n")
        for line in lines:
            self._offset += len(line) + 1
            self._add(Mark(*json.loads(line)))

    def _add(self, line: Mark) -> None:
        if line.kind == "acknowledged":
            if line.receipt in self.receipts:  # A replay, which got the same result.
                return
            self.receipts.add(line.receipt)
        self.marks.append(line)


def _path(name: str) -> Path:
    return Path(os.environ[DIRECTORY], name)


def _append(name: str, fields: tuple[str, ...]) -> None:
    # A kill can end a write between two pages. Padded to a divisor of one, no line spans two.
    line = json.dumps(fields).ljust(127) + "\n"
    with _path(name).open("ab", buffering=0) as file:
        file.write(line.encode())
