"""Whether a pause or a fork takes longer with 2 GB of files than with 1 MB."""

import asyncio
import itertools
import os
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import outlast
from benchmarks.measure import report

ROUNDS = 9
SIZES = {"1 MB": (10, 100_000), "2 GB": (2000, 1_000_000)}
"""Files, and the bytes in each."""

working: list[asyncio.Event] = []


@outlast.step(workspace=True)
async def fill(files: int, size: int) -> None:
    for number in range(files):
        (outlast.workspace() / str(number)).write_bytes(os.urandom(size))


@outlast.step(workspace=True)
async def edit(turn: int) -> None:
    (outlast.workspace() / "notes").write_text(str(turn))
    working[-1].set()


@outlast.task
async def work(files: int, size: int) -> None:
    await fill(files, size)
    for turn in itertools.count():
        await edit(turn)
        await asyncio.sleep(0.02)


async def pause(client: outlast.Client, job: outlast.Job[None], id: str) -> float:
    """From the request until the run is paused and its lease is free, while it is editing."""
    working.append(asyncio.Event())
    running = asyncio.create_task(client.run(job, id=id))
    await working[-1].wait()
    await asyncio.sleep(0.1)
    run = await client.get(id)
    began = time.perf_counter()
    await run.pause()
    took = time.perf_counter() - began
    with suppress(outlast.RunParked):
        await running
    return took


def pack_bytes(store: Path) -> int:
    return sum(path.stat().st_size for path in (store / "packs").iterdir())


async def measure(store: Path) -> None:
    seconds, copied = defaultdict(list), 0
    async with outlast.connect(store) as client:
        for round, (id, size) in itertools.product(range(ROUNDS), SIZES.items()):
            seconds[f"pause, {id}"].append(await pause(client, work(*size), id))
            run, before = await client.get(id), pack_bytes(store)
            began = time.perf_counter()
            await run.fork(1, f"{id} fork {round}")
            seconds[f"fork, {id}"].append(time.perf_counter() - began)
            copied += pack_bytes(store) - before
            await run.resume()
    report("Pause and fork. Target: under 100 ms at either size.", dict(sorted(seconds.items())))
    print(f"Bytes of file content that the forks added: {copied}\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(measure(Path(directory)))


if __name__ == "__main__":
    main()
