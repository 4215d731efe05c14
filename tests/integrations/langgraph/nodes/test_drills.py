"""A drill of a graph that decides on an amount without any step, and asks a person about it."""

import os

import pytest
from langgraph.types import interrupt

import outlast
from outlast.drill import judge
from outlast.integrations.langgraph import invoke
from tests.drill.bank import failure, no_idle_waits, pay_once, trial  # noqa: F401
from tests.integrations.langgraph.nodes.refunds import THREAD, chain

pytestmark = pytest.mark.long


def decide(_=None):
    """Gives 20 in a trial's first worker, and 40 in its second."""
    first = os.path.join(os.environ["SCRATCH"], "first worker")
    if not os.path.lexists(first):
        os.symlink(str(os.getpid()), first)
    return {"amount": 20 if os.readlink(first) == str(os.getpid()) else 40}


def confirm(state):
    if interrupt(f"Refund ${state['amount']}?"):
        pay_once(state["amount"])


@outlast.task
def in_two_nodes():
    invoke(chain(decide, confirm), {"request": "A17"}, THREAD)


@outlast.task
def in_one_node():
    invoke(chain(both=lambda _: confirm(decide())), {"request": "A17"}, THREAD)


@outlast.task
def through_the_graphs_own_method():
    chain(decide, pay=lambda state: {"amount": pay_once(state["amount"])}).invoke({}, THREAD)


def test_an_amount_from_a_finished_node_passes():
    assert trial(in_two_nodes(), "before pay_once#1").outcome == "resumed"


def test_a_question_that_its_node_rewords_fails_with_both_amounts_and_the_cause():
    found = failure(in_one_node(), "before pay_once#1")

    assert "asked 'Refund $20?', and gives the answer to 'Refund $40?'" in found.problems[0]
    assert found.advice[0] == judge.REWORDED


def test_a_node_that_is_not_recorded_fails_with_both_amounts_and_the_cause(monkeypatch):
    monkeypatch.setattr("outlast.runtime.scheduling.scheduler.STANDSTILL_S", 0.05)

    found = failure(through_the_graphs_own_method(), "after-commit pay_once#1")

    assert "pay_once(amount=40), but no longer for pay_once(amount=20)" in found.problems[0]
    assert "outlast's own invoke" in found.advice[0]
