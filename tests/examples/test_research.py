import os
import shlex
import subprocess
import sys
from collections import Counter

import pytest

import outlast
from examples import research
from tests.examples.stand_ins import watch_the_model

CALLS = 2 * len(research.ANGLES) + 1


def test_one_budget_stops_the_whole_family_and_no_answer_is_paid_for_twice(world):
    run = world.start(research.research("tides"), budget={"usd": 0.2})
    with pytest.raises(outlast.RunParked, match="budget"):
        world.worker(run, prepare=watch_the_model).result()
    assert 0.2 <= run.state().budget.spent["usd"] < 0.05 * (CALLS - 1)

    run.handle.resume(budget={"usd": 1})
    world.worker(run, prepare=watch_the_model, kill_at="Summarise").work_until_killed()
    report = world.worker(run, prepare=watch_the_model).result()

    assert all(f"<Check: <The {angle} of tides>>" in report for angle in research.ANGLES)
    prompts = Counter(line.value for line in world.trace.lines() if line.value)
    assert sorted(prompts.values()) == [1] * (CALLS - 1) + [2]  # The kill cut the summary short.
    assert run.state().budget.spent == {"usd": pytest.approx(0.05 * CALLS)}


def test_the_script_parks_with_a_command_that_lets_it_finish(tmp_path):
    def python(*words):
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        env = os.environ | {"OUTLAST_WORKDIR": str(tmp_path / "work")}
        return subprocess.run([sys.executable, *words], env=env, **options)

    parked = python(research.__file__, "tidal power", "0.45")
    assert (parked.returncode, parked.stdout) == (1, "")
    resumed = python("-m", *shlex.split(parked.stderr.partition("Next: ")[2]))
    assert resumed.returncode == 0, parked.stderr + resumed.stderr

    assert python(research.__file__, "tidal power").stdout.startswith("<Summarise:")
