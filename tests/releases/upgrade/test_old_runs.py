"""Runs that the real 0.1.0 began, and whose calls depend on what that release gave them."""

import pytest

from tests.releases.upgrade import tasks
from tests.releases.upgrade.first_release import LEASE_S, FirstRelease


@pytest.mark.long
def test_a_run_that_passed_its_own_state_to_an_effect_resumes(world):
    first_release = FirstRelease(world)
    first_release.queue(tasks.report_own_state)
    with first_release.worker(hold_at="reported") as old:
        old.wait_at("reported")

    world.worker(world.start(tasks.report_own_state()), lease=LEASE_S).result()
    assert world.bank.payments == ["deposit", "report"]
