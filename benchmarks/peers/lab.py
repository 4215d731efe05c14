"""Gives each trial an empty store, and starts, watches and kills its processes."""

import json
import marshal
import os
import platform
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import apsw
import psycopg

from benchmarks.peers import systems
from benchmarks.peers.job import Job, Tape
from benchmarks.peers.servers import MeteredPostgres, Temporal
from benchmarks.peers.syncs import SyncMeter
from benchmarks.tasks.turns import text_of
from tests.support.servers import program

TEXTS = [text_of(step) for step in range(2000)]
PATIENCE_S = 30  # with no step at all
NO_TELEMETRY = {
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class TrialFailed(Exception):
    pass


class Store(NamedTuple):
    job: Job
    syncs: Callable[[], int | None]
    size: Callable[[], int]


class Child:
    def __init__(self, process: subprocess.Popen, tape: Tape, began: float, log: Path) -> None:
        self.process, self.tape, self.began, self._log = process, tape, began, log

    def wait(self, condition: Callable[[], object]) -> None:
        steps, moved = 0, time.monotonic()
        while not condition():
            if self.tape.count() > steps:
                steps, moved = self.tape.count(), time.monotonic()
            if time.monotonic() - moved > PATIENCE_S:
                raise TrialFailed(f"It stood still after {steps} steps. {self._said()}")
            if self.process.poll() is not None and not condition():
                raise TrialFailed(f"It exited after {steps} steps. {self._said()}")
            time.sleep(0.02)

    def reach(self, steps: int) -> list[float]:
        """When the bodies of its first `steps` steps began."""
        self.wait(lambda: self.tape.count() >= steps)
        return self.tape.times()

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")

    def _said(self) -> str:
        return self._log.read_text(errors="replace")[-1500:]


class Lab(ExitStack):
    def __enter__(self) -> "Lab":
        self._directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._texts = self._directory / "texts"
        self._texts.write_bytes(marshal.dumps(TEXTS))
        self._meter = SyncMeter(self._directory)
        return self

    @cached_property
    def postgres(self) -> MeteredPostgres:
        return self.enter_context(MeteredPostgres(self._meter))

    @contextmanager
    def store(self, job: Job, delay: float = 0) -> Iterator[Store]:
        with ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory(dir=self._directory))
            store = self._open(job._replace(directory=directory), delay, stack)
            if prepare := getattr(systems.load(job.system), "prepare", None):
                prepare(store.job)
            self._meter.delay(delay)
            stack.callback(self._meter.delay, 0)
            yield store

    def _open(self, job: Job, delay: float, stack: ExitStack) -> Store:
        if job.system == "temporal":
            server = stack.enter_context(Temporal(delay, job.hasty))
            job = job._replace(address=f"{server.host}:{server.port}")
            return Store(job, server.syncs, partial(_size_of_files, server.data))
        if job.database == "postgres":
            self.postgres.sql("CREATE DATABASE trial")
            stack.callback(self.postgres.sql, "DROP DATABASE trial WITH (FORCE)")
            url = self.postgres.url.removesuffix("postgres") + "trial"
            return Store(job._replace(address=url), self._meter.count, partial(_size_at, url))
        (data := Path(job.directory, "store")).mkdir()
        job = job._replace(address=str(data))
        return Store(job, self._meter.count, partial(_size_of_files, data))

    @contextmanager
    def child(self, job: Job) -> Iterator[Child]:
        """Leaving the block is the SIGKILL."""
        log, descriptor = Path(job.directory, "log"), os.memfd_create("tape")
        command = [sys.executable, "-m", "benchmarks.peers.child", json.dumps(job)]
        command += [str(descriptor), self._texts]
        # Nothing is inherited, so no variable of the user's points a system elsewhere.
        own = {"PATH": os.environ["PATH"], "HOME": job.directory}
        own |= getattr(systems.load(job.system), "environment", dict)()
        options = {"env": own | NO_TELEMETRY | self._meter.environment, "pass_fds": [descriptor]}
        tape, root, began = Tape(descriptor), Path(__file__).parents[2], time.monotonic()
        with (
            log.open("ab") as output,
            subprocess.Popen(command, cwd=root, stdout=output, stderr=output, **options) as process,
        ):
            try:
                yield Child(process, tape, began, log)
            finally:
                process.kill()
                os.close(descriptor)


def machine() -> str:
    postgres = subprocess.check_output([program("postgres"), "--version"], text=True).split()[2]
    return (
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python "
        f"{platform.python_version()}, PostgreSQL {postgres}, SQLite {apsw.sqlite_lib_version()} "
        f"in apsw and {sqlite3.sqlite_version} in Python."
    )


def _size_at(url: str) -> int:
    query = """
        SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables
    """
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def _size_of_files(directory: Path) -> int:
    """Write-ahead logs are left out, as PostgreSQL's is: they are reused, and do not grow."""
    files = [path for path in directory.rglob("*") if path.is_file()]
    return sum(_size_of(path) for path in files if not path.name.endswith(("-wal", "-shm")))


def _size_of(path: Path) -> int:
    with path.open("rb") as file:
        if file.read(15) != b"SQLite format 3":
            return path.stat().st_size
    with closing(apsw.Connection(str(path))) as database:
        pages = database.pragma("page_count") - database.pragma("freelist_count")
        return pages * database.pragma("page_size")
