import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import pytest

import outlast
from outlast.runtime.scheduling.scheduler import Scheduler


@dataclass
class Reply:
    text: str


def test_a_long_sleep_gives_up_its_worker_and_wakes_on_time(fleet):
    @outlast.step(workspace=True)
    def touch():
        (outlast.workspace() / "kept").touch()

    @outlast.task
    async def task():
        touch()
        await outlast.sleep(3600)
        return outlast.step(lambda: (outlast.workspace() / "kept").exists(), workspace=True)()

    run = fleet.start(task())
    state = fleet.until(run, "waiting")
    assert 3590 < state.wake_at.timestamp() - fleet.now() <= 3600
    assert [(call.name, call.status) for call in state.pending] == [("sleep", "waiting")]
    assert (state.next, len(fleet.working_copies())) == (None, 1)

    fleet.advance(3600)
    assert run.result() is True


def test_signals_arrive_in_order_even_if_sent_first_and_a_repeated_key_is_dropped(fleet):
    @outlast.task
    async def task():
        return [(await outlast.receive("reply", type=Reply)).text for _ in range(3)]

    run = fleet.queue(task())
    run.signal("reply", Reply("one"), key="1")
    run.signal("other", "ignored")
    run.signal("reply", Reply("again"), key="1")
    run.signal("reply", {"text": "two"})
    fleet.work()
    assert fleet.until(run, "waiting").next.startswith("outlast signal r reply")
    run.signal("reply", Reply("again"), key="1")
    run.signal("reply", Reply("three"))
    assert run.result() == ["one", "two", "three"]
    with pytest.raises(outlast.OutlastError, match="is done"):
        run.signal("reply", Reply("late"))


def test_a_timeout_never_looks_like_a_signal_with_no_value(fleet):
    @outlast.task
    def task():
        seen = []
        for timeout in (0, 600, 600):
            try:
                seen.append(outlast.sync.receive("event", timeout=timeout))
            except TimeoutError:
                seen.append("timeout")
        return seen

    run = fleet.start(task())
    fleet.until(run, "waiting")
    fleet.advance(600)
    fleet.until(run, lambda state: state.checkpoint == 2 and state.status == "waiting")
    run.signal("event")
    assert run.result() == ["timeout", "timeout", None]


def test_a_signal_of_the_wrong_type_fails_the_call_that_takes_it(fleet):
    @outlast.task
    async def task():
        with pytest.raises(outlast.OutlastError, match=r"'reply'.*Reply"):
            await outlast.receive("reply", type=Reply)
        return await outlast.receive("reply")

    run = fleet.start(task())
    run.signal("reply", 1)
    run.signal("reply", 2)
    assert run.result() == 2


def test_a_signal_taken_by_the_loser_of_a_race_is_not_lost(fleet):
    @outlast.task
    async def task():
        waits = [asyncio.create_task(outlast.receive(name)) for name in "ab"]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        waits[1].cancel()
        await asyncio.wait(waits)
        return [waits[0].result(), await outlast.receive("b", timeout=0)]

    run = fleet.queue(task())
    run.signal("a", 1)
    run.signal("b", 2)
    fleet.work()
    assert run.result() == [1, 2]


def test_each_answer_reaches_its_own_approval(fleet):
    @outlast.task
    async def task():
        questions = [outlast.approval("Pay?"), outlast.approval("Pay?")]
        return await asyncio.gather(*questions, outlast.approval("Soon?", timeout=60))

    run = fleet.start(task())
    state = fleet.until(run, "waiting")
    first, second, third = state.pending
    assert (first.question, state.next.split(" --")[0]) == (
        "Pay?",
        f"outlast approve r {first.call}",
    )
    run.approve(second.call, deny=True)
    with pytest.raises(outlast.OutlastError, match="not an approval that is waiting"):
        run.approve(second.call)
    run.approve(first.call)
    fleet.advance(60)
    with pytest.raises(outlast.OutlastError):
        run.approve(third.call)
    assert run.result() == [True, False, False]


def test_a_step_that_only_waits_is_suspended_and_keeps_its_inner_results(fleet):
    ran = []

    @outlast.step
    async def outer():
        outlast.step(lambda: ran.append(1), name="inner")()
        return await outlast.receive("go")

    run = fleet.start(outlast.task(outer)())
    fleet.until(run, "waiting")
    run.signal("go", 5)
    assert (run.result(), ran) == (5, [1])


def test_a_run_is_not_suspended_while_its_own_timer_is_about_to_fire(fleet):
    @outlast.task
    async def task():
        with suppress(TimeoutError):
            await asyncio.wait_for(outlast.receive("never"), 0.4)
        return "timed out"

    assert fleet.start(task()).result() == "timed out"


