import errno
import os
import random
import signal
from contextlib import closing

import pytest

import outlast
from outlast.state.entries import Created
from outlast.state.errors import BlobsDropped, StoreDamaged, UsageError
from outlast.state.snapshot import Snapshot
from outlast.store.new_runs import NewRun
from outlast.store.pack_storage import directory
from outlast.store.packs import Packs
from outlast.store.store import Store
from outlast.store.upkeep import Upkeep
from outlast.workspace.content import read_bytes
from outlast.workspace.tree import read_directory, read_root
from tests.runtime.upkeep import tasks
from tests.runtime.upkeep.tasks import BULK, data_at, noise, pack_bytes, rewrite, sql, verdict
from tests.support.outside import reach
from tests.support.worker import _fork_server


def finished(world, job, id="run", **options):
    world.client.run(job, id, **options)
    return world.client.get(id)


def half_dead_pack(world, id="run", seed=0):
    """A run whose first pack holds `kept`, and a `data` that only checkpoint 0 has."""
    source = world.directory / f"source-{id}"
    source.mkdir()
    (source / "kept").write_bytes(noise(1000 + seed, BULK))
    (source / "data").write_bytes(noise(2000 + seed, BULK))
    return finished(world, rewrite([3000 + seed], 10), id, source=source)


@pytest.mark.long
def test_growth_is_linear_and_pruning_frees_space(world):
    sizes = [world.client.gc().bytes_after]
    for id, seeds in ("short", range(5000, 5200)), ("long", range(1, 2001)):
        run = finished(world, rewrite([*seeds], 4000), id)
        sizes.append(world.client.gc().bytes_after)
    assert sizes[2] - sizes[1] < 11 * (sizes[1] - sizes[0])

    world.client.gc(keep=10)

    assert sum(file.stat().st_size for file in world.store.glob("store.db*")) < sizes[2] / 5
    for at in range(1991, 2001):
        assert data_at(run, world.directory, at) == noise(at, 4000)
    assert len(run.state().outputs) == 2000


def test_keep_spares_the_snapshot_in_force_and_the_rest_are_called_pruned(world):
    run = finished(world, rewrite([1, 2, 3], thoughts=3))
    assert world.client.gc(keep=5).pruned == 1
    assert data_at(run, world.directory, 2) == noise(2, BULK)
    assert world.client.gc(keep=2).pruned == 1
    assert data_at(run, world.directory, 5) == noise(3, BULK)
    assert pack_bytes(world.store) < 1.1 * BULK

    for ask in (
        lambda: data_at(run, world.directory, 2),
        lambda: run.diff(2),
        lambda: run.patch(2),
        lambda: run.rewind(2),
        lambda: run.fork(2, "copy"),
    ):
        with pytest.raises(UsageError, match="pruned"):
            ask()
    assert (verdict(world.store).ok, verdict(world.store).pruned) == (True, 2)


@pytest.mark.parametrize(("to", "packs"), [(1, 1), (0, 0)])
def test_after_a_rewind_the_latest_snapshot_is_the_one_that_it_names(world, to, packs):
    run = finished(world, rewrite([1, 2]))
    run.rewind(to)
    world.client.gc(keep=1)

    assert len(os.listdir(world.store / "packs")) == packs
    assert not to or data_at(run, world.directory) == noise(1, BULK)
    assert verdict(world.store).ok


def test_half_done_files_are_kept_until_pruned_and_never_count_as_the_latest(world):
    run = world.start(rewrite([1, 2]))
    world.worker(run, kill_at="wrote 2").work_until_killed()
    world.worker(run, kill_at="wrote 2").work_until_killed()
    world.client.gc(keep=1)
    run.handle.files(world.directory / "half", half_done=True)
    assert (world.directory / "half" / "data").read_bytes() == noise(2, BULK)
    assert data_at(run.handle, world.directory) == noise(1, BULK)

    run.handle.rewind(1)
    world.client.gc(keep=1)
    with pytest.raises(UsageError, match="pruned"):
        run.handle.files(world.directory / "late", half_done=True)
    assert pack_bytes(world.store) < 1.1 * BULK


