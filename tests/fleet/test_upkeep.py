"""gc, rm, export, import and check, on PostgreSQL and S3."""

import random
import shutil
from contextlib import closing

import pytest

import outlast
from outlast.runtime.upkeep.check import check_store
from outlast.runtime.upkeep.progress import ProgressMeter
from tests.fleet.tasks import either_route
from tests.runtime.upkeep import tasks
from tests.runtime.upkeep.tasks import BULK, data_at, noise, rewrite


@pytest.fixture(autouse=True)
def _in_the_bucket(world, minio):
    with outlast.sync.connect(world.store, blobs=minio.url, workdir=world.workdir):
        pass


def problems(world):
    with closing(world.open_store()) as store:
        return check_store(store, ProgressMeter()).problems


def pack_bytes(world):
    with closing(world.open_store()) as store:
        return sum(store.blobs.packs.sizes().values())


@either_route
def test_a_run_is_pruned_forked_exported_removed_and_imported(world):
    source, archive = world.directory / "source", world.directory / "archive"
    source.mkdir()
    for seed, name in enumerate(["kept", "data"], 100):  # One pack, half of which will die.
        (source / name).write_bytes(noise(seed, BULK))
    world.client.run(rewrite([1, 2]), "run", source=source)
    fork = world.client.get("run").fork(2, "fork")
    world.client.gc(keep=1)
    assert 2 * BULK < pack_bytes(world) < 2.1 * BULK
    log = list(fork.log())
    fork.export(archive)

    assert fork.rm() + world.client.get("run").rm() == ["fork", "run"]
    world.client.gc()
    assert pack_bytes(world) == 0

    moved = world.client.import_(archive)
    assert list(moved.log()) == log
    assert data_at(moved, world.directory, name="kept") == noise(100, BULK)
    assert problems(world) == []


def test_a_worker_stores_again_the_pack_that_gc_took_from_under_it(world):
    run = world.start(rewrite([1]))
    worker = world.worker(run, hold_at="packed", prepare=tasks.stop_after_writing_a_pack)
    worker.wait_at("packed")
    world.client.gc()
    assert pack_bytes(world) == 0
    worker.release()
    worker.result()

    assert (world.trace.count("wrote 1"), problems(world)) == (1, [])
    assert pack_bytes(world) > BULK


@either_route
def test_workers_that_keep_reviving_old_content_finish_beside_gc(world):
    seeds = random.Random(0).choices(range(4), k=30)
    runs = {size: world.start(rewrite(seeds, size), f"run{size}") for size in (100, BULK)}
    workers = [world.worker(run).wait_at(f"wrote {seeds[0]}") for run in runs.values()]
    while any(worker.is_alive() for worker in workers):
        world.client.gc(keep=1)
        assert problems(world) == []

    for (size, run), worker in zip(runs.items(), workers, strict=True):
        worker.result()
        assert data_at(run.handle, world.directory) == noise(seeds[-1], size)
    assert sum(line.what.startswith("wrote") for line in world.trace.lines()) == 60


def test_two_stores_under_one_prefix_do_not_collect_each_others_packs(world, minio):
    world.client.run(rewrite([1]), "run")
    with outlast.sync.connect(world.directory / "other", blobs=minio.url) as other:
        other.run(rewrite([2]), "run")
        other.gc()
        world.client.gc()
        shutil.rmtree(world.directory / "other/work/cache")
        assert data_at(other.get("run"), world.directory) == noise(2, BULK)
    assert (problems(world), pack_bytes(world) > BULK) == ([], True)
