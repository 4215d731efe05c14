"""Faults in a user's task, and defects in outlast itself, that a drill must find."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

import outlast
from outlast.drill import judge
from outlast.drill.disk import power_problem
from outlast.runtime.worker.heartbeat import Heartbeat
from outlast.state.errors import LeaseLost
from outlast.store.sqlite import SQLite
from outlast.store.store import Store
from outlast.workspace import WorkingCopy
from tests.drill.bank import (
    append,
    double,
    failure,
    no_idle_waits,  # noqa: F401
    pay_blindly,
    pay_once,
    transfer,
)

DUPLICATE = "Duplicate in the world: " + '{"amount": 5}'


@outlast.task
def pays_in_its_body():
    return double(transfer(5))


def test_a_payment_in_the_tasks_body():
    found = failure(pays_in_its_body(), "after-commit double#1")
    assert (found.problems, found.advice) == ([DUPLICATE], [judge.IN_THE_BODY])


def never_done(amount):
    raise outlast.NotDone


PAY = {
    "step": outlast.step(transfer, name="pay"),
    "idempotent": outlast.effect(transfer, name="pay", idempotent=True),
    "never done": outlast.effect(transfer, name="pay", reconcile=never_done),
    "always done": outlast.effect(transfer, name="pay", reconcile=lambda amount: amount),
}


@outlast.task
def pays(how):
    return PAY[how](5)


@pytest.mark.parametrize(
    ("how", "advice"),
    [
        ("step", "If the step pay is what changes the world, mark it @outlast.effect"),
        ("idempotent", "pay is marked idempotent=True, but its receiver took it twice"),
        ("never done", "The reconcile hook of pay raised NotDone for something that had happened"),
    ],
)
def test_a_payment_that_is_repeated(how, advice):
    found = failure(pays(how), "after-body pay#1")
    assert found.problems == [DUPLICATE]
    assert found.advice[0].startswith(advice)


def test_a_reconcile_that_always_says_done():
    found = failure(pays("always done"), "after-intent pay#1")
    assert found.problems == ["pay was skipped.", 'Missing from the world: {"amount": 5}']
    assert found.advice == [judge.NEVER_SENT.format(name="pay")]


@outlast.task
def pays_by_the_clock():
    pay_once(time.time())


def test_a_clock_in_an_effects_arguments(monkeypatch):
    monkeypatch.setattr("outlast.runtime.scheduling.scheduler.STANDSTILL_S", 0.05)
    found = failure(pays_by_the_clock(), "after-commit pay_once#1")
    assert found.problems[0].startswith("The run diverged.")
    assert found.advice[0] == judge.UNSTABLE_ARGUMENTS


SEEN = []


@outlast.step
def remember():
    SEEN.append(1)


@outlast.task
def keeps_a_global():
    remember()
    return len(SEEN)


def test_state_in_a_global():
    found = failure(keeps_a_global(), "after-commit remember#1")
    assert found.problems == ["result is 0, and was 1 in the clean run."]
    assert found.advice == [judge.STATE_OUTSIDE]


PLACES = {
    "fixed": lambda: os.environ["FIXED"],
    "relative": lambda: "state",
    "mkdtemp": lambda: f"{tempfile.mkdtemp()}/state",
    "gettempdir": lambda: f"{tempfile.gettempdir()}/state",
    "from the world": lambda: f"{os.environ['SCRATCH']}/state",
}


@outlast.step
def save(where):
    Path(path := PLACES[where]()).write_text("1")
    return path


@outlast.step
def load(where, path):
    return Path(path if where == "mkdtemp" else PLACES[where]()).read_text()


@outlast.task
def keeps_a_file(where):
    return load(where, save(where))


@pytest.mark.parametrize("where", PLACES)
def test_state_in_a_file_outside_the_workspace(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FIXED", str(tmp_path / "fixed"))
    found = failure(keeps_a_file(where), "after-commit save#1", "drain")
    expected = "FileNotFoundError" if where == "gettempdir" else "on the machine that has gone"
    assert expected in found.problems[0]
    assert found.advice[0] == judge.STATE_OUTSIDE


@outlast.task
def sound():
    append("a")
    append("b")
    return pay_blindly(double(1))


def test_a_store_with_no_fencing(monkeypatch):
    commit = Store._commit

    def refuses_nobody(store, commits):
        with suppress(LeaseLost):
            commit(store, commits)
        return [None] * len(commits)

    monkeypatch.setattr(Store, "_commit", refuses_nobody)
    # Or the thawed worker's heartbeat might stop it before it commits.
    monkeypatch.setattr(Heartbeat, "_answered", lambda *_: None)
    found = failure(sound(), "before pay_blindly#1", "zombie")
    assert found.problems == [
        "A worker that had lost its lease committed.",
        'Duplicate in the world: {"amount": 2}',
    ]
    assert found.advice[0] == judge.OUTLAST_ITSELF


def test_a_workspace_with_no_rollback(monkeypatch):
    monkeypatch.setattr(WorkingCopy, "_restore", lambda self: None)
    [problem] = failure(sound(), "first-change append#2").problems
    assert problem.startswith("file notes is file of 3 bytes")


@pytest.mark.skipif(bool(power_problem()), reason=f"No power cuts: {power_problem()}")
def test_a_store_with_no_fsync(monkeypatch):
    connect = SQLite._connect

    def never_syncs(self):
        connection = connect(self)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    monkeypatch.setattr(SQLite, "_connect", never_syncs)
    found = failure(sound(), "after-commit pay_blindly#1", "power")
    assert "pay_blindly had been committed, and ran again." in found.problems
    assert found.advice[0] == judge.OUTLAST_ITSELF
