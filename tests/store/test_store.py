"""The contract that the runtime relies on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from outlast.state.entries import Created, Intent, Spent
from outlast.state.errors import LeaseLost, StoreAway, StoreDamaged, StoreFull
from outlast.state.request import Request
from outlast.store.facts import FactChange
from outlast.store.new_runs import NewRun
from outlast.store.queue import Offer
from outlast.store.rows import Commit, RunStatusRow
from tests.store.tools import HOSTILE, add, claim, commit, names, one_batch, send
from tests.support.worker import wait_until

pytestmark = pytest.mark.stores("sqlite", "postgres", "pgbouncer")


def test_a_live_workers_run_cannot_be_claimed(store):
    assert claim(store, "first")
    assert claim(store, "second") is None


def test_a_commit_with_a_stale_token_is_refused(store):
    stale = claim(store, "first", lease=-1)
    fresh = claim(store, "second")
    assert fresh.interruption.cause == "lease_expired"

    with pytest.raises(LeaseLost):
        commit(store, stale, 1, "stale").result()
    commit(store, fresh, 1, "fresh").result()
    with pytest.raises(LeaseLost):
        commit(store, stale, 1, "stale").result()
    assert names(store) == ["fresh"]


def test_a_commit_must_follow_the_previous_one(store):
    with pytest.raises(LeaseLost):
        commit(store, claim(store, "first"), 5).result()


@pytest.mark.parametrize("release", [False, True])
def test_a_commit_sent_again_lands_once(store, release):
    lease = claim(store, "first")
    for _ in range(2):
        commit(store, lease, 1, release=release).result()
    assert names(store) == ["e"]


def test_a_released_lease_commits_nothing_more(store):
    lease = claim(store, "first")
    commit(store, lease, 1, release=True).result()
    with pytest.raises(LeaseLost):
        commit(store, lease, 2).result()


def test_writes_that_arrive_together_share_a_transaction(store):
    with one_batch(store):
        writes = [store.writer.submit(lambda transaction: transaction) for _ in range(10)]
    assert len({id(write.result()) for write in writes}) == 1


def test_a_refused_commit_does_not_harm_the_others_in_its_batch(store):
    leases = {id: claim(store, "first", id=add(store, id)) for id in "abcdefg"}
    leases["c"] = leases["c"]._replace(token="stale")
    commit(store, leases["f"], 1, "f").result()  # As if its reply had been lost.
    with one_batch(store):
        sent = {id: commit(store, lease, 1, id) for id, lease in leases.items()}

    with pytest.raises(LeaseLost, match="'c'"):
        sent.pop("c").result()
    assert names(store, "c") == []
    for id, future in sent.items():
        future.result()
        assert names(store, id) == [id]


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("status", ["queued", "running"])
def test_a_claim_that_fails_gives_the_run_back(store, open_store, monkeypatch, status, lands):
    if status == "running":
        running = RunStatusRow("task", "running", None, None, 0)
        commit(store, claim(store, "silent", lease=-1), 1, status=running).result()
        store.liveness.discover()
    transaction = store.database.transaction

    @contextmanager
    def failing():
        monkeypatch.setattr(store.database, "transaction", transaction)
        with transaction() as opened:
            yield opened
            if not lands:
                raise StoreAway("The commit failed.")
        raise StoreAway("The reply was lost.")

    monkeypatch.setattr(store.database, "transaction", failing)
    with pytest.raises(StoreAway):
        store.claim("r", "first", 60, ["queued", "running"]).result()

    other, offer = open_store(), Offer("offer", ["task"])

    def find():
        other.liveness.discover()
        return other.queue.due(offer, 9, other.now()) + other.queue.abandoned(
            offer, other.liveness.gone()
        )

    found = wait_until(find, "the run")
    assert [run.id for run in found] == ["r"]
    assert wait_until(lambda: claim(other, "second"), "a lease").run.status == status


def test_racing_claims_have_one_winner(store, open_store):
    rivals = [open_store() for _ in range(6)]
    for id in (add(store, f"run{number}") for number in range(10)):
        claims = [rival.claim(id, f"w{n}", 60, ["queued"]) for n, rival in enumerate(rivals)]
        [winner] = filter(None, (future.result() for future in claims))
        assert store.run(id).token == winner.token


def test_a_signal_key_sent_by_many_clients_at_once_lands_once(store, open_store):
    clients, run = [open_store() for _ in range(6)], store.run("r")
    for key in map(str, range(10)):
        posts = [client.inbox.post(run, Request("signal", {}), key) for client in clients]
        assert sum(bool(post.result()) for post in posts) == 1
    assert len(store.inbox.requests(run)) == 10


def test_a_new_run_a_request_and_a_release_are_each_news_to_another_client(store, open_store):
    count, lease = open_store().database.change_count, claim(store, "first")
    for act in (
        lambda: add(store, "new"),
        lambda: store.inbox.post(lease.run, Request("pause", {})).result(),
        lambda: store.release(lease).result(),
    ):
        before = count()
        act()
        wait_until(lambda before=before: count() != before, "the news")


@pytest.mark.parametrize("text", HOSTILE.values(), ids=HOSTILE)
def test_any_text_stays_text(store, text):
    data = text.encode() + bytes(range(256))
    store.create(NewRun(text, Created(name=text, parent="r", budget={text: 1}))).result()
    assert [run.id for run in store.queue.due(Offer("offer", [text, "NULL"]), 9, store.now())] == [
        text
    ]
    lease, entry = (
        claim(store, "first", id=text),
        Spent(name=text, call=2, spent={text: 2}, value=data, seq=2),
    )
    send(store, Commit(lease, 1, [entry], attached=[FactChange(text, text, data, text)])).result()
    posts = [store.inbox.post(lease.run, Request("signal", {}, data), text) for _ in range(2)]

    assert [bool(post.result()) for post in posts] == [True, False]
    assert store.entries(lease.run, 1) == [entry]
    assert store.families.children("r") == [text]
    assert store.families.limits(lease.run.key).exhausted == [(text, text, 2)]
    assert store.facts.get(text, text) == data
    assert store.facts.search(text, text, 9) in ([], [(text, data)])
    assert [run.id for run in store.runs()] == ["r", text]


def test_many_first_openers_agree(open_store):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: open_store().runs(), range(8))) == [[]] * 8


@pytest.mark.parametrize(
    "harm", ["UPDATE journal SET name = 'x' WHERE seq = 1", "DELETE FROM journal WHERE seq = 1"]
)
def test_a_damaged_journal_is_never_read_as_sound(store, sql, harm):
    commit(store, claim(store, "first"), 1).result()
    sql(harm)
    with pytest.raises(StoreDamaged, match="outlast check"):
        store.history(store.run("r"))


def intend(store, lease):
    return send(store, Commit(lease, 1, [Intent(name="pay", call=2, seq=2)]))


def test_a_late_write_never_shortens_a_lease(store):
    lease, seen_at = claim(store, "first"), store.run("r").worker_seen_at
    store.clock = lambda: seen_at - 100
    for write in lambda: intend(store, lease), lambda: store.heartbeat("first", 60):
        write().result()
        assert store.run("r").worker_seen_at == seen_at


def test_an_intent_that_had_landed_extends_the_lease_too(store):
    lease = claim(store, "first")
    intend(store, lease).result()
    later = store.now() + 100
    store.clock = lambda: later
    intend(store, lease).result()
    assert store.run("r").worker_seen_at == later


def test_a_worker_that_retires_with_a_run_in_hand_is_not_taken_for_dead(store):
    store.presence.enter("first")
    lease = claim(store, "first")
    store.retire("first").result()
    assert (store.interruption(store.run("r")), store.presence.known()) == (None, ["first"])

    store.release(lease).result()
    store.retire("first").result()
    assert (store.database.read("known_workers"), store.presence.known()) == ([], [])


def test_a_worker_with_no_row_may_still_act(store, sql):
    claim(store, "first")
    sql("DELETE FROM workers")
    assert claim(store, "second").interruption.cause == "lease_expired"


def test_a_commit_that_the_store_keeps_failing_does_not_stall_its_batch(store):
    mended = threading.Event()

    class Failing:
        def commit(self, transaction, now):
            if not mended.is_set():
                raise StoreFull("That row cannot be written.")

    bad, good = claim(store, "first"), claim(store, "first", id=add(store, "good"))
    with one_batch(store):
        held, other = commit(store, bad, 1, attached=[Failing()]), commit(store, good, 1)
    wait_until(other.done, "the other commit")
    assert (names(store, "good"), held.done()) == (["e"], False)
    mended.set()
    held.result()