@pytest.mark.parametrize(
    ("verdict", "result"),
    [({"done": "by hand"}, "by hand"), ({"retry": True}, "worked"), ({"fail": True}, "gave up")],
)
@pytest.mark.parametrize("status", ["retrying", "running"])
def test_a_person_settles_a_call_that_is_backing_off_or_in_flight(fleet, status, verdict, result):
    tries = []

    @outlast.step(retry=outlast.Retry(delay=3600, max_delay=3600))
    async def fetch() -> str:
        tries.append(1)
        if len(tries) > 1:
            return "worked"
        if status == "running":
            await asyncio.Event().wait()
        raise ConnectionError("down")

    @outlast.task
    async def task():
        with suppress(outlast.NotDone):
            return await fetch()
        return "gave up"

    run = fleet.start(task())
    resting = "waiting" if status == "retrying" else "running"
    [call] = fleet.until(run, lambda state: state.pending and state.status == resting).pending
    assert call.status == status
    assert status == "running" or (call.retry.rule["delay"], call.retry.error.message) == (
        3600,
        "down",
    )
    run.resolve(call.call, **verdict)
    assert run.result() == result


@pytest.mark.parametrize("mark", [outlast.effect, outlast.step(workspace=True)])
def test_a_wait_inside_an_effect_or_a_workspace_step_raises(here, mark):
    with pytest.raises(outlast.OutlastError, match="cannot be inside"):
        here.run(outlast.task(mark(lambda: outlast.sync.sleep(1)))())


def test_a_deadline_parks_a_waiting_run(fleet):
    run = fleet.start(outlast.task(lambda: outlast.sync.receive("go"))(), deadline=60)
    fleet.until(run, "waiting")
    fleet.advance(60)
    assert fleet.until(run, "parked").reason == "deadline"
    run.signal("go", 1)
    run.resume(deadline=60)
    assert run.result() == 1


def test_a_rewind_returns_signals_and_asks_approvals_afresh(fleet):
    @outlast.task
    async def task():
        return [await outlast.receive("word"), await outlast.approval("Sure?")]

    run = fleet.start(task())
    run.signal("word", "hello")
    for deny in (False, True):
        state = fleet.until(run, lambda state: state.status == "waiting" and state.outputs)
        run.approve(state.pending[0].call, deny)
        assert run.result() == ["hello", not deny]
        run.rewind(0)


def test_a_sleep_of_a_computed_length_keeps_its_first_time(fleet):
    lengths = iter(range(600, 10_000, 600))
    run = fleet.start(outlast.task(lambda: outlast.sync.sleep(next(lengths)))())
    fleet.until(run, "waiting")
    fleet.advance(600)
    fleet.until(run, "done")


def test_a_def_steps_long_wait_does_not_hold_the_workers_loop(fleet):
    ask = outlast.step(lambda: outlast.sync.approval("Go?"), name="ask")

    @outlast.task
    async def task():
        return ask()

    run = fleet.start(task())
    run.approve(fleet.until(run, "waiting").pending[-1].call)
    assert run.result() is True


def test_what_a_step_spent_counts_though_it_never_ends(fleet):
    @outlast.step
    async def pay_then_wait():
        outlast.spend(usd=1)
        await outlast.receive("never")

    run = fleet.start(outlast.task(pay_then_wait)())
    assert fleet.until(run, "waiting").budget.spent == {"usd": 1}


def test_a_run_that_waits_beside_its_own_timer_does_not_spin(here, monkeypatch):
    ticks, tick = [], Scheduler.tick
    monkeypatch.setattr(Scheduler, "tick", lambda self: (ticks.append(1), tick(self)))

    @outlast.task
    async def task():
        waiting = asyncio.create_task(outlast.sleep(3600))
        began = time.monotonic()
        await asyncio.sleep(1.5)
        waiting.cancel()
        return time.monotonic() - began

    seconds = here.run(task())
    assert 0 < len(ticks) < 30 * seconds


@pytest.mark.parametrize("then", ["its step returns", "the run continues"])
def test_the_loser_of_a_race_between_two_signals_stays_unread(fleet, then):
    async def race():
        waits = [outlast.receive("a"), outlast.receive("b")]
        _, [loser] = await outlast.wait_tasks(waits, return_when=asyncio.FIRST_COMPLETED)
        time.sleep(0.2)  # Its record is durable by now, and waits for its turn.
        loser.cancel()

    @outlast.task
    async def task(again=False):
        if then == "its step returns":
            await outlast.step(race)()
        elif not again:
            await race()
            outlast.now()
            await outlast.continue_with(task(True))
        return await outlast.receive("b", timeout=0)

    run = fleet.queue(task())
    run.signal("a", 1)
    run.signal("b", 2)
    fleet.work(task)
    assert run.result() == 2
