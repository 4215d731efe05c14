import errno
import os
import random

import pytest
import zstandard

from outlast.state.errors import StoreDamaged, StoreError
from outlast.store.blobs import MAX_BLOB, digest_of
from tests.workspace.bench import Bench

BULK = [random.Random(seed).randbytes(100_000) for seed in range(4)]


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        yield bench


def stage(bench, blobs):
    with bench.blobs.stage() as staged:
        for data in blobs:
            staged.put(data)
    return staged


@pytest.mark.parametrize(("blobs", "packs"), [([b"", b"small"], 0), (BULK, 1)])
def test_blobs_exist_once_committed_and_only_bulk_makes_a_pack(bench, blobs, packs):
    staged = stage(bench, blobs)
    with pytest.raises(StoreDamaged, match="missing"):
        bench.blobs.get(digest_of(blobs[0]))
    bench.commit(staged)
    bench.commit(staged)
    bench.commit(stage(bench, blobs))

    assert [bench.blobs.get(digest_of(data)) for data in blobs] == blobs
    assert len(list(bench.packs.glob("*"))) == packs
    assert bench.damaged_blobs() == set()


def test_a_pack_and_its_name_are_synced_before_it_can_be_committed(bench, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    stage(bench, BULK)

    (pack,) = bench.packs.iterdir()
    assert [s.st_ino for s in synced] == [p.stat().st_ino for p in (pack, *pack.parents[:2])]
    assert synced[0].st_size == pack.stat().st_size


def test_a_full_disk_leaves_no_packs_and_a_second_try_works(bench, monkeypatch):
    def fsync(_):
        if len(os.listdir(bench.packs)) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr("outlast.store.staging.PACK_SIZE", 150_000)
        patched.setattr(os, "fsync", fsync)
        with pytest.raises(StoreError, match="No space left"):
            stage(bench, BULK)
    assert os.listdir(bench.packs) == []

    bench.commit(stage(bench, BULK))
    assert bench.blobs.get(digest_of(BULK[0])) == BULK[0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda pack: pack.unlink(),
        lambda pack: os.truncate(pack, 350_000),
        lambda pack: pack.write_bytes(pack.read_bytes()[:-9] + b"different"),
    ],
)
def test_a_damaged_pack_is_noticed(bench, damage):
    bench.commit(stage(bench, BULK))
    damage(*bench.packs.iterdir())

    with pytest.raises(StoreDamaged, match="outlast check"):
        bench.blobs.get(digest_of(BULK[-1]))
    assert len(bench.damaged_blobs()) == 1


def test_a_row_cannot_name_a_file_that_is_not_a_pack(bench):
    bench.commit(stage(bench, BULK))
    (pack,) = bench.packs.iterdir()
    pack.rename(bench.root / "store" / "other")
    bench.sql("UPDATE blobs SET pack = '../other'")

    with pytest.raises(StoreDamaged):
        bench.blobs.get(digest_of(BULK[0]))


def test_a_frame_cannot_expand_without_limit(bench):
    data = bytes(MAX_BLOB + 1)
    row = (digest_of(data), zstandard.compress(data))
    bench.sql("INSERT INTO blobs (digest, length, frame) VALUES (?, 1, ?)", *row)

    with pytest.raises(StoreDamaged):
        bench.blobs.get(digest_of(data))
