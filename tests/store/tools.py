"""Short ways to use a store with no runtime above it."""

import random
import threading
from contextlib import contextmanager
from unittest import mock

from outlast.state.entries import Created, Event
from outlast.store.new_runs import NewRun
from outlast.store.receipt import Receipt
from outlast.store.rows import Commit
from tests.support.worker import wait_until

BULK = [random.Random(seed).randbytes(100_000) for seed in range(4)]

HOSTILE = {
    "quotes": """it's "so"'); SELECT 1; -- $$ {a,b}""",
    "backslashes": "\\' \\x41 \\\\ \\",
    "placeholders": "%s %b %(id)s 100% :id :now $1 ? {id} {rows} {",
    "longest": "".join(map(chr, random.Random(0).choices(range(0x20000, 0x2A000), k=512))),
}


def add(store, id):
    store.create(NewRun(id, Created(name="task"))).result()
    return id


def claim(store, worker, lease=60, id="r"):
    store.check_workers().result()
    return store.claim(id, worker, lease, ("queued", "running")).result()


def commit(store, lease, previous, name="e", **options):
    entry = Event(name=name, seq=previous + 1)
    return send(store, Commit(lease, previous, [entry], **options))


def send(store, commit):
    receipt = Receipt()
    store.commit(commit, receipt.settle)
    return receipt


def names(store, id="r"):
    return [entry.name for entry in store.entries(store.run(id), 1, 100)]


@contextmanager
def one_batch(store):
    """The writes that are submitted inside reach the writer together."""
    entered, proceed = threading.Event(), threading.Event()
    store.writer.submit(lambda _: (entered.set(), proceed.wait()))
    entered.wait()
    try:
        yield
    finally:
        proceed.set()


def stage(store, blobs, **options):
    with store.blobs.stage(**options) as staged:
        for data in blobs:
            staged.put(data)
    return staged


def keep(store, blobs, **options):
    store.writer.submit(stage(store, blobs, **options).commit).result()


def replace_pack(store, change):
    """Damages the only pack where it is kept. `change` gives its new bytes, or None."""
    storage, [name] = store.blobs.placement.storage(), store.blobs.packs.sizes()
    data = change(storage.get(name))
    storage.delete(name)
    if data is not None:
        storage.put(name, data)


def record_queries(kind, monkeypatch):
    """A list that grows with each read or transaction on any database of this class."""
    made = []
    read, transaction = kind.read, kind.transaction
    monkeypatch.setattr(kind, "read", lambda *a, **k: made.append(a[1]) or read(*a, **k))
    monkeypatch.setattr(
        kind, "transaction", lambda *a, **k: made.append("") or transaction(*a, **k)
    )
    return made


def count_calls(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def wait_for_calls(cls, method, count):
    with count_calls(cls, method) as spy:
        wait_until(lambda: spy.call_count >= count, f"{count} calls of {method}")
