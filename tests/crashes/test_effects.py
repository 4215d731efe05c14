import signal

import pytest

import outlast
from tests.crashes.tasks.effects import deploy, insist

pytestmark = pytest.mark.stores


@pytest.mark.parametrize(
    ("kind", "point", "outcome"),
    [
        ("idempotent", "tool failed", "receipt for A17"),
        ("reconciled", "reconcile A17", "receipt for A17"),
        ("raising", "tool failed", "gave up"),
        ("raising", "paid A17", "gave up"),
    ],
)
def test_asking_again_after_a_lost_reply_pays_once(world, kind, point, outcome):
    run = world.start(insist(kind))
    world.worker(run, kill_at=point).work_until_killed()

    assert world.worker(run).result() == outcome
    assert world.bank.payments == ["A17"]
    assert len(run.state().effects) == 1


def test_asking_again_after_a_lost_reply_is_held_for_a_decision(world):
    run = world.start(insist("parking"))
    world.worker(run, kill_at="tool failed").work_until_killed()

    with pytest.raises(outlast.RunParked, match="may or may not have happened"):
        world.worker(run).result()
    run.handle.resolve(run.state().pending[0].call, done="found on the statement")

    assert world.worker(run).result() == "found on the statement"
    assert world.bank.requests == ["A17"]


@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_an_effect_that_restarts_its_own_worker_starts_no_loop(world, number, exit_code):
    run = world.start(deploy(int(number)))
    assert world.worker(run, grace=0.05).exit_code() == exit_code

    for _ in range(3):
        with pytest.raises(outlast.RunParked, match="restart_service"):
            world.worker(run, grace=0.05).result()

    assert world.trace.count("restart") == 1
    assert run.pending() == [("restart_service", "in_doubt")]
