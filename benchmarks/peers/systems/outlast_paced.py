"""outlast under an open load: each step is due at a set time, however late the others are."""

import asyncio
import itertools
import json
import time
from pathlib import Path

import outlast
from benchmarks.peers.job import Job, Work
from benchmarks.peers.systems.outlast import execute, steps

WARM_S = 0.5


def serve(job: Job, work: Work) -> None:
    """The job's style is the rate and the seconds. Leaves each step's times in the file `paced`."""
    rate, seconds = map(float, job.style.split())
    calls, numbers, times = steps(work), itertools.count(), []
    together, start = asyncio.Barrier(job.runs), []
    offered = round(rate * (WARM_S + seconds))

    @outlast.task(name="paced")
    async def paced() -> None:
        number, message = next(numbers), ""
        await together.wait()
        start.append(time.monotonic() + 0.1)
        for step, slot in enumerate(range(number, offered, job.runs)):
            due = start[0] + slot / rate
            if (early := due - time.monotonic()) > 0:
                await asyncio.sleep(early)
            called = time.monotonic()
            message = await calls[step % 2](step, message)
            if slot >= rate * WARM_S:
                times.append((due, called, time.monotonic()))
        if await together.wait() == 0:  # No run's ending gets in the way of another's steps.
            _leave(Path(job.directory, "paced"), times)

    asyncio.run(execute(job, paced()))


def _leave(path: Path, times: list) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(times))
    draft.rename(path)
