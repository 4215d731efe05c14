import time

import pytest

from tests.crashes.tasks import slow
from tests.crashes.tasks.errand import async_errand, def_errand
from tests.support import probes
from tests.support.world import FOR_EVER

pytestmark = pytest.mark.stores
SHORT = 0.2
"""A lease for a worker that is meant to lose it."""

RECEIPT = "receipt for A17"
EDITED = {"notes.txt": "start\nA17\n", "copy.txt": "start\nA17\n"}

# A thawed worker may learn of its loss from a heartbeat first, or from a refused commit.
either_way = pytest.mark.parametrize(
    "prepare", [None, probes.lose_heartbeats], ids=["heartbeats", "no heartbeats"]
)


def test_a_follower_takes_over_from_a_killed_worker_without_waiting_for_its_lease(world):
    run = world.start(slow.awaiting())
    first = world.worker(run, hold_at="think plan").wait_at("think plan")
    second = world.follower(run)
    assert world.trace.count("think plan") == 1

    first.kill()

    assert second.result() == RECEIPT
    assert world.bank.requests == ["A17", "tip"]
    assert run.recoveries() == ["crash"]


def test_only_one_of_several_followers_takes_over(world):
    run = world.start(slow.awaiting())
    first = world.worker(run, hold_at="think plan").wait_at("think plan")
    followers = [world.follower(run) for _ in range(3)]

    first.kill()

    assert [follower.result() for follower in followers] == [RECEIPT] * 3
    assert world.trace.count("think plan") == 2
    assert world.bank.requests == ["A17", "tip"]
    assert run.recoveries() == ["crash"]


@pytest.mark.long
def test_a_lease_holds_while_a_step_blocks_the_event_loop(world):
    lease = 2
    run = world.start(slow.blocking_the_loop())
    first = world.worker(run, hold_at="think plan", lease=lease).wait_at("think plan")
    second = world.follower(run)

    time.sleep(3 * lease)
    first.release()

    assert first.result() == second.result() == RECEIPT
    assert world.trace.count("think plan") == 1
    assert run.recoveries() == []


@pytest.mark.long
def test_a_live_worker_keeps_its_run_when_the_clock_steps_forward(world, clock):
    run = world.start(slow.awaiting())
    first = world.worker(run, hold_at="think plan", prepare=clock.install).wait_at("think plan")
    world.freeze(first)  # Well inside its lease, and it cannot win the race to be heard.
    second = world.follower(run, prepare=clock.install)

    clock.advance(2 * FOR_EVER)
    looks = second.points.count("following")
    run.handle.signal("something for it to look at")
    second.wait_until(lambda: second.points.count("following") > looks, "it looked again")
    first.thaw()
    first.release()

    assert first.result() == second.result() == RECEIPT
    assert run.recoveries() == []


@pytest.mark.long
def test_a_frozen_worker_loses_its_run_though_the_clock_steps_back(world, clock):
    run = world.start(slow.awaiting())
    clock.advance(FOR_EVER)
    frozen_at(world, run, "think plan", prepare=clock.install)

    assert world.worker(run).result() == RECEIPT
    assert run.recoveries() == ["lease_expired"]


def frozen_at(world, run, point, **options):
    """A worker that will go on from `point` as soon as it is thawed."""
    worker = world.worker(run, hold_at=point, lease=SHORT, **options).wait_at(point)
    world.freeze(worker)
    worker.release()
    return worker


@either_way
@pytest.mark.parametrize("errand", [async_errand, def_errand])
def test_the_result_of_a_thawed_worker_is_refused(world, errand, prepare):
    run = world.start(errand("think"))
    first = frozen_at(world, run, "thought A17", prepare=prepare)
    second = world.worker(run, hold_at="thought A17").wait_at("thought A17")

    first.thaw()
    first.wait_at("following")
    second.release()

    _stale, fresh = world.trace.values("thought A17")
    assert first.result()[0] == second.result()[0] == fresh
    assert "confirmed" not in first.points
    assert run.recoveries() == ["lease_expired"]


@either_way
@pytest.mark.parametrize("errand", [async_errand, def_errand])
def test_a_thawed_worker_starts_no_effect(world, errand, prepare):
    run = world.start(errand("parking"))
    first = frozen_at(world, run, "planned", prepare=prepare)
    second = world.worker(run, hold_at="planned").wait_at("planned")

    first.thaw()
    first.wait_at("following")
    assert world.bank.requests == []

    second.release()
    assert first.result()[0] == second.result()[0] == RECEIPT
    assert world.bank.requests == ["A17"]


@either_way
@pytest.mark.parametrize("errand", [async_errand, def_errand])
def test_a_thawed_worker_does_not_touch_the_files_of_the_new_one(world, errand, prepare):
    run = world.start(errand("edit"))
    first = frozen_at(world, run, "half edited A17", prepare=prepare)
    second = world.worker(run, hold_at="half edited A17").wait_at("half edited A17")

    first.thaw()
    first.wait_at("edited A17").wait_at("following")
    second.release()

    assert second.result() == ["A17", EDITED]
    assert run.files() == EDITED


def test_reconcile_is_not_asked_until_a_silent_worker_has_been_outwaited(world):
    lease = 1
    run = world.start(def_errand("reconciled"))
    frozen_at(world, run, "pay A17")

    assert world.worker(run, lease=lease).result()[0] == RECEIPT

    [taken] = (line for line in run.handle.log() if line.name == "queued")
    [asked] = world.trace.lines("reconcile A17")
    assert asked.time >= taken.time.timestamp() + lease


def test_a_payment_that_a_thawed_worker_sends_late_is_found_and_not_repeated(world, clock):
    run = world.start(def_errand("reconciled"))
    first = frozen_at(world, run, "pay A17", prepare=clock.install)
    second = world.worker(run)
    second.wait_until(
        lambda: any(line.name == "call.adopted" for line in run.handle.log()), "it met the effect"
    )

    first.thaw()
    first.wait_at("paid A17").wait_at("draining")
    second.kill()
    clock.advance(FOR_EVER + 1)  # It may have left the run to wait out the whole of its own lease.

    assert first.result()[0] == RECEIPT
    assert "reconcile A17" not in second.points
    assert world.bank.requests == ["A17"]
