"""What waiting runs cost a worker, how soon a signal is heard, and how fast a long run resumes."""

import random
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import apsw

import outlast
from benchmarks.measure import report, sample, wait_for
from benchmarks.takeover import OUTLAST, live_call_began, outlast_run, start_up
from benchmarks.tasks import listener

ROUNDS = 25
IDLE_S = 10
STEPS = 10_000

# Making 100,000 runs one by one takes minutes, so one that really is waiting is copied.
COPY = """
BEGIN;
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :copies)
INSERT INTO runs (id, task, status, wake_at, seq, checkpoint, created_at, updated_at)
SELECT i, task, status, wake_at + i, seq, checkpoint, created_at, updated_at
FROM n, runs WHERE key = 1;
INSERT INTO journal (run, seq, time, kind, name, call, checkpoint, checksum, meta, value)
SELECT key, j.seq, time, kind, name, call, j.checkpoint, checksum, meta, value
FROM runs, journal AS j WHERE key > 1 AND j.run = 1;
COMMIT
"""


@contextmanager
def worker(store: Path) -> Iterator[int]:
    command = [OUTLAST, "worker", listener.__file__, "--store", store]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1000


def claim(client: Any) -> float:
    time.sleep(random.uniform(0, 0.05))  # Anywhere between two of the worker's looks.
    began = time.time()
    return float(client.start(listener.listen(False)).result() - began)


def signal(client: Any, id: str) -> float:
    run = client.get(id)
    time.sleep(random.uniform(0, 0.05))
    began = time.time()
    run.signal("go")
    return float(run.result() - began)


def waiting_runs(count: int) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as store, outlast.sync.connect(store) as client:
        first = client.start(listener.listen(True), id="0")
        with worker(Path(store)):
            wait_for(lambda: first.state().status == "waiting", "the first run to wait")
        apsw.Connection(f"{store}/store.db").execute(COPY, {"copies": count - 1})
        with worker(Path(store)) as pid:
            claim(client)
            before = cpu_seconds(pid)
            time.sleep(IDLE_S)
            share = (cpu_seconds(pid) - before) / IDLE_S
            ids = iter(random.sample(range(count), ROUNDS))
            trials = {
                f"queued to first step, {count:,} waiting": lambda: claim(client),
                f"signal to next step, {count:,} waiting": lambda: signal(client, str(next(ids))),
            }
            seconds = sample(trials, ROUNDS)
            print(f"{count:,} runs: {share:.2%} of a core, {peak_megabytes(pid):.0f} MB at peak")
    return seconds


def resumes() -> dict[str, list[float]]:
    whole, own = [], []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with outlast_run(directory, STEPS) as process:
            live_call_began(process, directory)
        for _ in range(4):  # One more crash with no new checkpoint would park it.
            began = time.time()
            with outlast_run(directory, STEPS) as process:
                ended = live_call_began(process, directory)
                whole.append(ended - began)
                own.append(ended - (directory / f"{process.pid}.loaded").stat().st_mtime)
    imports = [start_up("from outlast import run") for _ in whole]
    return {
        "from the task's import": own,
        "with Python's start and imports": whole,
        "interpreter and the runtime's imports": imports,
    }


def main() -> None:
    print("An idle worker. Target: under 1% of a core and 150 MB.")
    seconds = waiting_runs(100) | waiting_runs(100_000)
    title = "\nFrom another process. Target: no slower with more, and a signal in under 100 ms."
    report(title, dict(sorted(seconds.items())))
    report(f"Resume, {STEPS:,} steps in, to the first new call. Target: under 1 s.", resumes())


if __name__ == "__main__":
    main()
