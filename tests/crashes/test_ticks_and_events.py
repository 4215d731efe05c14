"""A tick and an event each get one run, wherever a worker dies."""

import signal
from contextlib import closing
from functools import partial

import pytest

from tests.crashes.tasks import declaring
from tests.support.clock import HOUR
from tests.support.worker import wait_until

pytestmark = pytest.mark.stores


@pytest.fixture
def serve(world, clock):
    clock.advance_to((clock.now() // HOUR + 1) * HOUR + 1)  # No tick comes by itself.

    def serve(version=None, handles=False, **options):
        call = partial(declaring.serve, version, handles)
        worker = world.process(call, prepare=clock.install, **options)
        return worker.wait_until(lambda: declarers(world) or worker.points, "it registered")

    return serve


def declarers(world):
    with closing(world.open_store()) as store:
        return [row for row in store.database.read("declared_sets", now=0) if row[3]]


def ended(world, task, status, count):
    wait_until(lambda: len(world.client.list(status, task=task)) >= count, f"{count} {status}")
    return world.client.list(task=task)


@pytest.mark.parametrize("point", ["run added, uncommitted", "working"])
def test_each_tick_is_one_run_through_a_kill_and_among_workers(world, clock, serve, point):
    first = serve(1, kill_at=point)
    clock.advance(HOUR)
    wait_until(lambda: not first.is_alive(), "the kill")
    assert point in first.points
    for _ in range(3):
        serve(1)
    for ticks in (1, 2, 3):
        assert len(ended(world, "hourly", "failed", ticks)) == ticks
        clock.advance(HOUR)


def test_a_deploy_governs_while_the_old_worker_lives_and_while_it_drains(world, clock, serve):
    old = serve(1, hold_at="working")
    clock.advance(HOUR)
    old.wait_at("working")
    serve(2)
    wait_until(lambda: len(declarers(world)) == 2, "the deploy")
    clock.advance(HOUR)
    wait_until(lambda: world.trace.count("working") == 2, "the second tick")
    old.signal(signal.SIGTERM)
    wait_until(lambda: len(declarers(world)) == 1, "the drain")
    clock.advance(HOUR)
    wait_until(lambda: world.trace.count("working") == 3, "the third tick")
    assert (world.trace.values("working"), old.is_alive()) == ([1, 2, 2], True)


@pytest.mark.parametrize(
    "point", ["event raised, uncommitted", "event read", "run added, uncommitted"]
)
def test_an_event_is_one_run_through_a_kill_and_among_workers(world, serve, point):
    first = serve(handles=True, kill_at=point)
    world.queue(declaring.hourly(0))
    wait_until(lambda: not first.is_alive(), "the kill")
    assert point in first.points
    for _ in range(3):
        serve(handles=True)
    assert len(ended(world, "told", "done", 1)) == 1
    assert world.trace.values("told") == [["run", "failed"]]


def test_an_event_waits_for_a_worker_through_gc(world, serve):
    first = serve(handles=True)
    first.signal(signal.SIGKILL)
    wait_until(lambda: not first.is_alive(), "the kill")
    world.queue(declaring.hourly(0)).handle.cancel()
    world.client.gc()
    serve(handles=True).wait_at("told")
    assert world.trace.values("told") == [["run", "cancelled"]]
