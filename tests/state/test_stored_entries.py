import tarfile
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from outlast.state.data import pack, unpack
from outlast.state.entries import CallHeader, Parked, Result, call_of
from outlast.state.stored_entries import MalformedEntry, from_stored, packed_meta

ROWS = "SELECT seq, time, kind, name, call, checkpoint, meta, value FROM journal"


def columns(entry):
    head = entry.seq, entry.time, entry.kind, entry.name, call_of(entry), entry.checkpoint
    return *head, packed_meta(entry), entry.value


def meaning(row):
    *head, meta, value = row
    return head, {"may_act": False} | unpack(meta), value


def test_every_entry_of_the_first_release_is_written_again_as_it_was(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "releases/0.1.0.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    rows = []
    for path in tmp_path.glob("*/store/store.db"):
        with closing(apsw.Connection(str(path))) as database:
            rows += database.execute(ROWS).fetchall()

    assert len({row[2] for row in rows}) == 32
    for row in rows:
        assert meaning(columns(from_stored(*row))) == meaning(row)


@pytest.mark.parametrize(
    ("entry", "keys"),
    [
        (Result(call=1, header=CallHeader(b"a", "step", "", None)), {"call"}),
        (Result(call=1, header=CallHeader(b"a", "step", "", 1, (), (b"b",))), {"call", "branch"}),
        (Parked(reason="diverged", unasked=[]), {"reason", "unasked"}),
        (Parked(reason="diverged", unordered=True), {"reason", "unordered"}),
    ],
)
def test_a_key_is_written_only_when_it_is_set(entry, keys):
    assert set(unpack(packed_meta(entry))) == keys
    assert from_stored(*columns(entry)) == entry


@pytest.mark.parametrize(
    ("kind", "call", "meta", "why"),
    [
        ("novel", None, {}, "unknown kind 'novel'"),
        ("done", None, {"novel": 1}, "the key 'novel' is unknown"),
        ("done", None, {"type": 1}, "'type' has the wrong type"),
        ("done", None, [], "malformed"),
        ("done", 3, {}, "'call'"),
        ("parked", None, {}, "'reason'"),
        ("result", None, {}, "names no call"),
        ("result", 7, {"call": [b"a"]}, "malformed"),
        ("failure", 7, {"error": {"type": "E"}}, "'message'"),
    ],
)
def test_what_is_no_entry_is_refused(kind, call, meta, why):
    with pytest.raises(MalformedEntry, match=f"entry 7 .*{why}"):
        from_stored(7, 0.0, kind, "", call, None, pack(meta), None)
