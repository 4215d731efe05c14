import itertools

import pytest

from outlast.runtime.scheduling.invocation import State
from outlast.runtime.scheduling.scheduler import Phase
from tests.simulation import model
from tests.simulation.simulation import FAULTS, ScenarioFailed, Simulation, simulate


def test_the_guarantees_hold_through_ten_thousand_faults():
    totals = simulate(10_000, itertools.count())

    assert totals.faults.total() >= 10_000
    assert set(totals.faults) == set(FAULTS)
    # No call is left deciding between two events.
    assert totals.reached == {*State, *Phase} - {State.DECIDING}


def test_a_seed_repeats_its_scenario():
    def journals(seed):
        simulation = Simulation(seed)
        simulation.run()
        runs = simulation.store.runs.values()
        # A fork's first entry has a random name for its working copy.
        return [[row for row in run.rows if b"fork_of" not in row[6]] for run in runs]

    for seed in range(10):
        assert journals(seed) == journals(seed)


def test_a_failure_gives_the_command_that_repeats_it(monkeypatch):
    def finished(self, statuses):
        raise model.Violation(model.NOT_STUCK, "As the test demands.")

    monkeypatch.setattr(model.Model, "finished", finished)

    with pytest.raises(ScenarioFailed, match=r"python -m tests\.simulation --show 7$"):
        simulate(1, [7])


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1676, id="a rewind brings back a retry that was acted on"),
        pytest.param(3000, id="a rewind reopens an unsent effect that another branch sent"),
    ],
)
def test_the_guarantees_hold_in_a_rare_scenario(seed):
    Simulation(seed).run()
