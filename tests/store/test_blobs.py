"""Blobs, on every storage."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from outlast.runtime.upkeep.check import check_store
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.state.errors import StoreDamaged, StoreError, UsageError
from outlast.store.blobs import MAX_BLOB, digest_of
from outlast.store.pack_storage import cache
from outlast.store.placement import MARK
from tests.store.tools import BULK, keep, replace_pack, stage

pytestmark = pytest.mark.stores("sqlite", "postgres", "pgbouncer")
cached = pytest.mark.parametrize("place", ["bucket"], indirect=True)
named = pytest.mark.parametrize("place", ["directory", "bucket"], indirect=True)

DAMAGE = {
    "gone": lambda data: None,
    "emptied": lambda data: b"",
    "cut short": lambda data: data[:350_000],
    "changed": lambda data: data[:-9] + b"different",
}


@pytest.fixture(params=["own", "directory", "bucket"])
def place(request, tmp_path):
    if request.param == "bucket":
        return f"{request.getfixturevalue('minio').url}/{secrets.token_hex(4)}"
    return tmp_path / "blobs" if request.param == "directory" else None


@pytest.fixture
def store(open_store, place):
    return open_store(place)


def read(store, blobs):
    return [store.blobs.get(digest_of(data)) for data in blobs]


@pytest.mark.parametrize(("blobs", "packs"), [([b"", b"small"], 0), (BULK, 1)])
def test_blobs_exist_once_committed_and_only_bulk_makes_a_pack(store, open_store, blobs, packs):
    staged = stage(store, blobs)
    with pytest.raises(StoreDamaged, match="missing"):
        read(store, blobs)
    for _ in range(2):
        store.writer.submit(staged.commit).result()
    keep(store, blobs)

    assert read(store, blobs) == read(open_store(), blobs) == blobs
    assert open_store().blobs.get_many(map(digest_of, blobs)) == {digest_of(b): b for b in blobs}
    assert len(store.blobs.packs.sizes()) == packs
    assert check_store(store, ProgressMeter()).ok


@cached
def test_a_pack_of_several_parts_comes_back_whole(store, open_store):
    blobs = [secrets.token_bytes(1 << 20) for _ in range(5)]
    keep(store, blobs)
    assert read(open_store(), blobs) == blobs


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_pack_is_noticed(store, open_store, damage):
    keep(store, BULK)
    replace_pack(store, DAMAGE[damage])

    with pytest.raises(StoreDamaged, match="outlast check"):
        read(open_store(), BULK[-1:])
    assert not check_store(store, ProgressMeter()).ok  # Even where the cache has a sound copy.


@pytest.mark.stores("postgres")
def test_a_damaged_pack_is_mended_even_where_the_cache_has_a_sound_copy(store, open_store):
    keep(store, BULK)
    replace_pack(store, DAMAGE["changed"])
    keep(store, BULK, mend=True)
    assert read(open_store(), BULK) == BULK


@cached
@pytest.mark.stores("postgres")
@pytest.mark.parametrize("damage", [b"", bytes(500_000)], ids=["emptied", "changed"])
def test_a_damaged_copy_in_the_cache_is_fetched_again_for_every_reader(store, tmp_path, damage):
    keep(store, BULK)
    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            [copy] = (tmp_path / "work0/cache").iterdir()
            copy.write_bytes(damage)
            assert list(pool.map(read, [store] * 8, [BULK] * 8)) == [BULK] * 8


@cached
@pytest.mark.stores("postgres")
def test_the_cache_is_bounded(store, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1_000_000)
    blobs = [secrets.token_bytes(300_000) for _ in range(8)]
    for data in blobs:
        keep(store, [data])

    assert [*sorted(store.blobs.get_many(map(digest_of, blobs)).values())] == sorted(blobs)
    assert read(store, blobs) == blobs
    assert 0 < sum(copy.stat().st_size for copy in tmp_path.glob("work0/cache/*")) <= 1_000_000


def test_a_frame_cannot_expand_without_limit(open_store):
    store, data = open_store(), bytes(MAX_BLOB + 1)
    row = {"digest": digest_of(data), "pack": None, "start": None, "length": 1}
    with store.database.transaction() as transaction:
        transaction.write_many("add_blob", [row | {"frame": zstandard.compress(data)}])

    with pytest.raises(StoreDamaged):
        read(store, [data])


@pytest.mark.stores("sqlite", "postgres")
def test_a_store_refuses_another_place_for_its_blobs(store, open_store, place, tmp_path):
    keep(store, BULK)
    with pytest.raises(UsageError, match="Correct --blobs"):
        open_store(tmp_path / "elsewhere")
    assert not (tmp_path / "elsewhere").exists()
    assert read(open_store(place), BULK) == BULK


@named
@pytest.mark.stores("postgres")
def test_a_place_of_the_same_name_that_lacks_the_mark_is_refused_and_is_not_damage(
    store, open_store, place
):
    keep(store, BULK)
    replace_pack(store, DAMAGE["gone"])
    store.blobs.placement.storage().delete(MARK)

    other = open_store(place)
    for use in lambda: read(other, BULK), lambda: keep(other, [secrets.token_bytes(300_000)]):
        with pytest.raises(StoreError, match="Check the mount") as raised:
            use()
        assert not isinstance(raised.value, StoreDamaged)
    assert other.blobs.packs.sizes() == {}
