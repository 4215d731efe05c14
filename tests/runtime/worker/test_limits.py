"""Limits and priorities, with workers on threads. Those with real kills are in tests/crashes."""

import asyncio
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import pytest

import outlast
from outlast import Limit
from outlast.runtime.service import Service
from outlast.testing import ScratchClient

pytestmark = pytest.mark.stores

THREE = Limit("three at once", concurrency=3)
ONE = Limit("one call", concurrency=1)
EACH = Limit("each customer", concurrency=1, key="customer")
TWO_RUNS = Limit("two runs", concurrency=2)
BRISK = Limit("brisk", rate=5, per=0.3)
HOURLY = Limit("hourly", rate=2, per=3600)


class Gauge:
    def __init__(self):
        self.lock, self.now, self.most = threading.Lock(), Counter(), Counter()
        self.order, self.times = defaultdict(list), []

    @contextmanager
    def inside(self, key="", what=None):
        with self.lock:
            self.times.append(time.time())
            self.order[key].append(what)
            self.now[key] += 1
            self.most[key] = max(self.most[key], self.now[key])
        try:
            yield
        finally:
            with self.lock:
                self.now[key] -= 1


gauge = Gauge()


@pytest.fixture(autouse=True)
def _new_gauge():
    gauge.__init__()


@outlast.step(limit=THREE)
async def capped(number: int) -> int:
    with gauge.inside():
        await asyncio.sleep(0.02)
    return number


@outlast.effect(limit=THREE)
def capped_effect(number: int) -> int:
    with gauge.inside():
        time.sleep(0.02)
    return number


@outlast.step(workspace=True)
async def edit(number: int) -> int:
    return sum(await asyncio.gather(capped(number), capped(0)))


@outlast.task
async def mixed(count: int) -> int:
    calls = [capped(n) for n in range(count)]
    calls += [asyncio.to_thread(capped_effect, 100), edit(1000)]
    return sum(await asyncio.gather(*calls))


def test_steps_effects_and_calls_inside_workspace_steps_share_a_cap_across_workers(fleet):
    fleet.work(concurrency=3)
    fleet.work(concurrency=3)

    runs = [fleet.queue(mixed(4), id=f"r{n}") for n in range(6)]

    assert [run.result() for run in runs] == [1106] * 6
    assert gauge.most[""] <= 3
    assert len(gauge.times) == 6 * 7


def test_run_obeys_its_own_limit_and_fills_it(here):
    @outlast.step(limit=THREE)
    async def meet(number: int) -> None:
        with gauge.inside():
            await barrier.wait()

    @outlast.task
    async def meeting() -> None:
        await asyncio.gather(*map(meet, range(9)))

    barrier = asyncio.Barrier(3)
    here.run(meeting())

    assert gauge.most[""] == 3


@outlast.step(limit=BRISK)
async def ping(number: int) -> None:
    with gauge.inside():
        pass


@outlast.task
async def pings(count: int) -> None:
    await asyncio.gather(*map(ping, range(count)))


def test_no_window_holds_more_starts_than_the_rate(fleet):
    fleet.work()
    fleet.work()

    for run in [fleet.queue(pings(5), id=f"r{n}") for n in range(4)]:
        run.result()

    times = sorted(gauge.times)
    assert len(times) == 20
    assert min(b - a for a, b in zip(times, times[5:], strict=False)) >= 0.3


@outlast.step(limit=HOURLY, retry=outlast.Retry(attempts=2, delay=0))
async def flaky(number: int) -> None:
    with gauge.inside(what=number):
        if len(gauge.times) == 1:
            raise ConnectionError


@outlast.task
async def hourly() -> None:
    await flaky(1)
    await flaky(2)


def test_a_rate_counts_attempts_but_no_replays_and_its_wait_frees_the_worker(fleet):
    run = fleet.start(hourly())

    state = fleet.until(run, "waiting")
    assert state.held_by == "hourly"
    assert [(call.status, call.limit) for call in state.pending] == [("held", "hourly")]
    assert gauge.order[""] == [1, 1]

    fleet.advance(3606)
    run.result()
    assert gauge.order[""] == [1, 1, 2]


def test_a_scratch_client_waits_for_a_rate_on_its_own_clock():
    with ScratchClient() as client:
        run = client.start(hourly())
        client.advance(3599)
        assert run.state().held_by == "hourly"
        client.advance(2)
        assert run.state().status == "done"


@outlast.step
async def note(customer: str, text: str) -> None:
    with gauge.inside(customer, text):
        await asyncio.sleep(0.005)


@outlast.task(limit=[TWO_RUNS, EACH])
async def ticket(customer: str, text: str = "", waits: bool = False) -> None:
    await note(customer, text)
    if waits and await outlast.receive("go") == "fail":
        raise ValueError


