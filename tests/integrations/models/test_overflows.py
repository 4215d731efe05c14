"""A request that is too long is never sent again as it is, and is compacted where that can be."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelContextWindowExceededError, ModelRateLimitError

import outlast
from outlast.agent.compaction import context_limit
from outlast.agent.model import ModelFailed
from outlast.integrations.pydantic_ai import OutlastDurability
from tests.integrations.models.subjects import each_subject, pydantic_model
from tests.support.model_server import KEY, Call, Refusal, Reply, Upset

DONE = Reply("All is done.")
WRONG_KEY = Refusal(401, "Incorrect API key provided.", "invalid_api_key")
OVER_THE_RATE = Refusal(
    429,
    "Request too large for gpt on tokens per min (TPM): Limit 30000, Requested 45000.",
    "rate_limit_exceeded",
)
UNKNOWN_WORDS = Refusal(400, "Die Eingabe ist zu lang.")
TURNS = [Reply("word " * 100, [Call("pay", order=str(number))]) for number in range(5)]
ORDERS = [str(number) for number in range(5)]

compacting = each_subject("built_in", "deep_agents")


@each_subject()
def test_a_first_request_that_no_minute_has_room_for_fails_at_once(trial):
    with pytest.raises(Exception, match="Request too large"):
        trial.run(OVER_THE_RATE, DONE)

    assert len(trial.requests) == 1


@compacting
@pytest.mark.parametrize("refusal", [OVER_THE_RATE, UNKNOWN_WORDS], ids=["429", "400"])
def test_a_conversation_that_grew_too_long_is_compacted_and_replayed_so(trial, refusal):
    broken = Reply("Half a", upset=Upset("close", 3))
    notes = broken, Reply("Five are ", ending="truncated"), Reply("paid.")
    with pytest.raises(Exception, match="Incorrect API key"):
        trial.run(*TURNS, refusal, *notes, WRONG_KEY)
    too_long = trial.requests[len(TURNS)]
    assert len(trial.world.log("call.retrying")) == 1

    assert trial.resume(DONE) == DONE.text

    [request] = trial.requests
    assert "Five are paid." in request.text
    assert request.text.count("word") < too_long.text.count("word")
    assert trial.paid == ORDERS


@compacting
def test_a_rejection_that_no_compaction_cures_fails_in_the_providers_words(trial):
    with pytest.raises(Exception, match="zu lang"):
        trial.run(*TURNS, UNKNOWN_WORDS, Reply("Notes."), *[UNKNOWN_WORDS] * 5)

    assert trial.resume(DONE, DONE) == DONE.text
    assert trial.paid == ORDERS


@each_subject("built_in")
def test_a_rejection_of_every_second_request_is_not_compacted_for_ever(trial):
    rounds = [TURNS[0], UNKNOWN_WORDS, Reply("Notes.")] * 5
    with pytest.raises(ModelFailed, match="zu lang"):
        trial.run(*rounds)

    assert len(trial.requests) == 5


@each_subject("pydantic_ai", api="chat", streamed=False, always=True)
def test_pydantic_ai_is_told_that_a_request_over_the_rate_limit_needs_compacting(trial, subject):
    model = pydantic_model(subject, {"base_url": f"{trial.server.url}/v1", "api_key": KEY})
    agent = Agent(model, name="clerk", capabilities=[OutlastDurability()])

    @outlast.task
    async def clerk() -> str:
        return (await agent.run("Pay.")).output

    trial.world.in_order(OVER_THE_RATE)
    with pytest.raises(ModelContextWindowExceededError) as raised:
        outlast.run(clerk())
    assert isinstance(raised.value, ModelRateLimitError)


@each_subject("built_in", api="chat")
def test_the_requests_of_a_continued_reply_do_not_add_up_to_a_full_context(trial):
    model = pydantic_model(trial.subject, {"base_url": trial.server.url, "api_key": KEY})
    half = context_limit(model) // 2
    first = Reply("One tw", ending="truncated", input_tokens=half)
    rest = Reply("o.", [Call("pay", order="A")], input_tokens=half)

    assert trial.run(first, rest, DONE, DONE) == DONE.text
    assert trial.world.log("compacting") == []
