"""outlast, with its defaults."""

import asyncio
import importlib
import itertools
from pathlib import Path

import outlast
from benchmarks.peers.job import Job, Work

PACKAGES = ("outlast", "apsw", "psycopg")
SETTINGS = "Defaults. Its tool that edits is a workspace step, and the one that pays an effect."
STYLES = {"sqlite": ("async", "threads"), "postgres": ("async", "threads")}


def serve(job: Job, work: Work) -> None:
    if job.mode in ("paced", "agent"):
        importlib.import_module(f"{__name__}_{job.mode}").serve(job, work)
    elif job.mode == "pay":
        asyncio.run(_pay(job, work))
    else:
        asyncio.run(execute(job, (_on_threads if job.style == "threads" else _loop)(work)()))


def connect(job: Job):
    return outlast.connect(job.address, workdir=Path(job.directory, "work"))


async def execute(job: Job, call) -> None:
    options = {"budget": {"tokens": 10**15}} if job.mode == "budget" else {}
    async with connect(job) as client:
        if job.runs == 1:
            await client.run(call, id=job.ids[0], **options)
        else:
            await asyncio.gather(*(client.start(call, id=id, **options) for id in job.ids))
            await client.work(concurrency=job.runs)


def steps(work: Work) -> tuple:
    charges = work.job.mode == "budget"

    async def body(step: int, message: str) -> str:
        if charges:
            outlast.spend(tokens=100)
        return work.step(step, message)

    return outlast.step(body, name="model"), outlast.step(body, name="tool")


def _loop(work: Work):
    calls = steps(work)

    @outlast.task(name="turns")
    async def turns() -> None:
        message = ""
        for step in itertools.count():
            message = await calls[step % 2](step, message)

    return turns


def _on_threads(work: Work):
    @outlast.step(name="model")
    def model(step: int, message: str) -> str:
        return work.step(step, message)

    @outlast.step(name="tool")
    def tool(step: int, message: str) -> str:
        return work.step(step, message)

    @outlast.task(name="turns")
    def turns() -> None:
        calls, message = (model, tool), ""
        for step in itertools.count():
            message = calls[step % 2](step, message)

    return turns


def _paying(work: Work):
    @outlast.step(workspace=True)
    async def edit() -> str:
        work.append(outlast.workspace() / "edits")
        return work.step(0, "")

    @outlast.effect
    async def pay(message: str) -> str:
        return work.step(1, message)

    @outlast.task(name="paying")
    async def paying() -> None:
        await steps(work)[0](2, await pay(await edit()))

    return paying


async def _pay(job: Job, work: Work) -> None:
    try:
        await execute(job, _paying(work)())
    except outlast.RunParked:
        async with connect(job) as client:
            state = await (await client.get(job.ids[0])).state()
        Path(job.directory, "stopped").write_text(f"parked as {state.reason}")


def edited_file(job: Job) -> Path:
    """The file that counts is the one in the run's workspace."""
    with outlast.sync.connect(job.address, workdir=Path(job.directory, "work")) as client:
        client.get(job.ids[0]).files(copy := Path(job.directory, "files"))
    return copy / "edits"
