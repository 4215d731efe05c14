"""Workers whose default executor is full, and workers that hold a waiting run in memory."""

import os
import signal

import pytest

from tests.crashes.tasks import branches

THREADS = min(32, os.cpu_count() + 4)


def test_other_runs_and_the_drain_go_on_while_steps_fill_the_default_executor(world):
    crowd = world.queue(branches.fill_the_default_executor(), id="crowd")
    tasks = branches.fill_the_default_executor, branches.quick
    worker = world.serve(*tasks, hold_at="downloading", grace=0.1)
    worker.wait_until(lambda: world.trace.count("downloading") >= THREADS, "it was full")

    assert world.queue(branches.quick()).wait_for("done", worker).result == "done"

    worker.signal(signal.SIGTERM)
    crowd.wait_for("queued", worker)
    worker.release()
    assert worker.exit_code() == 143


@pytest.mark.stores
@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_run_that_waits_in_memory_moves_on_when_its_worker_stops(world, number, exit_code):
    run, first = world.queue(branches.chat()), world.serve(branches.chat)
    run.wait_for("waiting", first)
    run.handle.signal("message", "one")
    first.wait_until(lambda: run.state().checkpoint == branches.HISTORY + 2, "it answered")
    run.wait_for("waiting", first)
    assert world.trace.count("entered") == 1

    first.signal(number)
    assert first.exit_code() == exit_code
    assert run.state().status == "waiting"
    run.handle.signal("message", "two")

    assert run.wait_for("done", world.serve(branches.chat)).result == ["one", "two"]
    assert world.trace.count("noted") == branches.HISTORY + 2
