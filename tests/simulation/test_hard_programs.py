"""Small programs whose faults the generator comes upon too rarely."""

import pytest

from tests.simulation.programs import Branches, Call, Declared, Nap, Program, Timeout
from tests.simulation.simulation import Simulation

SCENARIOS = 50


def step(site, name=None, *, attempts=1, workspace=False, **how):
    return Call(site, Declared(name or f"step{site}", "step", attempts, None, workspace), **how)


def effect(site, *, reconcile=False, **how):
    return Call(site, Declared(f"effect{site}", "effect", reconcile=reconcile), **how)


def gather(site, *branches):
    return Branches(site, branches, race=False, scoped=True)


def race(site, *branches):
    return Branches(site, branches, race=True, scoped=True)


def task(*body, cleanup=()):
    return Program(body, cleanup, is_async=True, budget=None)


PROGRAMS = {
    "clean-up that runs while a def step makes way for the workspace": task(
        effect(1, failure_rate=1),
        gather(
            2,
            [step(3, workspace=True, seconds=0.3)],
            [step(4, workspace=True, blocking=True)],
        ),
        cleanup=[Call(5, Declared("effect1", "effect"))],
    ),
    "a def step that needs the workspace of a race's loser": task(
        gather(
            1,
            [step(2), step(3, workspace=True, blocking=True)],
            [race(4, [step(5, seconds=1.2, blocking=True)], [step(6, workspace=True)])],
        ),
    ),
    "a doubt inside a failed step that runs again": task(
        step(
            1,
            attempts=3,
            body=[step(2, caught=False, body=[effect(3, failure_rate=0.5, caught=False)])],
        ),
    ),
    "a handled failure, and then a call of the same name": task(
        step(1, attempts=3, failure_rate=0.5, body=[step(2, failure_rate=1), step(3, "step2")]),
    ),
    "a cancel while replay sleeps on its way to an effect": task(
        Nap(2),
        effect(1, seconds=1.2, body=[effect(2, seconds=1.2)]),
        cleanup=[effect(3)],
    ),
    "a timeout that fires while replay cancels a race's losers": task(
        gather(
            1,
            [Timeout(0.002, Call(2, Declared("sleep", "sleep"), seconds=4))],
            [race(3, [step(4)], [race(5, [step(6), step(7)], [effect(8, seconds=1.2)])])],
        ),
        step(9, follows_path=True),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_guarantees_hold_for(name):
    faults = 0
    for seed in range(SCENARIOS):
        simulation = Simulation(seed)
        simulation.run(PROGRAMS[name])
        faults += simulation.faults.total()

    assert faults > SCENARIOS


def test_a_race_that_is_run_again_at_each_resume_does_not_starve_a_later_call_of_its_rate():
    simulation = Simulation(93778)
    simulation.run()

    assert simulation.store.runs["run"].status in ("done", "failed")


def test_a_later_generation_waits_for_a_frozen_worker_before_it_reconciles_what_it_inherits():
    simulation = Simulation(14062)
    simulation.run()

    assert simulation.faults["freeze"]
    assert simulation.faults["rewind"]


def test_a_run_that_crashes_as_it_wakes_for_a_place_is_not_left_waiting():
    simulation = Simulation(1000003080)
    simulation.run()

    assert "waiting" not in {run.status for run in simulation.store.runs.values()}


CANCELS = {
    "after a sleep, on calls that had no entry yet": 45125,
    "in a def task, on a step that a deploy then drops": 70580,
}
"""These need exact timing, which few seeds have."""


@pytest.mark.parametrize("where", CANCELS)
def test_a_run_ends_although_its_cancel_fell(where):
    simulation = Simulation(CANCELS[where])
    simulation.run()

    assert simulation.store.runs["run"].status == "cancelled"
