import signal
from collections import Counter

import pytest

from tests.crashes.tasks import lasting

pytestmark = pytest.mark.stores


def test_a_worker_that_is_already_up_finds_the_runs_of_a_killed_one(world):
    runs = [world.queue(lasting.one_step("slow"), id) for id in "abc"]
    doomed = world.serve(lasting.one_step, hold_at="slow")
    doomed.wait_until(lambda: world.trace.count("slow") == 3, "it had all three")
    other = world.serve(lasting.one_step, lasting.recall)
    world.queue(lasting.recall(), "only the other knows this").wait_for("done", other)
    assert "slow" not in other.points

    doomed.kill()

    for run in runs:
        assert run.wait_for("done", other).result == "finished"
        assert run.recoveries() == ["crash"]
    assert other.points.count("slow") == 3


def test_a_child_on_another_worker_spends_its_parents_budget_once(world):
    run = world.queue(lasting.thrifty_parent(), budget={"tokens": 100})
    tasks = lasting.thrifty_parent, lasting.spendthrift
    # It has no slot for the child, whose task it has learned by spawning it.
    world.serve(lasting.thrifty_parent, concurrency=1, kill_at="spawned").work_until_killed()
    world.serve(lasting.spendthrift, kill_at="child has its answer").work_until_killed()
    world.serve(*tasks, kill_at="parent has the result").work_until_killed()

    last = world.serve(*tasks)
    state = run.wait_for("parked", last)

    assert (state.reason, state.budget.spent) == ("budget", {"tokens": 110})
    assert (world.trace.count("child asked"), world.trace.count("parent asked")) == (1, 0)
    run.handle.resume(budget={"tokens": 200})
    assert run.wait_for("done", last).budget.spent == {"tokens": 111}


@pytest.mark.long
def test_a_parent_with_500_children_finishes_on_four_slots_through_a_kill(world):
    count, slots, tasks = 500, 4, (lasting.sum_of_squares, lasting.square)
    run = world.queue(lasting.sum_of_squares(count))
    world.serve(*tasks, concurrency=slots, kill_at="square 250").work_until_killed()

    world.serve(*tasks, concurrency=slots).wait_until(
        lambda: len({line.what for line in world.trace.lines() if "square" in line.what}) == count,
        "every child had run",
    )

    assert run.wait_for("done", world.workers[-1]).result == sum(n * n for n in range(count))
    executions = Counter(line.what for line in world.trace.lines() if "square" in line.what)
    assert count < executions.total() <= count + slots
    assert len(world.client.list(parent=run.id)) == count


def test_clean_up_after_a_cancel_goes_on_after_a_kill(world):
    run = world.queue(lasting.tidy())
    first = world.serve(lasting.tidy, hold_at="working", kill_at="refunded").wait_at("working")
    run.handle.cancel()
    first.work_until_killed()

    second = world.serve(lasting.tidy)
    run.wait_for("cancelled", second)

    def calls(worker):
        return [point for point in worker.points if point not in ("following", "draining")]

    assert calls(first) == ["working", "unlock", "refunded"]
    assert calls(second) == ["refunded", "say goodbye"]
    assert world.bank.payments == ["refund"]


@pytest.mark.long
def test_a_killed_workers_run_goes_before_a_long_queue(world):
    run = world.queue(lasting.one_step("orphan"))
    doomed = world.serve(lasting.one_step, hold_at="orphan").wait_at("orphan")
    doomed.signal(signal.SIGTERM)  # It takes no more, and waits for the call that it has.
    doomed.wait_at("draining")
    for number in range(300):
        last = world.queue(lasting.one_step("queued"), str(number))
    other = world.serve(lasting.one_step, concurrency=1, hold_at="queued").wait_at("queued")

    doomed.kill()
    other.release()

    last.wait_for("done", other)
    run.wait_for("done", other)
    assert [point for point in other.points if point in ("orphan", "queued")][-1] == "queued"


def test_a_killed_workers_child_is_found_by_a_worker_that_learns_its_task_later(world):
    run = world.queue(lasting.parent_beside_its_child())
    doomed = world.serve(lasting.parent_beside_its_child, hold_at="slow")
    doomed.wait_until(lambda: world.trace.count("slow") == 2, "both were running")
    doomed.kill()

    assert run.wait_for("done", world.serve(lasting.parent_beside_its_child)).result == "finished"
