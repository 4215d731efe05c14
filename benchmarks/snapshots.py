"""What a workspace costs: a checkpoint, a resume, a restore, and a small change in a large file."""

import argparse
import itertools
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.measure import report, sample
from benchmarks.trees import edit_three, make_tree

OUTLAST = Path(sys.executable).with_name("outlast")
APP = Path(__file__).with_name("tasks") / "edits.py"
ENV = {k: v for k, v in os.environ.items() if not k.startswith(("OUTLAST_", "GIT_", "RESTIC_"))}
ENV |= {"PYTHONPATH": str(APP.parents[2]), "RESTIC_PASSWORD": "bench"}
ENV |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
CALLS, ROUNDS = 100, 3


def timed(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), env=ENV, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def run(place: Path, task: str, *flags: object, **input: int) -> Any:
    """The task's result, or None if it killed its worker."""
    place.mkdir(exist_ok=True)
    command = [OUTLAST, "run", f"{APP}:{task}", "--id", task, "--input", json.dumps(input), *flags]
    done = subprocess.run(list(map(str, command)), cwd=place, env=ENV, capture_output=True)
    if done.returncode not in (0, -signal.SIGKILL):
        raise SystemExit(done.stderr.decode())
    return json.loads(done.stdout or "null")


def verdict(what: str, figure: str, target: str, met: bool) -> None:
    print(f"{what}: {figure}. Target: {target}. {'Met' if met else 'MISSED'}.", flush=True)


def peers(place: Path, tree: Path, files: int) -> dict[str, list[float]]:
    git = ["git", "--git-dir", place / "git", "--work-tree", tree, "-c", "gc.auto=0"]
    git += ["-c", "user.name=Bench", "-c", "user.email=bench@example.com"]
    git += ["-c", "maintenance.auto=false"]
    restic = ["restic", "--quiet", "--repo", place / "restic", "--cache-dir", place / "cache"]
    timed(*git, "init", "--quiet")
    # The first commit is not measured, and one pack is much quicker to write than loose objects.
    timed(*git, "-c", "core.bigFileThreshold=1", "add", "-A")
    tools = {"shadow git": lambda: timed(*git, "add", "-A") + timed(*git, "commit", "-qm", "Edit")}
    if shutil.which("restic"):
        timed(*restic, "init")
        tools["restic"] = lambda: timed(*restic, "backup", tree)
    else:
        print("restic is not installed, so it is left out.")
    seconds: dict[str, list[float]] = {name: [] for name in tools}
    for round in range(1 + ROUNDS):
        edit_three(tree, files, round)
        for name, tool in tools.items():
            seconds[name].append(tool())
    return {f"{name}, {files:,} files": times[1:] for name, times in seconds.items()}


def checkpoints(top: Path, trees: dict[int, Path]) -> None:
    seconds = {}
    for files, tree in trees.items():
        place = top / f"run{files}"
        os.sync()
        times = run(place, "edits", "--source", tree, files=files, rounds=1 + CALLS)
        seconds[f"outlast, {files:,} files"] = times[1:]
        seconds |= peers(place, tree, files)
    report("A checkpoint after editing three files.", seconds)
    small, large = (median(seconds[f"outlast, {files:,} files"]) for files in trees)
    lead = median(seconds[f"shadow git, {max(trees):,} files"]) / large
    verdict("Large against small", f"{large / small:.1f} times", "at most 2", large <= 2 * small)
    verdict("Against git", f"{lead:.0f} times faster", "50", lead >= 50)


def resumed(place: Path, files: int, *flags: object) -> tuple[float, float]:
    """Seconds to the first call's body: from the task's import, and from the command's start."""
    started = time.time()
    run(place, "crashes", *flags, files=files)
    loaded, began = map(float, (place / "began").read_text().split())
    return began - loaded, began - started


def resume(top: Path, tree: Path, files: int) -> None:
    place = top / f"run{files}"
    run(place, "crashes", "--source", tree, files=files)
    os.sync()
    own, whole = zip(*(resumed(place, files) for _ in range(ROUNDS)), strict=True)
    seconds = {"resume": own, "with Python's start and imports": whole}
    report(f"\nResume after SIGKILL in a call, working copy kept, {files:,} files.", seconds)
    verdict("Resume", f"{median(own):.2f} s", "under 1 s", median(own) < 1)


def restore(top: Path, files: int) -> None:
    tree, place = make_tree(top / "restored", files), top / "restore"
    run(place, "crashes", "--source", tree, files=files)
    empty = (place / f"empty{number}" for number in itertools.count())

    def synced(trial: Callable[[], float]) -> Callable[[], float]:
        return lambda: os.sync() or trial()

    trials = {
        "outlast": synced(lambda: resumed(place, files, "--workdir", next(empty))[0]),
        "cp -a": synced(lambda: timed("cp", "-a", tree, next(empty))),
    }
    seconds = sample(trials, 7)  # The disk makes this one noisy.
    report(f"\nResume with no working copy, {files:,} files.", seconds)
    ratio = median(seconds["outlast"]) / median(seconds["cp -a"])
    verdict("Restore", f"{ratio:.2f} times cp -a", "at most 1.5", ratio <= 1.5)


def large_file(top: Path, mib: int) -> None:
    source, place, rng = top / "large", top / "change", random.Random(0)
    source.mkdir()
    with (source / "large").open("wb") as file:
        file.writelines(rng.randbytes(1 << 20) for _ in range(mib))

    def stored() -> int:
        with closing(sqlite3.connect(place / ".outlast/store.db")) as database:
            return int(database.execute("SELECT total(length) FROM blobs").fetchone()[0])

    offset = rng.randrange(mib - 1 << 20)
    run(place, "small_change", "--source", source, "--detach", "--json", offset=offset)
    before = stored()
    seconds, memory = run(place, "small_change", offset=offset)
    added = stored() - before
    print(f"\n4 KB changed in a file of {mib:,} MiB, checkpointed in {seconds:.2f} s.")
    verdict("Stored", f"{added / 1000:.0f} KB", "under 256 KB", added < 256_000)
    verdict("The worker's peak memory", f"{memory / 1e6:.0f} MB", "under 200 MB", memory < 200e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"small": 1000, "large": 100_000, "restore": 20_000}
    for name, files in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=files, metavar="FILES")
    parser.add_argument("--mib", type=int, default=1024, help="the large file's size")
    given = parser.parse_args()
    if not 3 <= given.small < given.large or given.restore < 3 or given.mib < 2:
        parser.error("Give 3 files or more, more for --large than --small, and 2 MiB or more.")
    with tempfile.TemporaryDirectory() as directory:
        top = Path(directory)
        # First, since ext4 is slow to make files just after many have been deleted.
        restore(top, given.restore)
        trees = {n: make_tree(top / f"tree{n}", n) for n in (given.small, given.large)}
        resume(top, trees[given.large], given.large)
        print()
        checkpoints(top, trees)
        large_file(top, given.mib)


if __name__ == "__main__":
    main()
