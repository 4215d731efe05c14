"""Real processes of 0.1.0 that are still running when their store is migrated."""

from contextlib import closing

import pytest

import outlast
from tests.releases.upgrade import tasks
from tests.releases.upgrade.first_release import LEASE_S, FirstRelease

pytestmark = pytest.mark.long
on_both = pytest.mark.stores

ALL_PAYMENTS = ["deposit", "fee", "balance"]
GAVE_UP_THE_RUN = "Run 'run' is running."
"""0.1.0 logs a run's status when it stops executing the run."""
REFUSED_A_CLAIM = "a newer release of outlast has upgraded it, so upgrade this worker"


@pytest.fixture
def first_release(world):
    return FirstRelease(world)


def stored(world):
    """The run's lease and entries. The first call migrates the store."""
    with closing(world.open_store()) as store:
        run = store.run("run")
        return run.worker, run.token, store.entries(run, 0)


def migrate_under(old, world):
    """Migrates the store, lets the old worker go on, and sees that it changes nothing."""
    at_migration = stored(world)
    old.release()
    old.wait_for_log(GAVE_UP_THE_RUN)
    assert stored(world) == at_migration


def resume(world, job):
    run = world.start(job)
    return run, world.worker(run, lease=LEASE_S)


@on_both
def test_a_worker_in_a_step_commits_nothing_and_the_step_runs_again(world, first_release):
    first_release.queue(tasks.settle)
    with first_release.worker(hold_at="signing") as old:
        old.wait_at("signing")
        migrate_under(old, world)
        run, new = resume(world, tasks.settle())

        assert new.result() == new.number
        assert old.points == ["paid deposit", "signing"]
    assert run.files() == {"signatures": f"{new.number}\n"}
    assert world.bank.requests == ALL_PAYMENTS


@on_both
def test_a_step_that_outlasts_the_takeover_changes_nothing(world, first_release):
    first_release.queue(tasks.settle)
    with first_release.worker(hold_at="signing") as old:
        old.wait_at("signing")
        run = world.start(tasks.settle())
        new = world.worker(run, hold_at="signing").wait_at("signing")
        migrate_under(old, world)
        new.release()

        assert new.result() == new.number
    assert run.files() == {"signatures": f"{new.number}\n"}
    assert world.bank.requests == ALL_PAYMENTS


@on_both
def test_a_worker_in_an_effect_commits_nothing_and_reconcile_finds_the_effect(world, first_release):
    first_release.queue(tasks.settle)
    with first_release.worker(hold_at="paid fee") as old:
        old.wait_at("paid fee")
        migrate_under(old, world)
        run, new = resume(world, tasks.settle())

        assert new.result() == 0
        assert old.points == ["paid deposit", "signing", "paid fee"]
    assert run.recoveries() == ["lease_expired"]
    assert world.bank.requests == ALL_PAYMENTS


@on_both
def test_an_effect_that_nothing_can_reconcile_parks_its_run(world, first_release):
    first_release.queue(tasks.settle)
    with first_release.worker(hold_at="paid deposit") as old:
        old.wait_at("paid deposit")
        migrate_under(old, world)
        run, new = resume(world, tasks.settle())
        with pytest.raises(outlast.RunParked):
            new.result()
        assert run.pending() == [("pay", "in_doubt")]

        run.handle.resolve(run.state().pending[0].call, done="found by hand")
        world.worker(run).result()
    assert world.bank.requests == ALL_PAYMENTS


@on_both
def test_a_worker_that_commits_all_the_time_is_stopped_and_pays_nothing_twice(world, first_release):
    first_release.queue(tasks.pay_until_upgraded)
    with first_release.worker() as old:
        old.wait_at("paid order 20")
        migrate_under(old, world)
        _, new = resume(world, tasks.pay_until_upgraded())
        payments = new.result()
    assert world.bank.requests == [f"order {number}" for number in range(1, payments + 1)]


@on_both
def test_an_idle_worker_takes_no_run(world, first_release):
    with first_release.worker() as old:
        old.wait_for_log("settle")  # It names its tasks once it is ready.
        run = world.queue(tasks.settle())
        queued = stored(world)
        old.wait_for_log(REFUSED_A_CLAIM)
        assert stored(world) == queued

        new = world.worker(run)
        assert new.result() == new.number
        assert old.points == []
    assert world.bank.requests == ALL_PAYMENTS


@on_both
def test_what_a_client_starts_and_signals_is_kept(world, first_release):
    with first_release.client() as evaluate:
        assert world.client.list() == []
        assert evaluate("client.start(tasks.listen(), 'run').id") == "run"
        assert REFUSED_A_CLAIM in evaluate("client.get('run').signal('word', 'Hello.')")

    assert world.worker(world.start(tasks.listen())).result() == "Hello."


@on_both
def test_a_run_that_a_client_removes_frees_its_place_under_a_limit(world, first_release):
    limited = outlast.task(tasks.listen.fn, limit=outlast.Limit("one", concurrency=1))
    with first_release.client() as evaluate:
        world.client.start(limited(), "first")
        world.client.start(limited(), "second").signal("word", "Hello.")
        assert world.client.get("second").state().held_by == "one"
        assert evaluate("client.get('first').rm()") == "['first']"

    assert world.client.get("second").state().held_by is None


@on_both
def test_the_first_release_refuses_a_migrated_store_and_its_archives(world, first_release):
    first_release.queue(tasks.settle)
    world.client.get("run").export(world.directory / "run.outlast")

    assert "written by a newer release" in first_release.command("ls").stderr
    imported = first_release.command("import", "run.outlast", "--store", "other")
    assert "not an archive that this release of outlast reads" in imported.stderr
