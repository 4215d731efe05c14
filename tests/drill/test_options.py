import os
import time
from pathlib import Path

import pytest

import outlast
from outlast import sync
from outlast.drill import judge
from outlast.drill.results import failures
from outlast.state.errors import OutlastError, UsageError
from outlast.testing import DrillFailed, drill
from tests.drill.bank import (
    bank,
    double,
    failure,
    no_idle_waits,  # noqa: F401
    pay_blindly,
    pay_once,
    trial,
)


@outlast.task
def careless():
    return pay_blindly(double(1))


def test_a_run_that_parks_in_doubt_has_asked_which_fails_only_when_strict():
    asked = trial(careless(), "after-body pay_blindly#1")
    assert (asked.outcome, asked.problems, asked.advice) == ("asked", [], [judge.ASKS])
    assert failure(careless(), "after-body pay_blindly#1", strict=True).outcome == "asked"


@pytest.mark.long
def test_a_failure_says_how_to_repeat_its_trial():
    with pytest.raises(DrillFailed) as raised:
        drill(careless(), bank, scenarios=["crash"], strict=True, seed=4)
    first = failures(raised.value.report)[0]
    assert f"Repeat it: {first.repeat}" in str(raised.value)
    with pytest.raises(DrillFailed) as again:
        drill(careless(), bank, strict=True, **eval(f"dict({first.repeat})"))
    assert [t.boundary for t in again.value.report.trials] == [first.boundary]


def test_a_task_with_effects_and_no_world_is_refused_before_any_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("BANK", str(tmp_path / "payments"))
    with pytest.raises(UsageError, match=r"the effect pay_blindly.*--world"):
        drill(careless(), seed=1)
    assert not (tmp_path / "payments").exists()


@outlast.step
def ask(question):
    with open(os.environ["BILL"], "a") as bill:
        bill.write(f"{question}\n")
    return time.time()


@outlast.task
def asks():
    return [ask("one"), ask("two")]


@pytest.fixture
def bill(tmp_path, monkeypatch):
    monkeypatch.setenv("BILL", str(tmp_path / "bill"))
    return tmp_path / "bill"


def test_a_canned_step_runs_once_in_the_whole_drill(bill):
    report = drill(asks(), canned=["ask"], scenarios=["crash"], seed=1)
    assert (len(report.trials), report.ignored) == (6, [])
    assert bill.read_text() == "one\ntwo\n"


def test_a_canned_step_never_runs_with_a_recording(bill, tmp_path):
    with sync.connect(tmp_path / "store", workdir=tmp_path / "work") as client:
        client.run(asks(), id="real")
        client.get("real").export(tmp_path / "recording")
    bill.unlink()
    trial(asks(), "after-body ask#2", canned=["ask"], recording=tmp_path / "recording")
    assert not bill.exists()


def test_a_drill_writes_nothing_where_the_users_own_blobs_are(bill, tmp_path, monkeypatch):
    with sync.connect(tmp_path / "store", workdir=tmp_path / "work") as client:
        client.run(asks(), id="real")
        client.get("real").export(tmp_path / "recording")
    monkeypatch.setenv("OUTLAST_BLOBS", str(tmp_path / "blobs"))
    trial(asks(), "after-body ask#2", canned=["ask"], recording=tmp_path / "recording")
    assert not (tmp_path / "blobs").exists()


def release(amount, drops_a_step=False):
    @outlast.task
    def bills():
        pay_once(amount)
        return 2 if drops_a_step else double(1)

    return bills


def test_an_upgrade_may_drop_a_step():
    new = release(5, drops_a_step=True)
    upgraded = trial(release(5)(), "after-commit pay_once#1", "deploy", upgrade=new)
    assert (upgraded.outcome, upgraded.first_action) == ("resumed", None)


def test_an_upgrade_that_changes_a_finished_effect_fails(monkeypatch):
    monkeypatch.setattr("outlast.runtime.scheduling.scheduler.STANDSTILL_S", 0.05)
    found = failure(release(5)(), "after-commit pay_once#1", "deploy", upgrade=release(6))
    assert found.problems[0].startswith("The run diverged.")


def test_a_worker_that_cannot_take_the_run_says_why():
    [problem] = failure(release(5)(), "before double#1", "deploy", upgrade=careless).problems
    assert problem.startswith("Its worker gave up.")
    assert "careless" in problem


@pytest.mark.parametrize("command", ["kill -KILL", 'sleep 0.7; kill -TERM "$1"'])
def test_the_users_own_trigger_stops_the_worker_at_its_boundary(command, monkeypatch):
    monkeypatch.setattr("outlast.drill.trial.STOP_COMMAND_S", 0.5)
    stopped = trial(careless(), "before double#1", "stop", stop=command)
    assert (stopped.outcome, stopped.first_action) == ("resumed", "double")


def test_a_trigger_that_stops_nothing_fails(monkeypatch):
    monkeypatch.setattr("outlast.drill.trial.STOP_COMMAND_S", 0.05)
    found = failure(careless(), "before double#1", "stop", stop="false")
    assert found.problems == ["The stop command (exit code 1) did not stop the worker."]


@outlast.step
def lock():
    while Path(os.environ["SCRATCH"], "lock").exists():
        time.sleep(0.05)
    Path(os.environ["SCRATCH"], "lock").touch()


@outlast.task
def takes_a_lock():
    lock()


@pytest.mark.long
def test_a_run_that_hangs_fails(monkeypatch):
    monkeypatch.setattr("outlast.drill.trial.MIN_TIMEOUT_S", 1)
    [problem] = failure(takes_a_lock(), "after-body lock#1").problems
    assert problem.startswith("The run hung")


@outlast.task
async def waits():
    return await outlast.receive("go")


def test_a_signal_that_never_comes_is_named():
    with pytest.raises(OutlastError, match=r"waits for the signal 'go'.*--signal"):
        drill(waits(), seed=1)
