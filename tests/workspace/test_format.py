import os
import random
import tracemalloc

import pytest

from outlast.state.errors import StoreDamaged
from outlast.state.snapshot import Snapshot
from outlast.store.blobs import digest_of
from outlast.workspace import changes, write_files
from outlast.workspace.lists import put_list, read_list, unshared_items
from outlast.workspace.tree import HOME, WORKSPACE, empty_directory
from tests.workspace.bench import write


def store_list(bench, items):
    with bench.blobs.stage() as staged:
        digest = put_list(staged.put, items)
    bench.commit(staged)
    return digest


def test_three_edits_in_a_huge_list_store_and_compare_a_few_nodes(bench):
    old = [(b"%06d" % n, digest_of(b"%d" % n)) for n in range(100_000)]
    new = [(b"0", b"added"), *old[:40_000], *old[40_001:-1], (old[-1][0], b"edited")]
    before = store_list(bench, old)
    size = bench.stored()
    after = store_list(bench, new)
    olds, news = unshared_items(bench.blobs, before, after)

    assert bench.stored() - size < 40_000
    assert list(read_list(bench.blobs, after)) == new
    assert set(olds) ^ set(news) == set(old) ^ set(new)
    assert len(olds) < 800


@pytest.mark.parametrize(("first", "second"), [(0, 3000), (5, 3000), (3000, 100), (1, 2)])
def test_lists_of_different_heights_are_compared(bench, first, second):
    lists = [[(b"%06d" % n,) for n in range(count)] for count in (first, second)]
    olds, news = unshared_items(bench.blobs, *(store_list(bench, items) for items in lists))

    assert set(olds) ^ set(news) == set(lists[0]) ^ set(lists[1])


def test_an_insertion_in_a_large_file_stores_little_and_memory_stays_flat(bench, monkeypatch):
    monkeypatch.setattr("outlast.store.staging.PACK_SIZE", 1 << 20)
    data = random.Random(0).randbytes(40 << 20)
    copy = bench.open()
    write(copy.path, {"large": data})
    tracemalloc.start()
    bench.open(bench.checkpoint(copy))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    size = bench.stored()
    data = data[:9_000_000] + b"x" * 4000 + data[9_000_000:]
    write(copy.path, {"large": data})
    snapshot = bench.checkpoint(copy)

    assert peak < 20 << 20
    assert bench.stored() - size < 256 << 10
    assert digest_of((bench.open(snapshot).path / "large").read_bytes()) == digest_of(data)


def test_a_sparse_file_is_neither_read_nor_filled_in(bench):
    copy = bench.open()
    with (copy.path / "sparse").open("wb") as file:
        file.seek(1 << 39)
        file.write(b"middle")
        file.truncate(1 << 40)
    restored = bench.open(bench.checkpoint(copy)).path / "sparse"

    assert restored.stat().st_size == 1 << 40
    assert restored.stat().st_blocks * 512 < 1 << 20
    with restored.open("rb") as file:
        assert os.pread(file.fileno(), 8, (1 << 39) - 1) == b"\0middle\0"


def test_growth_follows_the_change_and_not_the_tree(bench):
    copy = bench.open()
    write(copy.path, {f"flat/{n}": str(n) for n in range(1000)})
    bench.checkpoint(copy)
    size = bench.stored()
    for turn in range(20):
        write(copy.path, {f"flat/{turn * 50}": f"turn {turn}"})
        bench.checkpoint(copy)

    assert bench.stored() - size < 20 * 6000


def test_a_check_names_only_the_snapshots_that_damage_reaches(bench):
    copy = bench.open()
    digests = []
    for files in ({"a": "1"}, {"dir/b": "lost"}, {"a": "2"}):
        write(copy.path, files)
        digests.append(bench.checkpoint(copy).digest)
    bench.sql("DELETE FROM blobs WHERE digest = ?", digest_of(b"lost"))

    assert list(bench.damaged(*digests)) == digests[1:]


FILE, DIRECTORY, SYMLINK = 0o100644, 0o40755, 0o120777
X = digest_of(b"x")


@pytest.mark.parametrize(
    "entries",
    [
        lambda inner: [(b"..", DIRECTORY, 0, 0, inner, b"")],
        lambda inner: [(b"../escaped", FILE, 0, 1, X, b"")],
        lambda inner: [(b"", DIRECTORY, 0, 0, inner, b"")],
        lambda inner: [(b"a", SYMLINK, 0, 0, b"..", b""), (b"a", DIRECTORY, 0, 0, inner, b"")],
        lambda inner: [(b"a", SYMLINK, 0, 0, b"\0", b"")],
        lambda inner: [(b"device", 0o20666, 0, 0, b"", b"")],
        lambda inner: [(b"wrong size", FILE, 0, 2, X, b"")],
        lambda inner: [(b"not a list", DIRECTORY, 0, 0, X, b"")],
        lambda inner: [(b"short", FILE)],
    ],
)
def test_a_forged_tree_is_refused(bench, tmp_path, entries):
    with bench.blobs.stage() as staged:
        inner = put_list(staged.put, [(b"escaped", FILE, 0, 1, staged.put(b"x"), b"")])
        top = empty_directory(WORKSPACE)._replace(content=put_list(staged.put, entries(inner)))
        snapshot = Snapshot(put_list(staged.put, [empty_directory(HOME), top]), 0, 0)
    bench.commit(staged)

    with pytest.raises(StoreDamaged):
        write_files(bench.blobs, snapshot, tmp_path / "out")
    assert not (tmp_path / "escaped").exists()
    assert snapshot.digest in bench.damaged(snapshot.digest)


def test_changes_count_content_kind_and_mode_but_not_times_or_the_home(bench):
    copy = bench.open()
    write(copy.path, dict.fromkeys(["edited", "mode", "touched", "x"], "1"))
    before = bench.checkpoint(copy)
    (copy.path / "x").unlink()
    (copy.path / "mode").chmod(0o700)
    write(copy.path, {"edited": "2", "touched": "1", os.fsdecode(b"x/\xff"): ""})
    write(copy.home, {"cache": ""})

    assert changes(bench.blobs, before, bench.checkpoint(copy)) == [
        ("edited", "modified"),
        ("mode", "modified"),
        ("x", "deleted"),
        ("x/\\xff", "added"),
    ]
