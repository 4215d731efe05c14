"""A bank in a file, as the world of the drill's own tests."""

import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import outlast
from outlast.drill.results import failures
from outlast.testing import DrillFailed, drill


@pytest.fixture(autouse=True)
def no_idle_waits(monkeypatch):
    monkeypatch.setattr("outlast.drill.drill.BETWEEN_CLEAN_RUNS_S", 0)


@contextmanager
def bank():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["BANK"] = f"{directory}/payments"
        os.environ["SCRATCH"] = directory
        Path(os.environ["BANK"]).touch()
        yield payments


def payments():
    return [json.loads(line) for line in Path(os.environ["BANK"]).read_text().splitlines()]


def transfer(amount, **details):
    with open(os.environ["BANK"], "a") as file:
        file.write(json.dumps({"amount": amount, **details}) + "\n")
    return amount


def find_payment(amount):
    if any(payment.get("key") == outlast.idempotency_key() for payment in payments()):
        return amount
    raise outlast.NotDone


@outlast.effect(idempotent=True)
def pay_once(amount):
    try:
        return find_payment(amount)
    except outlast.NotDone:
        return transfer(amount, key=outlast.idempotency_key())


@outlast.effect(reconcile=find_payment)
def pay_checked(amount):
    return transfer(amount, key=outlast.idempotency_key())


@outlast.effect
def pay_blindly(amount):
    return transfer(amount)


@outlast.step
def double(number):
    return 2 * number


@outlast.step(workspace=True)
def append(text):
    with (outlast.workspace() / "notes").open("a") as file:
        file.write(text)


def trial(job, boundary, scenario="crash", world=bank, **options):
    """The one trial, which must pass."""
    [only] = drill(job, world, scenarios=[scenario], boundary=boundary, seed=1, **options).trials
    assert only.checkpoint is not None
    return only


def failure(job, boundary, scenario="crash", **options):
    """The one trial, which must fail."""
    with pytest.raises(DrillFailed) as raised:
        trial(job, boundary, scenario, **options)
    [only] = failures(raised.value.report)
    return only
