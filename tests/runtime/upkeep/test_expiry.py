import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest

import outlast
from outlast.state.errors import UsageError
from outlast.state.sandbox import SNAPSHOT_TASK
from outlast.store.store import Store
from outlast.store.upkeep import Upkeep

pytestmark = pytest.mark.stores

DAY = 86_400


@outlast.task
async def ends(fails: bool = False) -> None:
    if fails:
        raise ValueError("as planned")


@outlast.task
async def has_child() -> None:
    await (await outlast.spawn(ends(), id="child")).result()


@outlast.task
async def waits() -> None:
    await outlast.receive("never")


@outlast.task
async def leaves_child() -> None:
    await outlast.spawn(waits(), id="child")


@outlast.effect(timeout=0.01)
async def hangs() -> None:
    await asyncio.Event().wait()


@outlast.task
async def doubts() -> None:
    await hangs()


@outlast.task(name=SNAPSHOT_TASK)
async def keeps_files() -> None:
    pass


@pytest.fixture
def days_pass(monkeypatch):
    def skip(days):
        now = Store.now
        monkeypatch.setattr(Store, "now", lambda store: now(store) + days * DAY)

    return skip


def run(world, job, id):
    with suppress(Exception):
        world.client.run(job, id)
    return world.client.get(id)


def left_after_gc(world):
    world.client.gc(older_than=timedelta(days=30))
    return sorted(run.id for run in world.client.list())


def test_only_families_that_ended_long_enough_ago_are_removed(world, days_pass, caplog):
    run(world, has_child(), "done")
    run(world, ends(fails=True), "failed")
    world.client.start(waits(), "cancelled").cancel()
    world.client.start(waits(), "queued")
    run(world, doubts(), "in-doubt").cancel()
    assert run(world, doubts(), "in-doubt").state().status == "cancelled"
    run(world, leaves_child(), "child-waits")
    run(world, leaves_child(), "child-ended-lately")
    run(world, keeps_files(), "snapshot")
    days_pass(2)
    world.client.get("child-ended-lately/child").cancel()
    run(world, ends(), "recent")
    days_pass(29)

    assert left_after_gc(world) == [
        "child-ended-lately",
        "child-ended-lately/child",
        "child-waits",
        "child-waits/child",
        "in-doubt",
        "queued",
        "recent",
        "snapshot",
    ]
    assert "A removed ID can be started again" in caplog.text


def test_a_fork_keeps_the_children_that_it_shares_until_it_goes_too(world, days_pass):
    source, childless = run(world, has_child(), "source"), run(world, ends(), "childless")
    childless.fork(0, "other")
    first = source.fork(1, "first")
    first.fork(1, "second")
    first.rm()
    days_pass(31)

    assert left_after_gc(world) == ["other", "second", "source", "source/child"]
    assert run(world, has_child(), "second").state().status == "done"

    days_pass(31)
    assert left_after_gc(world) == ["other"]


def test_a_fork_that_is_made_during_gc_keeps_its_source(world, days_pass, monkeypatch):
    source = run(world, has_child(), "source")
    days_pass(31)
    drop_family = Upkeep.drop_family

    def fork_first(*args):
        with outlast.sync.connect(world.store) as client:
            client.get(source.id).fork(1, "late")
        return drop_family(*args)

    monkeypatch.setattr(Upkeep, "drop_family", fork_first)
    assert left_after_gc(world) == ["late", "source", "source/child"]


@pytest.mark.parametrize("age", ["30d", -1, float("nan"), True])
def test_an_age_that_is_no_length_of_time_is_refused(world, age):
    with pytest.raises(UsageError, match=r"timedelta\(days=30\)"):
        world.client.gc(older_than=age)
