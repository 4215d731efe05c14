import asyncio

import pytest

import outlast
from outlast.store.queue import Queue

pytestmark = pytest.mark.stores


def test_a_worker_claims_only_tasks_that_it_knows_and_show_says_so(fleet):
    known, unknown = (outlast.task(lambda: 1, name=name) for name in ("known", "unknown"))
    stranger = fleet.queue(unknown(), id="stranger")
    fleet.work(known)
    assert fleet.queue(known()).result() == 1
    assert (stranger.state().status, stranger.state().next[:11]) == ("queued", "outlast run")


def test_workers_share_the_queue_and_keep_to_their_concurrency(fleet):
    running, most, ran = set(), [0], []

    @outlast.step
    async def work(number):
        running.add(number)
        most.append(len(running))
        await asyncio.sleep(0.03)
        running.remove(number)
        ran.append(number)

    task = outlast.task(work)
    runs = [fleet.queue(task(number), id=str(number)) for number in range(30)]
    for _ in range(2):
        fleet.work(task, concurrency=3)
    for run in runs:
        run.result()
    assert sorted(ran) == list(range(30))
    assert 1 < max(most) <= 6


def test_five_crashes_with_no_new_checkpoint_park_the_run(fleet):
    tries = []

    @outlast.step
    def poison():
        tries.append(1)
        raise MemoryError

    run = fleet.start(outlast.task(poison)())
    state = fleet.until(run, "parked")
    assert (state.reason, len(tries)) == ("crash_loop", 5)
    run.resume()
    fleet.until(run, lambda state: state.status == "parked" and len(tries) == 10)


def test_a_clock_that_steps_back_during_a_search_loses_no_wake_up(fleet, monkeypatch):
    next_due, steps = Queue.next_due, []

    def stepping(queue, offer, after):
        fleet.advance(steps.pop() if steps and after >= wake_at else 0)
        return next_due(queue, offer, after)

    run = fleet.start(outlast.task(lambda: outlast.sync.sleep(3600))())
    wake_at = fleet.until(run, "waiting").wake_at.timestamp()
    monkeypatch.setattr(Queue, "next_due", stepping)
    steps.append(-2)
    fleet.advance(3600)
    fleet.until(run, "done")
    assert steps == []
