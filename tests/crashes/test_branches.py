from functools import partial

import pytest

from tests.crashes.tasks import branches
from tests.support import set_order


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(branches.as_they_complete("asyncio"), id="asyncio.as_completed"),
        pytest.param(branches.as_they_complete("outlast"), id="outlast.as_completed"),
        pytest.param(branches.inside_a_step(), id="gather inside a step"),
    ],
)
def test_each_user_keeps_their_account_across_a_kill(world, job):
    run = world.start(job)
    first = world.worker(run, kill_at="opened", prepare=partial(set_order.use, "forwards"))
    first.work_until_killed()

    world.worker(run, prepare=partial(set_order.use, "backwards")).result()

    before, after = world.trace.values("opened")
    assert before == after
    assert sorted(world.bank.requests) == sorted(after.values())