def test_runs_of_one_key_begin_one_at_a_time_by_priority_and_then_in_order(fleet):
    runs = [
        fleet.queue(ticket(customer, str(n)), id=f"{customer}{n}", priority=int(n == 3))
        for n in range(5)
        for customer in "abc"
    ]

    fleet.work()
    fleet.work()
    for run in runs:
        run.result()

    assert gauge.order == {customer: [*"30124"] for customer in "abc"}
    assert set(gauge.most.values()) == {1}


@pytest.mark.parametrize("how", ["done", "fail", "cancel", "rm"])
def test_a_waiting_or_paused_run_keeps_its_place_until_it_ends_and_blocks_no_other_key(fleet, how):
    first = fleet.start(ticket("a", waits=True), id="first")
    fleet.until(first, "waiting")
    second = fleet.queue(ticket("a"), id="second")
    first.pause()

    fleet.queue(ticket("b"), id="other").result()
    state = fleet.until(second, lambda state: state.held_by)
    assert (state.status, state.held_by) == ("queued", "each customer")

    if how in ("cancel", "rm"):
        getattr(first, how)()
    else:
        first.resume()
        first.signal("go", how)
    second.result()


def test_a_failed_run_queues_for_its_place_again_and_so_does_a_fork(fleet):
    first = fleet.start(ticket("a", waits=True), id="first")
    first.signal("go", "fail")
    fleet.until(first, "failed")
    second = fleet.queue(ticket("a", waits=True), id="second", priority=7)
    fleet.until(second, "waiting")

    first.resume()
    fork = second.fork(0, "fork")

    fleet.until(first, lambda state: state.held_by == "each customer")
    assert fleet.until(fork, lambda state: state.held_by == "each customer").priority == 7
    second.signal("go")
    fleet.until(fork, "waiting")
    assert first.state().status == "queued"


def test_run_does_not_wait_behind_a_run_that_no_worker_would_take(fleet):
    fleet.queue(ticket("a", "detached"), id="detached", priority=5)

    fleet.client.run(ticket("a", "here"), id="here")

    assert gauge.order["a"] == ["here"]


def test_run_waits_for_a_place_that_a_workers_run_has(fleet, here):
    first = fleet.queue(ticket("a", "first", waits=True), id="first")
    threads = [threading.Thread(target=here.run, args=(ticket("a", "first", True), "first"))]
    threads[0].start()
    fleet.until(first, "waiting")
    second = fleet.queue(ticket("a", "second"), id="second")
    threads.append(threading.Thread(target=here.run, args=(ticket("a", "second"), "second")))
    threads[1].start()
    fleet.until(second, lambda state: state.held_by)

    first.signal("go")
    for thread in threads:
        thread.join()

    assert gauge.order["a"] == ["first", "second"]


@outlast.task
async def plain(text: str, spawns: bool = False) -> None:
    await note("", text)
    if spawns:
        await outlast.spawn(plain(f"{text}'s child"), id="child")
        await outlast.continue_with(plain(f"{text} again"))


def test_a_higher_priority_is_taken_first_and_is_inherited(fleet):
    last = fleet.queue(plain("low"), id="low", priority=-1)
    fleet.queue(plain("usual"), id="usual")
    fleet.queue(plain("urgent", spawns=True), id="urgent", priority=10)

    fleet.work(concurrency=1)
    last.result()

    order = gauge.order[""]
    assert (order[0], order[-1]) == ("urgent", "low")
    assert order.index("urgent's child") < order.index("usual")
    assert [fleet.client.get(id).state().priority for id in ("urgent", "urgent/child")] == [10, 10]


@pytest.mark.parametrize("priority", [1.5, "high", True, 1001])
def test_a_bad_priority_is_refused(fleet, priority):
    with pytest.raises(outlast.UsageError, match="--priority 10"):
        fleet.queue(plain(""), priority=priority)


@outlast.step(limit=ONE)
async def only(number: int) -> int:
    return number


@outlast.step(limit=ONE)
async def around(waits: bool) -> int:
    if waits:
        await outlast.receive("go")
    return await only(1)


@outlast.effect
async def sends() -> int:
    return await only(2)


@outlast.task
async def nested(waits: bool = False, beside_effect: bool = False) -> int:
    return sum(await asyncio.gather(around(waits), *[sends()] if beside_effect else []))


def test_inner_calls_share_their_callers_place_and_a_suspension_frees_it(fleet):
    first = fleet.start(nested(waits=True), id="first")
    fleet.until(first, "waiting")

    assert fleet.queue(nested(), id="second").result() == 1
    first.signal("go")
    assert first.result() == 1