def test_the_store_refuses_an_entry_that_names_a_pruned_snapshot(world):
    run = finished(world, rewrite([1, 2], 10))
    old = bytes.fromhex(run.state(1).workspace.snapshot)
    world.client.gc(keep=1)

    with closing(Store(world.store)) as store:
        with pytest.raises(UsageError, match="pruned"):
            store.create(NewRun("late", Created(snapshot=Snapshot(old, 1, 10)))).result()
        assert store.run("late") is None


def test_a_partly_dead_pack_is_rewritten_under_a_reader(world, monkeypatch):
    run = half_dead_pack(world)
    kept = noise(1000, BULK)
    read = Packs.read

    def read_after_gc(*arguments):
        monkeypatch.setattr(Packs, "read", read)
        with outlast.sync.connect(world.store, workdir=world.workdir) as other:
            other.gc(keep=1)
        return read(*arguments)

    with closing(Store(world.store)) as store:
        [(digest,)] = sql(world.store, "SELECT snapshot FROM journal WHERE checkpoint = 1")
        _, entry = read_directory(store.blobs, read_root(store.blobs, digest)[1].content, 1)
        monkeypatch.setattr(Packs, "read", read_after_gc)
        assert b"".join(read_bytes(store.blobs, entry)) == kept
    assert pack_bytes(world.store) < 1.1 * BULK
    assert data_at(run, world.directory, name="kept") == kept


def test_a_snapshot_committed_just_before_the_sweep_keeps_blobs_that_were_dead(world, monkeypatch):
    finished(world, rewrite([1]), "old").rm()
    drop_blobs = Upkeep.drop_blobs

    def drop_after_a_commit(*arguments):
        outlast.run(rewrite([1]), "late", world.store)
        return drop_blobs(*arguments)

    monkeypatch.setattr(Upkeep, "drop_blobs", drop_after_a_commit)
    world.client.gc()

    assert data_at(world.client.get("late"), world.directory) == noise(1, BULK)


@pytest.mark.parametrize("found", [True, False])
def test_a_commit_is_refused_whole_once_gc_has_dropped_what_it_counts_on(world, found):
    with closing(Store(world.store)) as store:
        for last in (False, True) if found else (True,):
            with store.blobs.stage() as staged:
                staged.put(noise(1, BULK))
                staged.put(b"%d" % last)
            if not last:
                store.writer.submit(staged.commit).result()
        world.client.gc()

        with pytest.raises(BlobsDropped):
            store.writer.submit(staged.commit).result()
    assert sql(world.store, "SELECT count(*) FROM blobs") == [(0,)]


def test_a_worker_stores_again_the_pack_that_gc_took_from_under_it(world):
    run = world.start(rewrite([1]))
    worker = world.worker(run, hold_at="packed", prepare=tasks.stop_after_writing_a_pack)
    worker.wait_at("packed")
    world.client.gc()
    assert pack_bytes(world.store) == 0
    worker.release()
    worker.result()

    assert world.trace.count("wrote 1") == 1
    assert data_at(run.handle, world.directory) == noise(1, BULK)


def test_workers_that_keep_reviving_old_content_finish_beside_gc(world):
    seeds = random.Random(0).choices(range(4), k=40)
    runs = [world.start(rewrite(seeds, size), f"run{size}") for size in (100, BULK)]
    workers = [world.worker(run).wait_at(f"wrote {seeds[0]}") for run in runs]
    while any(worker._process.is_alive() for worker in workers):
        world.client.gc(keep=1)
        assert verdict(world.store).problems == []

    for run, worker, size in zip(runs, workers, (100, BULK), strict=True):
        worker.result()
        assert data_at(run.handle, world.directory) == noise(seeds[-1], size)
    assert sum(line.what.startswith("wrote") for line in world.trace.lines()) == 80


def fail_the_first_pack():
    sync = directory.sync_directory

    def fail(*_):
        directory.sync_directory = sync
        reach("failed")
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    directory.sync_directory = fail


def test_a_failed_upload_is_tried_again_and_no_checkpoint_lacks_content(world):
    run = world.start(rewrite([1, 2, 1]))
    world.worker(run, prepare=fail_the_first_pack).result()

    assert (world.trace.count("failed"), world.trace.count("wrote 1")) == (1, 2)
    for at, seed in enumerate([1, 2, 1], 1):
        assert data_at(run.handle, world.directory, at) == noise(seed, BULK)


