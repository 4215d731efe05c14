"""A limit on the size of the worker's files stands for the full disk: it needs no privileges."""

import resource

import pytest

from tests.crashes.tasks import bulky, values
from tests.crashes.tasks.errand import async_errand, def_errand

ROOM = 8192
"""Enough for the trace and stderr, and less than the store has already."""


def limit_files(worker, size):
    _, hard = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (hard if size is None else size, hard))


def out_of_room_at(world, run, point):
    worker = world.worker(run, hold_at=point).wait_at(point)
    limit_files(worker, ROOM)
    worker.release()
    worker.wait_until(lambda: "goes on once" in worker.stderr, "it said that it cannot save")
    assert "full" in worker.stderr
    assert "confirmed" not in worker.points
    return worker


@pytest.mark.parametrize("errand", [async_errand, def_errand])
@pytest.mark.parametrize(
    ("tool", "point"), [("think", "thought A17"), ("edit", "edited A17"), ("parking", "paid A17")]
)
def test_a_result_is_held_until_there_is_room(world, errand, tool, point):
    run = world.start(errand(tool))
    worker = out_of_room_at(world, run, point)

    limit_files(worker, None)

    assert [worker.result()[0]] == world.trace.values("confirmed")
    assert world.trace.count(point) == 1
    assert run.recoveries() == []


def test_an_effect_does_not_start_until_its_intent_can_be_saved(world):
    run = world.start(async_errand("parking"))
    worker = out_of_room_at(world, run, "planned")
    assert world.bank.requests == []

    limit_files(worker, None)

    assert worker.result()[0] == "receipt for A17"
    assert world.bank.requests == ["A17"]


def test_bulky_files_are_held_until_there_is_room(world):
    run = world.start(bulky.build_image())
    worker = out_of_room_at(world, run, "built")

    limit_files(worker, None)

    worker.result()
    assert (run.checkout() / "image").read_bytes() == values.noise(bulky.SIZE)
    assert world.trace.count("built") == 1


def test_a_kill_while_the_disk_is_full_loses_only_the_call_that_was_held(world):
    run = world.start(async_errand("edit"))
    out_of_room_at(world, run, "edited A17").kill()

    _, files = world.worker(run).result()

    assert files["notes.txt"] == "start\nA17\n"
    assert (world.trace.count("edit start"), world.trace.count("edit A17")) == (1, 2)
