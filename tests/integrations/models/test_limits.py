"""`limit=` holds back each attempt at a model call, in every integration that takes it."""

from dataclasses import replace

import pytest

import outlast
from outlast.state.errors import UsageError
from outlast.testing import ScratchClient
from tests.integrations.models.subjects import each_subject
from tests.support.model_server import Call, Refusal, Reply

HOUR = 3600
HOURLY = "one request an hour"

DONE = Reply("All is done.")
PAY = Reply("", [Call("pay", order="A")])
TOO_LONG = Refusal(429, "Request too large for this account.", "rate_limit_exceeded")

each_that_takes_a_limit = each_subject("pydantic_ai", "openai_agents", "langchain", "deep_agents")


@pytest.fixture
def client():
    with ScratchClient() as client:
        yield client


def start(trial, client, *answers, limit=None):
    limit = limit or outlast.Limit(HOURLY, rate=1, per=HOUR)
    task = replace(trial.subject, limit=limit).task(trial.server.url)
    task.reopens_on = "message"
    trial.world.in_order(*answers)
    run = client.start(task(goal="Settle the orders."))
    client.run_until_idle()
    return run


def assert_one_request_an_hour(trial, client, run, requests):
    for sent in range(len(trial.requests), requests):
        client.advance(HOUR / 2)
        assert (run.state().held_by, len(trial.requests)) == (HOURLY, sent)
        client.advance(HOUR / 2 + 10)
    assert (run.result(), len(trial.requests)) == (DONE.text, requests)


@each_that_takes_a_limit
def test_each_attempt_waits_for_the_limit_and_a_replayed_call_does_not(trial, client):
    run = start(trial, client, PAY, Refusal(529, "Overloaded"), DONE)

    assert len(trial.requests) == 1
    assert_one_request_an_hour(trial, client, run, requests=3)
    assert trial.paid == ["A"]


@each_that_takes_a_limit
def test_a_held_call_that_was_cancelled_is_made_when_the_run_goes_on(trial, client):
    run = start(trial, client, PAY, DONE)
    run.cancel()
    run.signal("message", "Go on.")

    assert_one_request_an_hour(trial, client, run, requests=2)


@each_that_takes_a_limit
def test_a_limit_with_a_key_is_refused(trial, client):
    limit = outlast.Limit("one request a customer", concurrency=1, key=("customer",))

    with pytest.raises(UsageError, match="a model call has no parameters"):
        start(trial, client, DONE, limit=limit).result()
    assert trial.requests == []


@each_subject("deep_agents")
def test_a_sub_agent_is_under_the_limit_too(trial, client):
    delegate = Call("task", description="Pay for A.", subagent_type="general-purpose")
    run = start(trial, client, Reply("", [delegate]), Reply("Paid."), DONE)

    assert len(trial.requests) == 1
    assert_one_request_an_hour(trial, client, run, requests=3)


@each_subject("deep_agents")
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_summary_is_under_the_limit_too(trial, client, cancelled):
    wordy = Reply("word " * 500, [Call("pay", order="B")])
    run = start(trial, client, wordy, PAY, TOO_LONG, Reply("B is paid."), DONE)
    client.advance(2 * HOUR + 10)
    assert [(call.name, call.status) for call in run.state().pending] == [("summary", "held")]
    if cancelled:
        run.cancel()
        run.signal("message", "Go on.")

    assert_one_request_an_hour(trial, client, run, requests=5)
    assert "B is paid." in trial.requests[-1].text