@pytest.mark.long
def test_killed_captures_and_cleanups_leave_nothing_behind(world):
    doomed = [world.start(rewrite([100 + n]), f"doomed{n}") for n in range(20)]
    for run in doomed:
        worker = world.worker(run, kill_at="packed", prepare=tasks.stop_after_writing_a_pack)
        worker.work_until_killed()
    assert len(os.listdir(world.store / "packs")) == 20
    for run in doomed:
        run.handle.rm()

    live = []
    for number in range(20):
        live.append(half_dead_pack(world, f"live{number}", number))
        # After pruning each run, a cleanup has at least five changes to make.
        changes = len(live) + 1 + number % 5
        arguments = world.store, world.workdir, 1, changes
        cleanup = _fork_server().Process(target=tasks.gc_until_killed, args=arguments)
        cleanup.start()
        cleanup.join()
        assert cleanup.exitcode == -signal.SIGKILL
        assert verdict(world.store).problems == []
    world.client.gc(keep=1)

    for seed, run in enumerate(live):
        assert data_at(run, world.directory, name="kept") == noise(1000 + seed, BULK)
    named = {pack for (pack,) in sql(world.store, "SELECT pack FROM blobs WHERE pack NOT NULL")}
    assert set(os.listdir(world.store / "packs")) == named
    assert pack_bytes(world.store) < 1.01 * BULK * len(live)
    assert len(os.listdir(world.store / "workers")) == 1  # This process.
    assert os.listdir(world.workdir) == []


def test_gc_deletes_the_working_copies_of_runs_that_are_gone_and_nothing_else(world):
    for id in "gone", "kept":
        world.worker(world.start(rewrite([1, 2], 10), id), kill_at="wrote 2").work_until_killed()
    with outlast.sync.connect(world.store, workdir=world.directory / "elsewhere") as other:
        other.get("gone").rm()
    (world.workdir / "mine" / "0").mkdir(parents=True)
    assert len(world.in_working_copies("data")) == 2

    world.client.gc()

    assert len(world.in_working_copies("data")) == 1
    assert (world.workdir / "mine" / "0").exists()


def test_gc_drops_nothing_while_a_damaged_run_hides_what_it_needs(world):
    run = finished(world, rewrite([1]))
    sql(world.store, "DELETE FROM blobs WHERE digest IN (SELECT snapshot FROM journal)")
    with pytest.raises(StoreDamaged, match="outlast check"):
        world.client.gc()
    assert pack_bytes(world.store) > BULK

    run.rm()
    world.client.gc()
    assert pack_bytes(world.store) == 0


def test_rm_refuses_a_family_that_a_live_worker_is_in(world):
    parent = finished(world, rewrite([]), "p")
    finished(world, rewrite([]), "p/unrelated")
    worker = world.worker(world.start(rewrite([1], 10), "p/child"), hold_at="wrote 1")
    worker.wait_at("wrote 1")
    sql(world.store, "UPDATE runs SET parent = 'p' WHERE id = 'p/child'")
    with pytest.raises(UsageError, match="A worker is running 'p/child'"):
        parent.rm()
    worker.kill()
    sql(world.store, "INSERT INTO inbox (run, verb, arguments) VALUES (3, 'pause', x'80')")

    assert parent.rm() == ["p", "p/child"]
    assert [run.id for run in world.client.list()] == ["p/unrelated"]
    assert sql(world.store, "SELECT run FROM journal UNION SELECT run FROM inbox") == [(2,)]
    assert world.in_working_copies("data") == []


def test_check_names_only_the_runs_that_damage_reaches(world):
    finished(world, rewrite([1, 2]), "first")
    finished(world, rewrite([3, 4, 2]), "second")
    finished(world, rewrite([1]), "sound")
    sample = noise(2, BULK)[1000:1032]
    [pack] = [pack for pack in world.store.glob("packs/*") if sample in pack.read_bytes()]
    pack.write_bytes(pack.read_bytes().replace(sample, bytes(32)))

    found = {problem.run: problem.message for problem in verdict(world.store).problems}

    assert found.keys() == {"first", "second", None}
    assert "checkpoint 2" in found["first"]
    assert "checkpoint 3" in found["second"]
