"""Nothing is reconciled, retried or rolled back while a thread that a body started still works."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import uvloop

import outlast
from outlast.runtime.execution import bodies

SLOW_S = 0.6


async def to_thread(pool, work):
    await asyncio.to_thread(work)


async def run_in_own_pool(pool, work):
    await asyncio.get_running_loop().run_in_executor(pool, work)


async def wrap_future(pool, work):
    await asyncio.wrap_future(pool.submit(work))


every_way = pytest.mark.parametrize(
    ("run_loop", "offload"),
    [
        pytest.param(
            loop.run,
            offload,
            id=f"{loop.__name__}-{offload.__name__}",
        )
        for loop in (asyncio, uvloop)
        for offload in (to_thread, run_in_own_pool, wrap_future)
    ],
)


class SlowBank:
    """The first request lands late: after SLOW_S, or as soon as a second one has overtaken it."""

    def __init__(self):
        self.log, self._overtaken = [], threading.Event()

    def pay(self):
        self.log.append("sent")
        if self.log.count("sent") == 1:
            self._overtaken.wait(SLOW_S)
        self._overtaken.set()
        self.log.append("landed")

    def find(self):
        if "landed" not in self.log:
            raise outlast.NotDone
        return "found"


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


@every_way
def test_an_effect_that_times_out_is_reconciled_after_its_thread(here, pool, run_loop, offload):
    bank = SlowBank()

    @outlast.effect(timeout=0.1, reconcile=bank.find)
    async def pay():
        await offload(pool, bank.pay)

    assert here.run_on(run_loop, outlast.task(pay)()) == "found"
    assert bank.log == ["sent", "landed"]


@every_way
def test_an_idempotent_effect_is_retried_after_its_thread(here, pool, run_loop, offload):
    bank = SlowBank()

    @outlast.step
    async def send():
        await offload(pool, bank.pay)

    @outlast.effect(timeout=0.2, idempotent=True)
    async def pay():
        await send()

    here.run_on(run_loop, outlast.task(pay)())
    assert bank.log == ["sent", "landed", "sent", "landed"]


@pytest.mark.parametrize("kind", ["def", "async"])
def test_a_def_effect_that_gives_up_on_its_pool_is_reconciled_after_the_thread(here, pool, kind):
    bank = SlowBank()

    @outlast.effect(reconcile=bank.find, retry=outlast.Retry(delay=0))
    def pay():
        pool.submit(bank.pay).result(timeout=0.1)

    async def on_the_loop():
        return pay()

    assert here.run(outlast.task(pay if kind == "def" else on_the_loop)()) == "found"
    assert bank.log == ["sent", "landed"]


@every_way
def test_a_workspace_step_is_rolled_back_after_its_thread(here, pool, run_loop, offload):
    rolled_back, written = threading.Event(), threading.Event()

    @outlast.step(workspace=True, timeout=0.1)
    async def download():
        path = outlast.workspace() / "half"

        def write():
            rolled_back.wait(SLOW_S)
            path.touch()
            written.set()

        await offload(pool, write)

    @outlast.step(workspace=True)
    def listing():
        rolled_back.set()
        assert written.wait(30)
        return [path.name for path in outlast.workspace().iterdir()]

    @outlast.task
    async def task():
        with suppress(TimeoutError):
            await download()
        return listing()

    assert here.run_on(run_loop, task()) == []


def test_an_effect_does_not_wait_for_other_work_in_the_pool_that_it_shares(here, pool):
    finished = threading.Event()
    unrelated = pool.submit(finished.wait, 30)

    @outlast.effect
    async def pay():
        await run_in_own_pool(pool, lambda: None)

    here.run(outlast.task(pay)())
    finished.set()
    assert unrelated.result() is True


async def wait_for(wait):
    with suppress(TimeoutError):
        await asyncio.wait_for(wait, SLOW_S)


async def timeout(wait):
    with suppress(TimeoutError):
        async with asyncio.timeout(SLOW_S):
            await wait


async def sleep_beside(wait):
    waiting = asyncio.create_task(wait)
    await asyncio.sleep(SLOW_S)
    waiting.cancel()


@pytest.mark.parametrize("give_up", [wait_for, timeout, sleep_beside])
@pytest.mark.parametrize(
    "run_loop",
    [
        pytest.param(asyncio.run, id="asyncio"),
        pytest.param(
            uvloop.run,
            id="uvloop",
        ),
    ],
)
def test_a_tasks_own_timer_keeps_the_run_on_its_worker(here, run_loop, give_up):
    entries = []

    @outlast.task
    async def task():
        entries.append(1)
        if len(entries) == 1:  # A run that left its worker is back when the wait times out.
            await give_up(outlast.receive("never", timeout=3))

    here.run_on(run_loop, task())
    assert entries == [1]


def test_an_effect_whose_own_pool_never_ends_is_left_in_doubt(here, pool, monkeypatch, caplog):
    monkeypatch.setattr(bodies, "WARN_AFTER_S", 0)
    monkeypatch.setattr(bodies, "OWN_POOL_S", 0.5)
    over = threading.Event()

    @outlast.effect(reconcile=lambda: pytest.fail("it was reconciled beside its thread"))
    def send():
        pool.submit(over.wait)
        raise ConnectionError

    try:
        assert here.run_to_park(outlast.task(send)()).reason == "in_doubt"
    finally:
        over.set()
    assert "waits for a thread that it left" in caplog.text


def test_a_run_is_not_suspended_between_its_own_timer_and_its_next_call(here):
    poll = outlast.step(lambda turn: turn, name="poll")

    @outlast.task
    async def task():
        stop = asyncio.create_task(outlast.receive("stop"))
        for turn in range(2):
            await asyncio.sleep(0.25)
            time.sleep(0.25)
            poll(turn)
        stop.cancel()

    here.run(task(), deadline=20)
    assert here.events("waiting") == []
