"""Runs that the real 0.1.0 began, and whose calls depend on what that release gave them."""

import pytest

from tests.releases.upgrade import tasks
from tests.releases.upgrade.first_release import LEASE_S, FirstRelease


@pytest.mark.long
@pytest.mark.parametrize(
    "task",
    [
        tasks.report_own_state,
        tasks.report_from_a_child,
        tasks.report_after_continuing,
        tasks.report_a_steps_result,
        tasks.report_a_pickled_state,
    ],
    ids=lambda task: task.name,
)
def test_a_run_that_passed_its_own_state_to_an_effect_resumes(world, task):
    first_release = FirstRelease(world)
    first_release.queue(task)
    with first_release.worker(hold_at="reported") as old:
        old.wait_at("reported")

    worker = world.worker(world.start(task()), lease=LEASE_S)
    worker.result()
    assert world.bank.payments == ["deposit", "report", "parts"]
    assert "not kept as it is" not in worker.stderr