def test_a_call_inside_a_step_is_not_starved_of_their_rate_by_that_steps_restarts(fleet):
    seldom, began = Limit("seldom", rate=1, per=3), []  # Long enough for the run to be suspended.

    @outlast.step(limit=seldom)
    async def call(depth: int) -> None:
        began.append(depth)
        assert len(began) <= 3
        if depth:
            await call(depth - 1)

    @outlast.task(name="nested in one rate")
    async def task() -> None:
        await call(1)

    fleet.start(task()).result()
    assert began[-2:] == [1, 0]


def test_a_def_call_that_keeps_blocking_the_holder_of_its_place_fails_and_says_why(fleet):
    holding = []

    @outlast.step(limit=ONE)
    async def hold() -> None:
        holding[-1].set()
        await asyncio.Event().wait()

    blocking = outlast.step(lambda: None, name="blocking", limit=ONE)

    @outlast.step(limit=Limit("seldom", rate=1, per=3))  # Its wait costs `blocking` its turn.
    async def both() -> None:
        holding.append(asyncio.Event())
        holder = asyncio.create_task(hold())
        await holding[-1].wait()
        blocking()
        holder.cancel()

    @outlast.task(name="blocked for ever")
    async def task() -> None:
        await both()

    with pytest.raises(outlast.UsageError, match="blocking blocks the event loop"):
        fleet.start(task()).result()


def test_an_effect_gets_the_place_of_a_step_that_only_waits_beside_it(fleet):
    run = fleet.start(nested(waits=True, beside_effect=True))

    state = fleet.until(run, "waiting")

    assert [effect.status for effect in state.effects] == ["done"]
    run.signal("go")
    assert run.result() == 3


@outlast.task
async def middle() -> None:
    await (await outlast.spawn(tree(0))).result()


@outlast.task(limit=TWO_RUNS)
async def tree(depth: int, by_middle: bool = False) -> str:
    if by_middle:
        await outlast.receive("go")
    if depth:
        await (await outlast.spawn(middle() if by_middle else tree(depth - 1))).result()
    return "grown"


def test_result_raises_once_every_holder_waits_for_a_held_descendant(here):
    assert here.run(tree(1), id="fits") == "grown"

    with pytest.raises(outlast.UsageError, match="the limit 'two runs' holds back its descendant"):
        here.run(tree(2))


def test_only_one_of_the_deadlocked_holders_raises(fleet):
    fleet.work()
    runs = [fleet.queue(tree(1, by_middle=True), id=id) for id in "ab"]
    for run in runs:
        fleet.until(run, "waiting")

    for run in runs:
        run.signal("go")

    assert runs[0].result() == "grown"
    assert "would wait for ever" in fleet.until(runs[1], "failed").error.message


def test_the_service_lists_limits_and_what_waits_on_each(fleet):
    fleet.until(fleet.start(ticket("a", waits=True), id="first"), "waiting")
    fleet.until(fleet.queue(ticket("a"), id="second", priority=2), lambda state: state.held_by)

    async def limits():
        async with outlast.connect(fleet.store) as client:
            return {limit.name: limit for limit in await Service(client._worker).limits(5)}

    listed = asyncio.run(limits())

    each = listed["each customer"]
    assert (each.concurrency, each.key, each.holding, each.waiting) == (1, ["customer"], 1, 1)
    assert [(w.run, w.key, w.is_call, w.priority) for w in each.waiters] == [
        ("second", '["a"]', False, 2)
    ]
    assert (listed["hourly"].rate, listed["hourly"].waiters) == (2, [])


def test_an_imported_run_asks_again_for_the_place_that_its_call_waited_for(fleet, tmp_path):
    run = fleet.start(hourly())
    fleet.until(run, "waiting")
    run.export(tmp_path / "held.outlast")

    with outlast.sync.connect(tmp_path / "elsewhere") as client:
        client.import_(tmp_path / "held.outlast")
        client.run(hourly(), id="r")

    assert gauge.order[""] == [1, 1, 2]


@outlast.task(limit=EACH)
async def fragile(customer: str, fails: bool) -> None:
    await capped(0)
    if fails:
        raise ValueError
    await outlast.receive("never")


@pytest.mark.parametrize("how", ["resume", "fork"])
def test_cancel_does_not_wait_for_a_place(fleet, how):
    run = fleet.start(fragile("ann", True))
    fleet.until(run, "failed")
    holder = fleet.queue(fragile("ann", False), id="holder")
    fleet.until(holder, "waiting")
    if how == "fork":
        run = run.fork(1, "copy")
    else:
        run.resume()
    fleet.until(run, lambda state: state.held_by)

    run.cancel()

    assert run.state().status == "cancelled"
    assert "no clean-up ran" in run.state().error.message
    assert holder.state().status == "waiting"
