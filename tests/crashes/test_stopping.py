"""SIGTERM and Ctrl-C."""

import signal

import pytest

from tests.crashes.tasks import slow

pytestmark = pytest.mark.stores
RECEIPT = "receipt for A17"

every_task = pytest.mark.parametrize(
    "task", [slow.awaiting, slow.blocking_the_loop, slow.in_a_thread], ids=lambda task: task.name
)
both_signals = pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name
)


def draining(world, run, point, number, **settings):
    worker = world.worker(run, hold_at=point, **settings).wait_at(point)
    worker.signal(number)
    return worker.wait_at("draining")


def check_clean_stop(worker, number, run):
    if number == signal.SIGINT:
        with pytest.raises(KeyboardInterrupt):
            worker.result()
    else:
        assert worker.exit_code() == 143
        assert worker.stderr == ""
    assert run.state().status == "queued"


def check_resumes(world, run, model_calls):
    assert world.bank.requests == []
    assert world.worker(run).result() == RECEIPT
    assert world.trace.count("think plan") == model_calls
    assert world.bank.requests == ["A17", "tip"]
    assert run.recoveries() == ["drain"]


@every_task
@both_signals
def test_a_call_in_flight_commits_within_the_grace_and_no_other_starts(world, task, number):
    run = world.start(task())
    first = draining(world, run, "think plan", number)

    first.release()

    check_clean_stop(first, number, run)
    check_resumes(world, run, model_calls=1)


@every_task
def test_a_call_that_outlasts_the_grace_is_left_for_the_next_worker(world, task):
    run = world.start(task())
    first = draining(world, run, "think plan", signal.SIGTERM, grace=0.1)

    check_clean_stop(first, signal.SIGTERM, run)
    check_resumes(world, run, model_calls=2)


@every_task
@both_signals
def test_a_second_signal_ends_the_grace(world, task, number):
    run = world.start(task())
    first = draining(world, run, "think plan", number)

    first.signal(number)

    check_clean_stop(first, number, run)
    check_resumes(world, run, model_calls=2)


def test_an_effect_in_flight_is_not_left_in_doubt(world):
    run = world.start(slow.paying())
    first = draining(world, run, "paid A17", signal.SIGTERM)

    first.release()

    check_clean_stop(first, signal.SIGTERM, run)
    assert world.worker(run).result() == RECEIPT
    assert world.bank.requests == ["A17"]


def test_a_follower_finishes_a_run_that_was_stopped_during_a_model_call(world):
    run = world.start(slow.awaiting())
    first = world.worker(run, hold_at="think plan", grace=0.1).wait_at("think plan")
    second = world.follower(run)

    first.signal(signal.SIGTERM)

    assert first.exit_code() == 143
    assert second.result() == RECEIPT
    assert world.bank.requests == ["A17", "tip"]
    assert run.recoveries() == ["drain"]


def test_stopping_a_follower_leaves_the_run_with_its_worker(world):
    run = world.start(slow.awaiting())
    first = world.worker(run, hold_at="think plan").wait_at("think plan")
    second = world.follower(run)

    second.signal(signal.SIGTERM)
    assert second.exit_code() == 143
    first.release()

    assert first.result() == RECEIPT
    assert run.recoveries() == []
