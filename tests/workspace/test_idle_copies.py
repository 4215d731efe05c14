import os

from outlast.workspace import idle_copies

MB = 1 << 20


def use(bench, uid, megabytes, limit=None):
    copy = bench.open(uid=uid)
    (copy.path / "data").write_bytes(bytes(megabytes * MB))
    bench.checkpoint(copy)
    if limit is not None:
        copy.close(idle_limit=limit * MB)
    return copy


def kept(bench):
    return sorted(os.listdir(bench.root / "work"))


def test_the_least_recently_used_copies_go_first_and_never_one_in_use(bench, monkeypatch):
    monkeypatch.setattr(idle_copies, "SLACK", 0)
    use(bench, "busy", 9)
    for age, uid in enumerate("abc"):
        use(bench, uid, 3, limit=10)
        os.utime(bench.root / f"work/{uid}/0/outlast.lock", (age, age))
    use(bench, "a", 3, limit=10)
    assert kept(bench) == ["a", "b", "busy", "c"]

    use(bench, "d", 3, limit=10)
    assert kept(bench) == ["a", "busy", "c", "d"]

    use(bench, "huge", 11, limit=10)
    assert kept(bench) == ["a", "busy", "c", "d"]


def test_a_copy_that_a_killed_worker_left_is_measured(bench):
    left = use(bench, "left", 8)
    os.close(left.lock_fd)
    left.lock_fd = -1
    os.utime(bench.root / "work/left/0/outlast.lock", (0, 0))

    use(bench, "new", 3, limit=10)
    assert kept(bench) == ["new"]
