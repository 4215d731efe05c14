import io
import os
import random
import stat

import msgpack
import pytest
import zstandard

import outlast
from outlast.runtime.upkeep import archive
from outlast.runtime.upkeep.archive import BLOB, ENTRY, RUN
from outlast.state.errors import StoreDamaged, UsageError
from outlast.store.staging import digest_of
from tests.runtime.upkeep.tasks import BULK, data_at, noise, rewrite, sql, verdict, write_and_pay


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.outlast"


@pytest.fixture
def other(tmp_path):
    with outlast.sync.connect(tmp_path / "other") as client:
        yield client


@pytest.fixture
def records(world, file):
    world.client.run(rewrite([1, 2], 10), "run")
    world.client.get("run").export(file)
    return list(archive.records(io.BytesIO(file.read_bytes())))


def forge(file, records):
    """With a right hash, as anyone can make one."""
    with file.open("wb") as opened:
        writer = archive.Writer(opened)
        for record in records:
            writer.record(*record)
        writer.end()


def with_meta(records, of, **meta):
    for kind, body in records:
        if kind == ENTRY and (fields := msgpack.unpackb(body))[2] == of:
            fields[6] = msgpack.packb(msgpack.unpackb(fields[6]) | meta)
            body = msgpack.packb(fields)
        yield kind, body


def with_tree(records, name, depth):
    """Directories that each hold the one below twice."""
    blobs, digest = [], b""
    for names in [*[(name, b"z")] * depth, (b"home", b"workspace")]:
        blobs.append(msgpack.packb((0, [(n, stat.S_IFDIR, 0, 0, digest, b"") for n in names])))
        digest = digest_of(blobs[-1])
    added = [(BLOB, zstandard.compress(blob)) for blob in blobs]
    return [*with_meta(records, "result", snapshot=[digest, 0, 0]), *added]


@pytest.mark.long
def test_a_run_exported_in_mid_flight_resumes_elsewhere_with_its_ledger_keys(world, file, other):
    run = world.start(write_and_pay())
    first = world.worker(run, hold_at="paid").wait_at("paid")
    run.handle.export(file)
    first.kill()
    moved = other.import_(file)

    assert world.worker(run, store=world.directory / "other").result() == "receipt for A17"
    assert (world.bank.requests, world.bank.payments) == (["A17", "A17"], ["A17"])
    assert world.trace.count("wrote 1") == 1
    assert data_at(moved, world.directory, name="before") == noise(1, BULK)
    # It shared a --workdir, yet took none of the first run's working copies for its own.
    assert len(world.in_working_copies("before")) == 1


def test_a_pruned_rewound_fork_arrives_as_it_was(world, file, other):
    world.client.run(rewrite([1, 2, 3]), "run")
    fork = world.client.get("run").fork(2, "fork")
    world.client.gc(keep=2)
    fork.export(file)
    moved = other.import_(file)

    assert moved.state().model_dump(exclude={"next"}) == fork.state().model_dump(exclude={"next"})
    assert list(moved.log()) == list(fork.log())
    assert other.list() == world.client.list()[1:]
    assert data_at(moved, world.directory) == noise(2, BULK)
    with pytest.raises(UsageError, match="pruned"):
        data_at(moved, world.directory, 1)
    assert verdict(world.directory / "other").ok


def test_descendants_travel_together_or_not_at_all(records, file, other):
    child = [(RUN, b"run/a"), *with_meta(records[1:], "created", parent="run")]
    forge(file, [*with_meta(records, "created", parent="victim"), *child])
    other.start(rewrite([]), "run/a")
    with pytest.raises(UsageError, match="already has a run 'run/a'"):
        other.import_(file)
    other.get("run/a").rm()

    other.import_(file).export(file)
    other.get("run").rm()
    other.import_(file)
    assert [(run.id, run.parent) for run in other.list()] == [("run", None), ("run/a", "run")]


FORGERIES = {
    "no run": lambda r: [],
    "out of order": lambda r: [*r[:2], *r[3:]],
    "incomplete": lambda r: r[:-1],
    "does not descend": lambda r: [*r, (RUN, b"stranger"), *r[1:]],
    "ID is malformed": lambda r: [(RUN, b"a\x1b"), *r[1:]],
    "makes no sense": lambda r: with_meta(r, "result", call=[b"", "step", "", 999]),
    "an entry is malformed": lambda r: with_meta(r, "done", forget=[999]),
    "entry is malformed": lambda r: [*r, (ENTRY, msgpack.packb([[[]] * 9]))],
    "unknown kind": lambda r: [*r, (b"?", b"")],
    "one piece of compressed data": lambda r: [*r, (BLOB, zstandard.compress(bytes(5 << 20)))],
    "files and pieces in one snapshot": lambda r: with_tree(r, b"a", 100),
    "snapshot in it is incomplete or malformed": lambda r: with_tree(r, b"..", 1),
}


@pytest.mark.parametrize("why", FORGERIES)
def test_a_forged_archive_adds_no_run(records, file, other, why):
    forge(file, FORGERIES[why](records))
    with pytest.raises(UsageError, match=why):
        other.import_(file)
    assert other.list() == []


def test_journals_are_limited_by_their_expanded_size(records, file, other, monkeypatch):
    entry, _ = archive.read_entry(records[1][1])
    entry.value = zstandard.compress(msgpack.packb({"seeds": bytes(1 << 20)}))
    forge(file, [records[0], (ENTRY, archive.entry_record(entry, False))])
    monkeypatch.setattr(archive, "MAX_JOURNALS", 1 << 19)
    with pytest.raises(UsageError, match="bytes of journals"):
        other.import_(file)


@pytest.mark.usefixtures("records")
def test_any_changed_or_missing_byte_is_noticed(world, file, other):
    whole = file.read_bytes()
    for at in random.Random(0).sample(range(len(whole)), 40):
        for broken in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            file.write_bytes(broken)
            with pytest.raises(UsageError, match="Cannot import"):
                other.import_(file)
    assert other.list() == []
    assert sql(world.directory / "other", "SELECT count(*) FROM blobs") == [(0,)]


@pytest.mark.usefixtures("records")
def test_a_failed_export_leaves_every_file_as_it_was(world, file):
    run, before, names = world.client.get("run"), file.read_bytes(), os.listdir(world.directory)
    with pytest.raises(UsageError, match="not an archive"):
        run.export(world.store / "store.db")
    sql(world.store, "DELETE FROM blobs WHERE key = 1")
    with pytest.raises(StoreDamaged):
        run.export(file)

    assert (file.read_bytes(), sorted(os.listdir(world.directory))) == (before, sorted(names))


def test_an_import_mends_the_damaged_blobs_that_it_would_share(tmp_path):
    content = random.Random(1).randbytes(400_000)
    write = outlast.step(lambda: (outlast.workspace() / "f").write_bytes(content), workspace=True)
    outlast.run(outlast.task(write)(), id="r", store=tmp_path / "store")
    with outlast.sync.connect(tmp_path / "store") as client:
        client.get("r").export(tmp_path / "archive")
        [pack] = (tmp_path / "store" / "packs").iterdir()
        pack.write_bytes(pack.read_bytes()[:5000] + b"harm" + pack.read_bytes()[5004:])
        client.get("r").rm()
        client.import_(tmp_path / "archive").files(tmp_path / "out")
    assert (tmp_path / "out" / "f").read_bytes() == content
