"""A branch that sleeps between two calls is slow on replay too, and that is not a divergence."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
import uvloop

import outlast

NAP_S = 1.0
"""Longer than an impatient replay waits for a record, and then stands still."""

pytestmark = pytest.mark.usefixtures("impatient")
both_loops = pytest.mark.parametrize(
    "run_loop", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"]
)


async def one_sleep():
    await asyncio.sleep(NAP_S)


async def short_sleeps():
    for _ in range(20):
        await asyncio.sleep(NAP_S / 20)


async def sleep_in_a_thread():
    await asyncio.to_thread(time.sleep, NAP_S)


@both_loops
@pytest.mark.parametrize(
    ("nap", "mark"),
    [
        (one_sleep, outlast.step),
        (one_sleep, outlast.effect),
        (short_sleeps, outlast.step),
        (sleep_in_a_thread, outlast.step),
    ],
)
def test_a_run_resumes_though_one_branch_sleeps_while_another_works(here, run_loop, nap, mark):
    fetched = []

    @mark
    async def fetch(what):
        fetched.append(what)

    async def politely(rested):
        await fetch("page 1")
        await nap()
        await fetch("page 2")
        rested.set()

    async def busily(rested):
        await fetch("item 1")
        if "page 2" not in fetched:  # Only the timing differs on replay.
            await rested.wait()
        await fetch("item 2")
        here.crash_once()
        await fetch("item 3")

    @outlast.task
    async def task():
        rested = asyncio.Event()
        await asyncio.gather(politely(rested), busily(rested))

    with pytest.raises(MemoryError):
        here.run_on(run_loop, task())
    here.run_on(run_loop, task())
    assert sorted(fetched) == ["item 1", "item 2", "item 3", "page 1", "page 2"]


def test_a_def_task_resumes_though_one_of_its_threads_sleeps(here):
    fetched, rested = [], threading.Event()
    fetch = outlast.step(lambda what: fetched.append(what), name="fetch")

    def politely():
        fetch("page 1")
        time.sleep(NAP_S)
        fetch("page 2")
        rested.set()

    @outlast.task
    def task():
        with ThreadPoolExecutor() as pool:
            pages = pool.submit(copy_context().run, politely)
            fetch("item 1")
            assert rested.wait(30)  # On replay it is set already.
            here.crash_once()
            fetch("item 2")
            pages.result()

    here.run_to_crash(task())
    here.run(task())
    assert sorted(fetched) == ["item 1", "item 2", "page 1", "page 2"]


@both_loops
@pytest.mark.parametrize("interval", [0.01, 3600])
def test_a_branch_that_sleeps_for_ever_does_not_hide_a_divergence(here, run_loop, interval):
    clock, stamped = itertools.count(), []

    @outlast.step
    async def stamp(at):
        stamped.append(at)

    async def idle():
        while True:
            await asyncio.sleep(interval)

    @outlast.task
    async def task():
        idling = asyncio.create_task(idle())
        await stamp(next(clock))
        here.crash_once()
        idling.cancel()

    with pytest.raises(MemoryError):
        here.run_on(run_loop, task())
    with pytest.raises(outlast.RunParked):
        here.run_on(run_loop, task())
    assert (here.state().reason, stamped) == ("diverged", [0])
