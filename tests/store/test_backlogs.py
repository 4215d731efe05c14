"""The unread signals that a `continued` entry refers to."""

import random

import pytest

from outlast.state.entries import Cancellation, Carried, Continued, Result, Signal, SignalRef
from outlast.state.errors import StoreDamaged
from outlast.state.history import History
from outlast.store import backlogs
from outlast.store.rows import Commit
from tests.state.journals import append, header
from tests.store.tools import claim, send

pytestmark = pytest.mark.stores


class Run:
    """Commits entries, and reads its history again for each generation as a worker does."""

    def __init__(self, store):
        self.store, self.lease = store, claim(store, "first")
        self.reload()

    def reload(self):
        self.history = History(self.store.history(self.store.run("r")))

    def commit(self, *entries):
        previous = self.history.latest.seq
        append(self.history, *entries)
        send(self.store, Commit(self.lease, previous, list(entries))).result()

    def receive(self, name):
        signal = SignalRef(name, self.history.signals.next(name).seq)
        self.commit(result := Result(header=header("wait"), signal=signal))
        return result

    def start_afresh(self):
        self.history.carry_over(continued := Continued(name="task"))
        self.commit(continued)
        self.reload()

    def unread(self):
        return sorted((signal.seq, signal.name, signal.value) for signal in self.history.signals)


@pytest.mark.parametrize("seed", range(4))
def test_a_generation_begins_with_just_the_signals_that_the_last_left_unread(store, seed):
    rng, run, left = random.Random(seed), Run(store), {}
    for _ in range(15):
        run.commit(*(Signal(name=rng.choice("ab"), value=rng.randbytes(4)) for _ in range(4)))
        received = [run.receive(name) for name in "aaab" if run.history.signals.next(name)]
        run.commit(*(Cancellation(call=r.call) for r in received if rng.random() < 0.3))
        unread = run.unread()
        run.start_afresh()
        assert run.unread() == unread
        left[run.history.latest.seq] = unread

    for seq, unread in rng.sample(sorted(left.items()), len(left)):
        for base in (seq, 1):
            run.history = History(store.history(store.run("r"), seq, base))
            assert run.unread() == unread


def test_signals_that_the_first_release_copied_are_carried_on(store):
    run = Run(store)
    run.commit(*(signals := [Signal(name="a", value=bytes([n])) for n in range(4)]))
    first, second = run.receive("a"), run.receive("a")
    run.commit(Cancellation(call=first.call))
    run.commit(Continued(carried=Carried(1, signals={"a": list(run.history.signals)})))
    run.reload()
    run.commit(Signal(name="a", value=b"new"))
    run.start_afresh()

    assert second.signal.seq == signals[1].seq
    assert [value for *_, value in run.unread()] == [b"\0", b"\2", b"\3", b"new"]


def test_a_generation_neither_stores_nor_reads_its_backlog_again(store, monkeypatch):
    run, read = Run(store), []
    run.commit(*(Signal(name="a", value=bytes(1000)) for _ in range(300)))
    run.start_afresh()
    original = backlogs.from_row
    monkeypatch.setattr(backlogs, "from_row", lambda *row: read.append(row) or original(*row))
    run.receive("a")
    run.commit(Signal(name="a"))
    run.start_afresh()

    assert (len(run.unread()), len(read)) == (300, 1)
    [row] = store.database.read("turning_point", run=run.lease.run.key, until=1000)
    assert len(row[-2]) < 200


def test_a_missing_signal_is_noticed(store, sql):
    run = Run(store)
    run.commit(*(Signal(name="a") for _ in range(3)))
    sql("DELETE FROM journal WHERE seq = 3")
    with pytest.raises(StoreDamaged, match="2 of 3 unread signals"):
        run.start_afresh()
