"""Commits of results, alone and in batches, and the limits that come back with them."""

import random

import pytest

from outlast.state.entries import CallHeader, Created, Event, Result
from outlast.state.errors import LeaseLost
from outlast.state.limits import Limits
from outlast.state.request import Request
from outlast.store.new_runs import NewRun
from outlast.store.rows import Commit
from outlast.store.sqlite.transaction import MOST_ROWS
from tests.store.tools import add, claim, one_batch, record_queries, send

pytestmark = pytest.mark.stores("sqlite", "postgres", "pgbouncer")

SIZES = {"few": (1, 10), "many": (MOST_ROWS, 10), "large": (2, 1 << 20)}


def results(lease, previous, count=1, size=10):
    rng, entries = random.Random(f"{lease.run.id} {previous}"), []
    for seq in range(previous + 1, previous + 1 + count):
        header, value = CallHeader(rng.randbytes(16), "step", "", None), rng.randbytes(size)
        entry = Result(name="s", call=seq, header=header, value=value)
        entry.seq, entry.time, entry.checkpoint = seq, seq + 0.5, seq - 1
        entries.append(entry)
    return Commit(lease, previous, entries)


def stored(store, id="r"):
    run = store.run(id)
    return run.seq, run.checkpoint, store.entries(run, 1)


def test_they_move_the_run_on_and_land_once(store):
    commit = results(claim(store, "first"), 1, count=3)
    for _ in range(2):
        send(store, commit).result()
    assert stored(store) == (4, 3, commit.entries)
    assert store.run("r").updated_at == 4.5


def test_an_entry_that_is_no_checkpoint_leaves_the_runs_as_it_was(store):
    lease = claim(store, "first")
    first = results(lease, 1).entries
    send(store, Commit(lease, 1, [*first, Event(name="e", seq=3)])).result()
    send(store, Commit(lease, 3, [Event(name="e", seq=4)])).result()
    assert stored(store)[:2] == (4, 1)


@pytest.mark.parametrize("entries", [True, False])
@pytest.mark.parametrize("fault", ["taken over", "released", "a gap"])
def test_one_that_is_out_of_date_is_refused(store, fault, entries):
    lease, previous = claim(store, "first", lease=-1), 2 if fault == "a gap" else 1
    if fault == "taken over":
        assert claim(store, "second")
    elif fault == "released":
        store.release(lease).result()
    commit = results(lease, previous) if entries else Commit(lease, previous, [], answers=[1])
    if (fault, entries) == ("released", False):
        send(store, commit).result()  # Nothing tells it from the release itself, sent again.
    else:
        with pytest.raises(LeaseLost):
            send(store, commit).result()
    assert stored(store) == (1, 0, [])


@pytest.mark.parametrize(("count", "size"), SIZES.values(), ids=SIZES)
def test_a_refusal_keeps_none_of_its_batch(store, count, size):
    leases = [claim(store, "first", id=add(store, id)) for id in "abc"]
    leases[-1] = leases[-1]._replace(token="stale")
    with pytest.raises(LeaseLost):
        store._commit([results(lease, 1, count, size) for lease in leases])
    assert [stored(store, id) for id in "abc"] == [(1, 0, [])] * 3


@pytest.mark.parametrize(("count", "size"), SIZES.values(), ids=SIZES)
def test_the_others_in_that_batch_then_land(store, count, size):
    commits = {
        id: results(claim(store, "first", id=add(store, id)), 1, count, size) for id in "abc"
    }
    commits["b"].lease = commits["b"].lease._replace(token="stale")
    with one_batch(store):
        sent = {id: send(store, commit) for id, commit in commits.items()}

    assert isinstance(sent.pop("b").exception(), LeaseLost)
    assert stored(store, "b") == (1, 0, [])
    for id, receipt in sent.items():
        receipt.result()
        assert stored(store, id) == (count + 1, count, commits[id].entries)


def charge(lease, previous, **spent):
    commit = results(lease, previous)
    commit.entries[0].spent, commit.wants_limits = spent, True
    return commit


def create(store, id, **fields):
    store.create(NewRun(id, Created(name="task", **fields))).result()
    return claim(store, "first", id=id)


def test_each_commit_of_a_batch_gets_the_limits_of_its_own_run_and_ancestors(store, monkeypatch):
    create(store, "top", budget={"usd": 3}, deadline=200.0)
    create(store, "top/middle", parent="top", deadline=100.0)
    child = create(store, "top/middle/child", parent="top/middle", budget={"usd": 9, "tokens": 5})
    sibling = create(store, "top/sibling", parent="top")
    thrifty, unasked = create(store, "thrifty", budget={"usd": 3}), claim(store, "first")
    commits = [charge(child, 1, usd=2, tokens=5), charge(sibling, 1, usd=1.5)]
    commits += [charge(thrifty, 1, usd=2), results(unasked, 1)]
    with one_batch(store):
        queries = record_queries(type(store.database), monkeypatch)
        sent = [send(store, commit) for commit in commits]

    assert [receipt.result() for receipt in sent] == [
        Limits((100, "top/middle"), [("top/middle/child", "tokens", 5), ("top", "usd", 3.5)]),
        Limits((200, "top"), [("top", "usd", 3.5)]),
        Limits(None, []),
        None,
    ]
    assert len(queries) == 1
    assert store.families.limits(child.run.key) == sent[0].result()


def test_a_commit_that_is_sent_again_is_charged_once_and_still_gets_its_limits(store):
    commit = charge(create(store, "spender", budget={"usd": 1}), 1, usd=1)
    for _ in range(2):
        assert send(store, commit).result() == Limits(None, [("spender", "usd", 1)])


def test_a_signal_appended_after_a_release_is_not_taken_for_the_last_holders_commit(store):
    lease = claim(store, "first")
    store.release(lease).result()
    signal = Request("signal", {"name": "word", "key": None})
    assert store.inbox.post_signal(store.run("r"), signal, 0.0).result() == 0

    with pytest.raises(LeaseLost):
        send(store, results(lease, 1)).result()
