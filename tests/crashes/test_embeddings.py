import pytest

from outlast.runtime.builtins.meaning import BATCH
from tests.crashes.tasks.remembering import remember


@pytest.mark.stores("sqlite", "pgvector")
@pytest.mark.parametrize("point", ["put", "embedding 2", "searched"])
def test_no_text_is_paid_for_twice(world, point):
    run = world.start(remember())
    world.worker(run, kill_at=point).work_until_killed()

    assert world.worker(run).result() == "pet"
    paid = world.trace.values("paid")
    assert len(paid) == len(set(paid)) == BATCH + 4
