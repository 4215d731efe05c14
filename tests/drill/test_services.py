"""A service's own files may differ from run to run. What the task gets from it may not."""

import json
import subprocess
import sys

import pytest

import outlast
from outlast.testing import drill
from tests.drill.bank import failure, no_idle_waits, trial  # noqa: F401
from tests.support.sandboxes import make_tiny_root, require
from tests.support.world import needs_sandbox

pytestmark = needs_sandbox
# Both count the questions. One keeps the count in a file, and notes its starts and its heartbeat.
IN_MEMORY = "while :; do [ -e ask ] && echo $((++n)) >ask && mv ask answer; sleep 0.01; done"
IN_A_FILE = """
echo started >>starts; [ -e answer ] && n=$(cat answer)
while :; do echo >>beats; [ -e ask ] && echo $((++n)) >answer && rm ask; sleep 0.01; done
"""
ASK = ": >>ask; while [ -e ask ]; do sleep 0.01; done; cat answer >>answers"


@outlast.task
async def counts(command: str):
    await outlast.service("counter", command)
    for _ in range(2):
        await outlast.shell(ASK, timeout=60)


def test_a_services_own_files_fail_no_trial():
    report = drill(counts(IN_A_FILE), scenarios=["crash"], boundary="frozen shell#2")

    assert report.trials[0].checkpoint is not None
    assert report.ignored == [f"file {f}, which a service writes" for f in ("beats", "starts")]


def test_a_file_that_only_a_restarted_service_writes_is_noted():
    ready = "if [ -e answer ]; then touch recovered; fi; exec python3 -m http.server 8000"

    @outlast.task
    async def recovers():
        await outlast.service("web", ready, port=8000)
        for name in "answer", "more":
            await outlast.shell(f"touch {name}")

    notes = trial(recovers(), "before shell#2", world=None).notes
    assert notes == ["Ignored: file recovered, which a service wrote."]


def test_a_task_that_relies_on_a_services_memory_fails():
    found = failure(counts(IN_MEMORY), "frozen shell#2", world=None)

    assert any(problem.startswith("file answers is") for problem in found.problems)
    assert "--ram call" in found.advice[0]


@pytest.mark.long
def test_a_sound_task_passes_every_scenario_during_the_freeze():
    scenarios = "crash,deploy,oom,reload,drain,zombie,lost-commit,double"
    report = drill(counts(IN_A_FILE), scenarios=scenarios, boundary="frozen shell#1", strict=True)

    assert [found.checkpoint is not None for found in report.trials] == [True] * 8


@pytest.mark.long
def test_a_sound_task_passes_at_every_boundary():
    report = drill(counts(IN_A_FILE), scenarios=["crash", "drain"], strict=True)

    assert "frozen service#1" in [found.boundary for found in report.trials]


@pytest.mark.long
@pytest.mark.parametrize(("ram", "crash"), [("call", "resumed"), ("pause", "failed")])
def test_saved_memory_passes_the_scenarios_that_it_covers(tmp_path, ram, crash):
    command = [sys.executable, "-m", "outlast", "drill", f"{__name__}:counts", "--json"]
    command += ["--input", json.dumps({"command": IN_MEMORY}), "--scenario", "crash,drain"]
    command += ["--sandbox", require("gvisor"), "--image", make_tiny_root(tmp_path / "root")]
    command += ["--ram", ram, "--boundary", "frozen shell#2" if ram == "call" else "before shell#2"]
    ended = subprocess.run(command, stdout=subprocess.PIPE)
    trials = json.loads(ended.stdout)["trials"]

    assert [found["outcome"] for found in trials] == [crash, "resumed"]
    assert f"--ram {ram}" in trials[0]["repeat"]
