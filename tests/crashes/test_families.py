"""Rewinds and forks of a family whose workers are killed. Only the bank's records count."""

import pytest

import outlast
from tests.crashes.tasks.refunds import in_children, one_by_one


def listed(run, checkpoint):
    effects = run.handle.rewind(checkpoint, dry_run=True).effects
    return [(effect.child, effect.arguments["order"]) for effect in effects]


@pytest.mark.stores
def test_a_rewound_run_that_is_killed_in_every_generation_pays_nothing_again(world):
    run = world.start(one_by_one(["A", "B", "C"]))
    world.worker(run).result()

    assert listed(run, 0) == [(None, "A"), (None, "B"), (None, "C")]
    run.handle.rewind(0)
    for point in ("settled A", "began B", "settled B", "preparing C"):
        world.worker(run, kill_at=point).work_until_killed()
    world.worker(run).result()

    assert world.trace.count("preparing C") == 3
    assert world.bank.requests == ["A", "B", "C"]


@pytest.mark.stores
def test_a_fork_that_is_killed_as_it_spawns_its_children_again_pays_nothing_again(world):
    run = world.start(in_children([["A", "B"], ["C"]]))
    world.worker(run).result()

    assert listed(run, 0) == [("run/A", "A"), ("run/A", "B"), ("run/C", "C")]
    run.handle.fork(0, "fork")
    run.handle.rm()
    fork = world.start(run.job, "fork")
    for point in ("spawned", "preparing B"):
        world.worker(fork, kill_at=point).work_until_killed()
    world.worker(fork).result()

    assert [child.id for child in world.client.list(parent="fork")] == ["fork/A", "fork/C"]
    assert sorted(world.bank.requests) == ["A", "B", "C"]


def test_a_fork_waits_until_a_childs_effect_is_settled(world):
    run = world.start(in_children([["A"]]))
    worker = world.worker(run, hold_at="paid A").wait_at("paid A")
    with pytest.raises(outlast.OutlastError, match=r"descendant 'run/A' is unsettled.*show run/A"):
        run.handle.fork(0, "fork")
    worker.kill()
    with pytest.raises(outlast.RunParked):
        world.worker(run).result()
    with pytest.raises(outlast.OutlastError, match="unsettled"):
        run.handle.fork(0, "fork")

    [effect] = run.handle.rewind(0, dry_run=True).effects
    world.client.get(effect.child).resolve(effect.call, done="found at the bank")
    run.handle.fork(0, "fork")
    world.worker(world.start(run.job, "fork")).result()

    assert world.bank.requests == ["A"]


def test_a_rewound_fork_knows_what_a_shared_child_did_after_the_fork(world):
    run = world.start(in_children([["A"]]))
    world.worker(run, kill_at="preparing A").work_until_killed()
    fork = world.start(run.job, run.handle.fork(1, "fork").id)
    worker = world.worker(run, hold_at="paid A").wait_at("paid A")
    with pytest.raises(outlast.OutlastError, match=r"cannot be rewound that far.*unsettled"):
        fork.handle.rewind(0)
    worker.release()
    worker.result()

    assert [effect.child for effect in fork.handle.rewind(0).effects] == ["run/A"]
    run.handle.rm()
    world.worker(fork).result()

    assert world.trace.count("settled A") == 2
    assert world.bank.requests == ["A"]


def test_a_new_run_with_the_id_of_a_forks_source_is_nothing_to_the_fork(world):
    run = world.start(in_children([["A"]]))
    world.worker(run, kill_at="preparing A").work_until_killed()
    fork = world.start(run.job, run.handle.fork(1, "fork").id)
    run.handle.rm()
    world.worker(run).result()

    assert fork.handle.rewind(0).effects == []
    world.worker(fork).result()
    assert world.bank.requests == ["A", "A"]
