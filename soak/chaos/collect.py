"""Reads the tables with plain SQL, by docs/reference/storage.md, and reads the tapes."""

import json
import shutil
from pathlib import Path
from typing import Any

import msgpack
import psycopg
import zstandard

import outlast
from soak.chaos import script
from soak.chaos.evidence import Acknowledgement, Entry, Run
from soak.script import read_files
from tests.support.servers import Postgres

_RUNS = """
SELECT key, id, status, coalesce(spent, 0) FROM outlast.runs
LEFT JOIN outlast.spending ON run = key AND unit = 'turns'
"""
_JOURNALS = """
SELECT run, seq, time, kind, name, call, checkpoint, meta, value FROM outlast.journal
ORDER BY run, seq
"""
_QUEUINGS = """
SELECT meta FROM outlast.journal JOIN outlast.runs ON key = run
WHERE updated_at > %s AND time > %s AND kind = 'queued'
"""


def runs(postgres: Postgres) -> dict[str, Run]:
    rows = postgres.sql(_RUNS)
    journals: dict[int, list[Entry]] = {key: [] for key, *_ in rows}
    for key, *head, meta, value in postgres.sql(_JOURNALS):
        journals[key].append(Entry(*head, msgpack.unpackb(meta), _thaw(value)))
    return {id: Run(status, journals[key], spent, {}) for key, id, status, spent in rows}


def _thaw(value: bytes | None) -> Any:
    return None if value is None else msgpack.unpackb(zstandard.decompress(value))


def has_expired(postgres: Postgres, since: float, until: float) -> bool:
    """Whether a run has been taken from a worker that was last seen between those times."""
    try:
        metas = [msgpack.unpackb(meta) for (meta,) in postgres.sql(_QUEUINGS, since, since)]
    except psycopg.OperationalError:
        return False
    seen = (meta["seen_at"] for meta in metas if meta.get("cause") == "lease_expired")
    return any(since <= time <= until for time in seen)


def packs(postgres: Postgres) -> int:
    return int(postgres.sql("SELECT count(DISTINCT pack) FROM outlast.blobs")[0][0])


def tapes(directory: Path) -> list[Acknowledgement]:
    """A kill can leave a tape's last line unfinished."""
    lines = (line for tape in directory.glob("*.tape") for line in _whole_lines(tape))
    return [Acknowledgement(*json.loads(line)) for line in lines]


def _whole_lines(path: Path) -> list[bytes]:
    return path.read_bytes().split(b"\n")[:-1]


def add_files(runs: dict[str, Run], disk: Path) -> None:
    """As a user would get them. The disk is new, so every byte comes from the servers."""
    with outlast.sync.connect(workdir=disk / "work") as client:
        for id, run in runs.items():
            try:
                client.get(id).files(disk / "files")
            except outlast.OutlastError as error:
                run.files = {"unreadable": str(error)}
            else:
                files = read_files(disk / "files")
                run.files = {path: script.digest(content) for path, content in files.items()}
            shutil.rmtree(disk / "files", ignore_errors=True)
