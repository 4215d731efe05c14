"""Which workers' declarations are in force."""

import pytest

from outlast.store.declarations import Declaration, DeclaredSet
from outlast.store.upkeep import Upkeep

pytestmark = pytest.mark.stores


def version(*tasks, **rates):
    limits = (Declaration("limit", name, {"rate": rate}) for name, rate in rates.items())
    return DeclaredSet(frozenset(tasks), tuple(limits))


def register(store, worker, declared):
    store.declarations.register(worker, 60, declared).result()


def rates(store):
    return {name: data["rate"] for name, data in store.declarations.of("limit").items()}


def test_the_newest_set_governs_though_an_old_worker_restarts(store):
    register(store, "old", version("t", api=1, gone=1))
    register(store, "new", version("t", "u", api=2))
    register(store, "old again", version("t", api=1, gone=1))
    assert rates(store) == {"api": 2}


def test_a_set_stays_in_force_without_workers_and_a_rollback_replaces_it(store):
    old, new = version("t", api=1), version("t", api=2)
    for worker, declared in (("old", old), ("new", new)):
        register(store, worker, declared)
        store.declarations.withdraw(worker, declared).result()
    assert rates(store) == {"api": 2}
    register(store, "rolled back", old)
    assert rates(store) == {"api": 1}


def test_an_older_set_takes_over_from_one_whose_workers_are_silent(store):
    register(store, "old", version("t", api=1))
    register(store, "new", version("t", api=2))
    later = store.now() + 61
    store.clock = lambda: later
    store.declarations.governing("old")
    store.writer.submit(lambda _: None).result()
    assert rates(store) == {"api": 1}


def test_apps_that_share_no_task_keep_their_own(store):
    register(store, "shop", version("sell", till=1))
    register(store, "desk", version("answer", phone=2))
    assert rates(store) == {"till": 1, "phone": 2}


def test_gc_drops_unused_sets_but_an_old_worker_that_restarts_still_does_not_win(store):
    def with_content():
        return {name for kind, name, *_ in store.database.read("sets_and_declarations") if not kind}

    old, draining, new = (version("t", api=rate) for rate in (1, 2, 3))
    workerless = version("answer", phone=4)
    for worker, declared in ("old", old), ("draining", draining), ("new", new), ("w", workerless):
        register(store, worker, declared)
    store.declarations.withdraw("old", old).result()
    store.declarations.withdraw("w", workerless).result()

    Upkeep(store, lambda: None).forget_undeclared()
    assert with_content() == {draining.digest, new.digest, workerless.digest}

    register(store, "old again", old)
    assert rates(store) == {"api": 3, "phone": 4}
    store.declarations.withdraw("draining", draining).result()
    store.declarations.withdraw("new", new).result()
    assert rates(store) == {"api": 1, "phone": 4}
