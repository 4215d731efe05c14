"""Reading a run's files is refused at once, or can be stopped, however large they are."""

import asyncio
import sys
import threading
import traceback
from pathlib import Path

import pytest

import outlast as library
from outlast.store.blobs import Blobs
from tests.support.worker import wait_until


def test_a_huge_sparse_file_is_listed_and_written_but_its_patch_is_refused(outlast):
    @library.step(workspace=True)
    def grow() -> None:
        with (library.workspace() / "disk.img").open("wb") as file:
            file.truncate(10 << 30)

    library.run(library.task(lambda: grow(), name="grow")(), id="a")

    outlast("diff a --patch").refused("disk.img", "outlast files")
    assert "added   disk.img" in outlast("diff a").out
    outlast("files a out")
    assert (Path("out/disk.img").stat().st_size, Path("out/disk.img").stat().st_blocks) == (
        10 << 30,
        0,
    )


@pytest.mark.parametrize("verb", ["patch", "files"])
def test_the_work_ends_when_its_caller_is_cancelled(outlast, monkeypatch, verb):
    @library.step(workspace=True)
    def fill() -> None:
        for number in range(20):
            (library.workspace() / f"{number}").write_bytes(b"%d\n" % number * 50_000)

    library.run(library.task(lambda: fill(), name="fill")(), id="a")
    chunks, cancelled, get = [], threading.Event(), Blobs.get

    def slow_get(blobs, digest):
        if len(data := get(blobs, digest)) > 10_000:
            chunks.append(data)
            cancelled.wait()
        return data

    async def cancel():
        async with library.connect() as client:
            run = await client.get("a")
            work = asyncio.ensure_future(run.patch() if verb == "patch" else run.files("out"))
            await asyncio.to_thread(wait_until, lambda: chunks, "the first chunk to be read")
            work.cancel()
            await asyncio.wait([work])
            cancelled.set()
            await asyncio.to_thread(wait_until, no_thread_reads_files, "the work to end")

    monkeypatch.setattr(Blobs, "get", slow_get)
    asyncio.run(cancel())

    assert len(chunks) < 10


def no_thread_reads_files():
    stacks = map(traceback.extract_stack, sys._current_frames().values())
    return not any("outlast/workspace/" in frame.filename for stack in stacks for frame in stack)
