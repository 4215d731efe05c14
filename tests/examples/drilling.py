"""Drills a job at a few boundaries, or with EVERY_BOUNDARY set at all.

CI tries crashes and drains. `make soak` tries every scenario.
"""

import os

import pytest

from outlast.drill.disk import power_problem
from outlast.drill.plan import SCENARIOS
from outlast.testing import drill

SAMPLE = 2

_NO_POWER = power_problem()
_needs_power_cuts = pytest.mark.skipif(bool(_NO_POWER), reason=f"No power cuts: {_NO_POWER}")
every_scenario = pytest.mark.parametrize(
    "scenarios",
    [
        pytest.param(["crash", "drain"], id="crash-and-drain"),
        pytest.param(
            [name for name in SCENARIOS if name not in ("crash", "drain", "power")],
            id="others",
            marks=pytest.mark.soak,
        ),
        pytest.param(
            ["power"],
            id="power",
            marks=[
                pytest.mark.soak,
                pytest.mark.skipif(bool(_NO_POWER), reason=f"No power cuts: {_NO_POWER}"),
            ],
        ),
    ],
)


def drill_strictly(job, scenarios, *, seed, **options):
    sample = None if os.environ.get("EVERY_BOUNDARY") else SAMPLE
    report = drill(job, scenarios=scenarios, sample=sample, seed=seed, strict=True, **options)
    # A drill passes over what varies, and over a boundary that a trial never came to.
    assert report.ignored == []
    assert {t.scenario for t in report.trials if t.checkpoint is not None} == set(scenarios)
    print(f"{len(report.trials)} trials in {report.seconds:.0f} s")
    return report
