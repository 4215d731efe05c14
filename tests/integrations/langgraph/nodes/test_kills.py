import pytest

from tests.integrations.langgraph.nodes.refunds import refund
from tests.support.worker import fork_with


@pytest.mark.long
def test_what_was_approved_is_paid_whichever_workers_are_killed(world, monkeypatch):
    fork_with(monkeypatch, "tests.integrations.langgraph.saver.graphs", "tests.support.fork_server")
    run = world.queue(refund())
    world.worker(run, kill_at="confirming").work_until_killed()
    waiting = world.worker(run)
    [question] = run.wait_for("waiting", waiting).pending
    waiting.kill()
    run.handle.approve(question.call)
    world.worker(run, kill_at="paid").work_until_killed()

    assert (question.question, world.worker(run).result()) == ("Refund $20?", 20)
    assert (world.bank.payments, world.trace.count("deciding")) == ([20], 1)
