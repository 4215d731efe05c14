"""All that the checker goes by, as plain data. Times are those of the one host's clock."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

FAULTS = (
    "kill",
    "destroy",
    "freeze",
    "cut from the database",
    "cut from everything",
    "drain",
    "database crash",
    "bucket crash",
)


class Entry(NamedTuple):
    """A row of the table `journal`, unpacked."""

    seq: int
    time: float
    kind: str
    name: str
    call: int | None
    checkpoint: int | None
    meta: dict[str, Any]
    value: Any


@dataclass
class Run:
    status: str
    journal: list[Entry]
    spent: float
    """From the table `spending`."""
    files: dict[str, str]
    """The digest of each, as restored onto an empty disk."""


class Acknowledgement(NamedTuple):
    """A line of a worker's tape: the task was given this."""

    run: str
    call: str
    receipt: str


class Request(NamedTuple):
    """A line of the world's record. `known` says that it had had an effect with this key."""

    time: float
    verb: str
    run: str
    call: str
    key: str
    process: str
    known: bool


class Fault(NamedTuple):
    """It was in force for all of the time from `began` to `ended`."""

    kind: str
    process: str | None
    began: float
    ended: float


@dataclass
class Evidence:
    lease: float
    started: list[str]
    runs: dict[str, Run]
    tapes: list[Acknowledgement]
    requests: list[Request]
    faults: list[Fault]
    packs: int
    """How many objects in the bucket the table `blobs` names."""
    trouble: list[str]
    """What went wrong in plain sight, such as a worker that died by itself."""

    def save(self, path: Path) -> None:
        def plain(value: Any) -> Any:
            return value.hex() if isinstance(value, bytes) else vars(value)

        with path.open("w") as file:
            json.dump(self, file, default=plain)
