"""Whether the sandbox service keeps every acknowledged write through kills, and what it costs."""

import argparse
import os
import random
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from e2b import Sandbox

import outlast
from benchmarks.measure import report, sample
from benchmarks.sandbox import timed
from bootstrap import debian_image
from tests.e2b.conftest import Server

WRITES, KILLS, ROUNDS = 5501, 5, 5


def keeps_writes(server: Server, seed: int) -> None:
    """The server is killed, and its disk lost, at a random moment of some of the writes."""
    chance, sandbox = random.Random(seed), Sandbox.create(timeout=3600)
    doomed, began = set(chance.sample(range(WRITES), KILLS)), time.perf_counter()
    for number in range(WRITES):
        if number in doomed:
            (killer := threading.Timer(chance.uniform(0, 0.02), server.kill)).start()
        is_acknowledged = _write(sandbox, number)
        if number in doomed:
            killer.join()
            shutil.rmtree(server.workdir)
            server.start()
        if not (is_acknowledged or _write(sandbox, number)):
            raise SystemExit(f"Write {number} failed with the server up.")
    seconds = time.perf_counter() - began
    server.kill()
    shutil.rmtree(server.workdir)
    server.start()
    found = sandbox.commands.run("cat checkpoints/*/*", timeout=600).stdout.split()
    kept = len({*map(int, found)} & {*range(WRITES)})
    print(f"{kept:,} of {WRITES:,} writes kept through {KILLS + 1} kills, in {seconds:.0f} s\n")
    if kept != WRITES:
        raise SystemExit("Acknowledged writes were lost.")


def _write(sandbox: Sandbox, number: int) -> bool:
    try:
        sandbox.files.write(f"checkpoints/{number // 100}/{number}", f"{number}\n")
    except Exception:  # The SDK has several kinds for a server that has gone.
        return False
    return True


@outlast.task
async def commands() -> float:
    await outlast.shell("true")
    began = time.perf_counter()
    for _ in range(50):
        await outlast.shell("true")
    return (time.perf_counter() - began) / 50


def costs(top: Path) -> None:
    def copy() -> float:
        seconds = timed(lambda: subprocess.run(["cp", "-a", debian_image.ROOT, top / "copy"]))
        shutil.rmtree(top / "copy")
        return seconds

    def create() -> float:
        made: list[Sandbox] = []
        seconds = timed(lambda: made.append(Sandbox.create()))
        made[0].kill()
        return seconds

    small, large = Sandbox.create(timeout=3600), Sandbox.create(timeout=3600)
    report("Create", sample({"a sandbox": create, "cp -a of its template": copy}, ROUNDS))

    trials = {
        "through the SDK": lambda: (
            timed(lambda: [small.commands.run("true") for _ in range(50)]) / 50
        ),
        "outlast.shell": lambda: outlast.run(
            commands(), store=top / "shell", image=debian_image.ROOT
        ),
    }
    report("A command", sample(trials, 3))

    small.commands.run("head -c 1M /dev/urandom >data")
    large.commands.run("for n in $(seq 2000); do head -c 1M /dev/urandom >$n; done", timeout=1800)
    trials = {}
    for size, sandbox in {"1 MB": small, "2 GB": large}.items():
        trials[f"pause, {size}"] = lambda sandbox=sandbox: timed(sandbox.pause)
        trials[f"resume, {size}"] = lambda sandbox=sandbox: timed(lambda: sandbox.connect(3600))
    report("Pause and resume", sample(trials, ROUNDS))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sandbox_service", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed, template = parser.parse_args().seed, ("--template", f"base={debian_image.ROOT}")
    with (
        tempfile.TemporaryDirectory() as top,
        Server(Path(top, "server"), None, *template) as server,
    ):
        os.environ |= server.variables()
        keeps_writes(server, seed)
        costs(Path(top))


if __name__ == "__main__":
    main()
