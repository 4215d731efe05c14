"""The contract that the runtime relies on."""

import threading
from concurrent.futures import ThreadPoolExecutor

import apsw
import pytest

from outlast.state.entry import Entry
from outlast.state.errors import LeaseLost, StoreDamaged, StoreError
from outlast.store.rows import Commit, NewRun
from outlast.store.sqlite import mounts
from outlast.store.store import Store

ANY = ("queued", "running")


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.create(NewRun("r", Entry("created", "task"))).result()
    yield store
    store.close()


def claim(store, worker, lease=60):
    return store.claim("r", worker, lease, ANY).result()


def commit(store, lease, previous, name="e", **options):
    entry = Entry("event", name, seq=previous + 1)
    return store.commit(Commit(lease, previous, 0, [entry], **options))


def names(store):
    return [entry.name for entry in store.entries(store.run("r"), 1, 100)]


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
    entered, proceed = threading.Event(), threading.Event()
    store.writer.submit(lambda _: (entered.set(), proceed.wait()))
    entered.wait()
    writes = [store.writer.submit(lambda transaction: transaction) for _ in range(10)]
    proceed.set()
    assert len({id(write.result()) for write in writes}) == 1


def test_many_processes_worth_of_first_openers_agree(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        stores = list(pool.map(Store, [tmp_path / "new"] * 8))
    for store in stores:
        assert store.runs() == []
        store.close()


def test_a_store_from_a_newer_release_is_refused(store, tmp_path):
    apsw.Connection(str(tmp_path / "store.db")).pragma("user_version", 999)
    with pytest.raises(StoreError, match=r"newer release.*Upgrade"):
        Store(tmp_path)


@pytest.mark.parametrize(
    "harm", ["UPDATE journal SET name = 'x' WHERE seq = 1", "DELETE FROM journal WHERE seq = 1"]
)
def test_a_damaged_journal_is_never_read_as_sound(store, tmp_path, harm):
    commit(store, claim(store, "first"), 1).result()
    apsw.Connection(str(tmp_path / "store.db")).execute(harm)
    with pytest.raises(StoreDamaged, match="outlast check"):
        store.history(store.run("r"))


@pytest.mark.parametrize("kind", ["nfs4", "virtiofs", "9p", "fuse.sshfs"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_store_on_a_shared_filesystem_is_refused(tmp_path, monkeypatch, kind, exists):
    directory = tmp_path / "a share" / "store"
    if exists:
        Store(directory).close()
    table = tmp_path / "mounts"
    table.write_text(f"/dev/a / ext4 rw 0 0\nhost:/x {tmp_path}/a\\040share {kind} rw 0 0\n")
    monkeypatch.setattr(mounts, "MOUNTS", table)

    with pytest.raises(StoreError, match=kind):
        Store(directory)
    Store(tmp_path / "local").close()


def test_a_database_that_was_emptied_is_not_taken_for_a_new_store(tmp_path):
    store = Store(tmp_path)
    store.presence.enter("worker")
    store.presence.leave("worker")
    store.close()
    (tmp_path / "store.db").write_bytes(b"")
    with pytest.raises(StoreDamaged):
        Store(tmp_path)
