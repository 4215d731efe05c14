"""Limits hold while their holders and their waiters are killed."""

import pytest

from tests.crashes.tasks.limited import calls_once, calls_twice, limited_ticket

pytestmark = pytest.mark.stores


def test_a_dead_workers_call_frees_its_place_though_nobody_takes_its_run(world):
    first, second = world.start(calls_once("a"), "a"), world.queue(calls_once("b"), "b")
    holder = world.worker(first, hold_at="inside a").wait_at("inside a")
    waiter = world.worker(second)
    assert second.wait_for("waiting", waiter).held_by == "one crashing call"
    assert world.trace.count("inside b") == 0

    holder.kill()

    assert waiter.result() == "b"
    assert world.worker(first).result() == "a"


def test_a_held_call_is_still_held_after_its_own_worker_is_killed(world):
    first, second = world.start(calls_once("a"), "a"), world.queue(calls_once("b"), "b")
    holder = world.worker(first, hold_at="inside a").wait_at("inside a")
    second.wait_for("waiting", waiter := world.worker(second))

    waiter.kill()
    waiter = world.worker(second)
    assert second.pending() == [("exclusive", "held")]
    holder.release()

    assert (holder.result(), waiter.result()) == ("a", "b")
    assert world.trace.count("inside b") == 1


def test_a_rate_counts_the_attempt_that_a_kill_cut_short(world):
    run = world.start(calls_twice())
    world.worker(run, kill_at="rationed").work_until_killed()

    state = run.wait_for("waiting", world.worker(run))

    assert state.held_by == "daily"
    assert world.trace.values("rationed") == [1, 1]


def test_a_killed_run_keeps_its_place_against_a_higher_priority(world):
    first = world.queue(limited_ticket("c", "first", waits=True), "first")
    world.serve(limited_ticket, kill_at="answer first").work_until_killed()
    second = world.queue(limited_ticket("c", "second"), "second", priority=9)

    worker = world.serve(limited_ticket)
    first.wait_for("waiting", worker)
    worker.wait_until(lambda: second.state().held_by, "the second was held")
    assert world.trace.count("answer second") == 0

    first.handle.signal("go")
    assert second.wait_for("done", worker).result == "second"


def test_the_newest_declaration_governs_also_on_an_old_worker(world):
    first = world.queue(limited_ticket("c", "first", waits=True), "first")
    second = world.queue(limited_ticket("c", "second"), "second")
    old = world.serve(limited_ticket)
    first.wait_for("waiting", old)
    old.wait_until(lambda: second.state().held_by, "the second was held")

    new = world.serve(limited_ticket, places=2)

    second.wait_for("done", new)
