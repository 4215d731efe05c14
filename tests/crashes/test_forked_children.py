"""A process that a step forks behaves as it would outside a run."""

import signal
from functools import partial

import pytest

from tests.crashes.tasks import forking

DEFAULT = repr(signal.SIG_DFL)


@pytest.mark.parametrize(
    "task", [forking.terminating_in_a_thread, forking.terminating_on_the_loop], ids=repr
)
def test_a_step_can_terminate_its_children(world, task):
    run = world.start(task())
    assert world.worker(run).result() == [-signal.SIGTERM] * 10
    assert run.recoveries() == []


@pytest.mark.parametrize(
    ("handler", "name"), [(signal.SIG_DFL, DEFAULT), (forking.own_handler, "own_handler")]
)
def test_a_child_has_the_applications_signal_handlers(world, handler, name):
    run = world.start(forking.looking_at_signals())
    assert world.worker(run, prepare=partial(forking.reset_signals, handler)).result() == {
        "handlers": [DEFAULT, "default_int_handler", name],
        "wakeup fd": -1,
        "blocked": [],
    }


def test_a_worker_that_has_forked_still_drains(world):
    run = world.start(forking.looking_at_signals())
    worker = world.worker(run, hold_at="forked", grace=0.1).wait_at("forked")
    worker.signal(signal.SIGTERM)
    assert (worker.exit_code(), run.state().status) == (143, "queued")


def test_a_child_is_outside_the_run(world):
    run = world.start(forking.calling_from_a_child())
    assert world.worker(run).result() == 9
    assert [output.name for output in run.state().outputs] == ["send_from_a_child"]


def test_a_child_that_exits_leaves_its_parents_run_alone(world):
    run = world.start(forking.exiting_from_a_child())
    assert (world.worker(run).result(), run.recoveries()) == (7, [])
