"""Whose runs may be taken. Only silence that a process has timed for itself counts."""

from types import SimpleNamespace

import pytest

from outlast.store import liveness
from outlast.store import store as store_module
from outlast.store.queue import Offer
from outlast.store.upkeep import upkeep_of
from tests.store.tools import claim

pytestmark = pytest.mark.stores

LEASE, DAY = 10, 86_400


@pytest.fixture
def rival(open_store, monkeypatch):
    """Another machine. `watch` moves its monotonic clock on, with a check every `every` seconds."""
    rival, elapsed = open_store(), [0.0]
    for module in liveness, store_module:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: elapsed[0]))

    def watch(seconds, every=1, meanwhile=lambda: None):
        for _ in range(seconds // every):
            elapsed[0] += every
            meanwhile()
            rival.check_workers().result()

    rival.watch = watch
    return rival


def step_clock(store, seconds):
    clock = store.clock
    store.clock = lambda: clock() + seconds


def test_a_clock_that_steps_forward_takes_no_run_from_a_live_worker(store, rival):
    claim(store, "first", LEASE)
    step_clock(rival, DAY)
    assert claim(rival, "second") is None

    rival.watch(3 * LEASE, meanwhile=lambda: store.heartbeat("first", LEASE).result())
    assert claim(rival, "second") is None


@pytest.mark.parametrize("step", [0, DAY, -DAY])
def test_a_silent_worker_keeps_its_run_for_one_lease_whatever_the_clock_does(store, rival, step):
    claim(store, "first", LEASE)
    rival.liveness.discover()
    rival.watch(LEASE // 2)
    step_clock(rival, step)
    rival.watch(LEASE // 2)
    assert claim(rival, "second") is None

    rival.watch(1)
    offer = Offer("offer", ["task"])
    assert [run.id for run in rival.queue.abandoned(offer, rival.liveness.gone())] == ["r"]
    assert claim(rival, "second").interruption.cause == "lease_expired"


def test_a_worker_that_is_heard_at_the_last_moment_keeps_its_run(store, rival):
    claim(store, "first", LEASE)
    rival.watch(LEASE + 2)
    assert rival.is_claimable(rival.run("r"))

    store.heartbeat("first", LEASE).result()
    assert rival.claim("r", "second", LEASE, ["queued"]).result() is None
    assert rival.queue.abandoned(Offer("offer", ["task"]), rival.liveness.gone()) == []


def test_time_out_of_touch_with_the_store_is_not_counted_as_silence(store, rival):
    claim(store, "first", LEASE)
    rival.watch(LEASE - 1)
    rival.watch(LEASE, every=LEASE)
    rival.watch(LEASE)
    assert claim(rival, "second") is None
    rival.watch(1)
    assert claim(rival, "second")


def test_a_clock_that_steps_forward_does_not_withdraw_a_live_workers_offer(store, rival):
    store.queue.offer("first", LEASE, Offer("offer", ["task"])).result()
    step_clock(rival, 2 * DAY)
    rival.retire("second").result()
    assert store.queue.is_served(store.run("r"))


@pytest.mark.parametrize("alive", [True, False])
def test_removing_a_run_waits_to_learn_whether_its_worker_lives(store, rival, monkeypatch, alive):
    claim(store, "first", LEASE)
    check, verdicts = rival.check_workers, []
    step_clock(rival, DAY)

    def a_second_passes():
        monkeypatch.setattr(rival, "check_workers", check)
        rival.watch(1, meanwhile=lambda: alive and store.heartbeat("first", LEASE).result())
        monkeypatch.setattr(rival, "check_workers", a_second_passes)
        return check()

    monkeypatch.setattr(rival, "check_workers", a_second_passes)
    with upkeep_of(rival, drops=True, waiting=lambda: None) as upkeep:
        upkeep.drop_family("r", lambda family: verdicts.extend(map(rival.is_claimable, family)))
    assert verdicts == [not alive]
