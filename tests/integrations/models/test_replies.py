"""One suite for the built-in agent and each framework: only a whole reply is ever used."""

import agents
import pytest
from genai_prices import Usage, calc_price

import outlast
from outlast.integrations._common import replies
from outlast.integrations._common.models import MODEL_RETRY
from outlast.integrations._common.replies import MAX_CONTINUATIONS, Ending
from outlast.integrations.openai_agents import durable
from outlast.runtime.declaring import retry
from tests.integrations.models.subjects import agents_model, each_subject, pay
from tests.support.model_server import KEY, OPENAI, RESPONSES, Call, Refusal, Reply, Upset

DONE = Reply("All is done.")
WRONG_KEY = Refusal(401, "Incorrect API key provided.", "invalid_api_key")
OVERLOADED = Refusal(529, "Overloaded")


def paying(order, text="", **options):
    return Reply(text, [Call("pay", order=order)], **options)


def price(subject, **counts):
    return pytest.approx(float(calc_price(Usage(**counts), subject.model_name).total_price))


def events_before_the_finish(subject):
    """How many events `paying(order, "Half a")` has before the one with its finish reason."""
    return {"messages": 8, "chat": 4, "responses": 12}[subject.api]


@each_subject(streamed=True)
def test_a_stream_that_closes_tidily_at_any_event_is_asked_for_again(trial, subject):
    places = range(events_before_the_finish(subject) + 1)
    broken = [paying("X", "Half a", upset=Upset("close", at)) for at in places]

    assert trial.run(*broken, DONE) == DONE.text
    assert (trial.paid, len(trial.requests)) == ([], len(broken) + 1)


@each_subject(streamed=True)
def test_an_error_inside_a_stream_is_retried(trial):
    limited = Refusal(429, "Slow down.", "rate_limit_exceeded")
    upsets = [
        Upset(error, at, bare)
        for error in (OVERLOADED, limited)
        for at, bare in [(0, False), (3, True), (4, False)]
    ]

    assert trial.run(*(paying("X", "Half a", upset=upset) for upset in upsets), DONE) == DONE.text
    assert (trial.paid, len(trial.world.log("call.retrying"))) == ([], len(upsets))


@each_subject()
def test_a_reply_that_stalls_or_is_dropped_is_retried(trial):
    upsets = [Upset("stall", 3), Upset("drop", 3), Upset("close", 3)]

    answers = (paying("X", "Half a", upset=upset) for upset in upsets)
    assert trial.run(*answers, *[DONE] * 5, timeout=0.25) == DONE.text
    assert trial.paid == []


@each_subject()
def test_only_the_step_retries_and_it_waits_for_the_longer_of_header_and_backoff(
    trial, monkeypatch
):
    monkeypatch.setitem(vars(MODEL_RETRY), "delay", 0.02)
    soon, late = (Refusal(429, headers={"Retry-After": wait}) for wait in ("0.001", "0.15"))
    # The log stamps an entry some time after its wait was chosen, so it cannot measure that.
    waits, choose = [], retry.wait_after
    monkeypatch.setattr(retry, "wait_after", lambda *a: waits.append(choose(*a)) or waits[-1])

    assert trial.run(late, soon, OVERLOADED, DONE) == DONE.text

    assert len(trial.world.log("call.retrying")) == 3
    assert all(wait >= least for wait, least in zip(waits, [0.15, 0.04, 0.08], strict=True))


@each_subject()
def test_a_spending_limit_fails_at_once(trial, subject):
    openai = "credit_balance_exhausted", "project_spend_limit_exceeded", "insufficient_quota"
    for code in ["enforced_spend_limit_reached"] if subject.api == "messages" else openai:
        with pytest.raises(Exception, match="No more"):
            trial.run(Refusal(429, "No more.", code), DONE)
        assert len(trial.requests) == 1


@each_subject()
def test_a_truncated_reply_is_continued_charged_in_full_and_replayed_whole(trial, subject):
    first, second = (Reply(text, ending="truncated") for text in ("One tw", "o three "))
    with pytest.raises(Exception, match="Incorrect API key"):
        trial.run(first, second, paying("A", "four."), WRONG_KEY)
    assert "One two three " in trial.requests[2].text

    assert trial.resume(first, Reply("o.")) == "One two."

    assert "One two three four." in trial.requests[0].text
    assert "output limit" not in trial.requests[0].text
    assert trial.paid == ["A"]
    assert trial.spent == {"tokens": 550, "usd": price(subject, input_tokens=500, output_tokens=50)}


@each_subject()
def test_a_continuation_that_fails_does_not_pay_for_the_text_before_it_again(trial):
    first, second = (Reply(text, ending="truncated") for text in ("One tw", "o three "))
    with pytest.raises(Exception, match="Incorrect API key"):
        trial.run(first, OVERLOADED, second, OVERLOADED, WRONG_KEY)

    assert trial.resume(Reply("four.")) == "One two three four."

    assert "One two three " in trial.requests[0].text
    assert trial.spent["tokens"] == 330


@each_subject("built_in", "openai_agents", "langchain", api="chat", streamed=True, always=True)
def test_a_server_that_rejects_the_option_for_a_streams_usage_is_asked_without_it(trial):
    unknown = Refusal(422, "Extra inputs are not permitted: body.stream_options")

    assert trial.run(unknown, DONE) == DONE.text
    assert ["stream_options" in request.body for request in trial.requests] == [True, False]


@each_subject()
def test_a_reply_that_never_ends_fails_after_a_few_continuations(trial):
    with pytest.raises(Exception, match="Raise its max_tokens"):
        trial.run(*[Reply("And on ", ending="truncated")] * 20)

    assert len(trial.requests) == MAX_CONTINUATIONS + 1
    assert trial.spent["tokens"] == 110 * len(trial.requests)


@each_subject()
def test_a_reply_that_is_truncated_before_it_says_anything_fails(trial):
    with pytest.raises(Exception, match="before it said anything"):
        trial.run(Reply(ending="truncated"), DONE)

    assert (len(trial.requests), trial.spent["tokens"]) == (1, 110)


@each_subject()
def test_a_call_in_which_the_reply_was_truncated_is_not_run(trial):
    assert trial.run(paying("A1", ending="truncated"), paying("A17"), DONE) == DONE.text

    assert trial.paid == ["A17"]
    assert "output limit" in trial.requests[1].text


@each_subject()
def test_a_refused_reply_fails_runs_nothing_and_can_be_resumed(trial):
    for refused in Reply("I will", ending="refused"), paying("X", "I will", ending="refused"):
        with pytest.raises(Exception, match="refused"):
            trial.run(refused, DONE)
        assert (trial.paid, len(trial.requests), trial.spent["tokens"]) == ([], 1, 110)

    assert trial.resume(DONE, DONE) == DONE.text
    assert trial.paid == []


@each_subject()
def test_a_refusal_in_the_models_own_words_is_no_answer(trial):
    for declined in Reply("I cannot.", ending="declined"), paying("X", "No.", ending="declined"):
        with pytest.raises(Exception, match="refused"):
            trial.run(declined, DONE)
        assert (trial.paid, len(trial.requests)) == ([], 1)


@each_subject()
def test_the_cache_is_charged_at_its_list_price(trial, subject):
    trial.run(Reply("Done.", cache_reads=2000, cache_writes=30_000))

    counts = {"input_tokens": 32_100, "output_tokens": 10, "cache_read_tokens": 2000}
    assert trial.spent["usd"] == price(subject, **counts, cache_write_tokens=30_000)
    assert trial.spent["usd"] != price(subject, **counts)


@each_subject("langchain", api="messages", always=True)
def test_a_write_to_the_cache_for_an_hour_is_charged_at_its_own_price(trial, subject):
    hourly = {"model_kwargs": {"cache_control": {"type": "ephemeral", "ttl": "1h"}}}

    trial.run(Reply("Done.", cache_writes=30_000, cache_lifetime="1h"), **hourly)

    writes = {"cache_write_tokens": 30_000, "cache_write_1h_tokens": 30_000}
    assert trial.spent["usd"] == price(subject, input_tokens=30_100, output_tokens=10, **writes)


@each_subject("langchain", api="messages", streamed=False, always=True)
def test_a_continued_reply_keeps_only_the_thinking_that_claude_will_take_back(trial):
    first, later = ({"type": "thinking", "thinking": "Hm.", "signature": s} for s in "12")
    truncated = Reply("One tw", thinking=[first], ending="truncated")

    trial.run(truncated, paying("A", "o.", thinking=[later]), DONE)

    assert trial.requests[-1].messages[1]["content"][:2] == [
        first,
        {"type": "text", "text": "One two."},
    ]


@each_subject()
def test_half_replies_that_are_on_record_are_replayed_as_they_are(trial, subject, monkeypatch):
    # The first release recorded them, except where the Agents SDK raised.
    with monkeypatch.context() as patch:
        patch.setattr(
            replies.Piece,
            "ending",
            property(lambda _: Ending.COMPLETE, lambda *_: None),
            raising=False,
        )
        with pytest.raises(Exception, match="Incorrect API key"):
            trial.run(paying("A", "Half a", ending="refused"), WRONG_KEY)

    assert trial.resume(DONE) == DONE.text
    assert (trial.paid, len(trial.requests)) == (["A"], 1)


@pytest.mark.parametrize("model", [OPENAI, RESPONSES])
def test_the_built_in_agent_streams_from_openai_unless_it_may_not(world, model):
    world.model = model
    world.in_order(paying("A"), Refusal(400, "Verify your organization.", param="stream"), DONE)

    assert world.run() == DONE.text
    assert [request.body.get("stream") for request in world.server.requests][:2] == [True, True]
    assert not world.server.requests[2].body.get("stream")


@each_subject(
    "pydantic_ai", "openai_agents", "langchain", api="responses", streamed=False, always=True
)
def test_a_reply_that_is_not_streamed_has_an_hour_unless_a_timeout_was_chosen(trial):
    for client, seconds in [({}, 3600), ({"timeout": 50}, 50)]:
        trial.run(DONE, **client)
        assert float(trial.requests[0].headers["x-stainless-read-timeout"]) == seconds


@each_subject("openai_agents", api="chat", streamed=False, always=True)
def test_a_refusal_still_goes_to_the_handler_that_the_agents_sdk_was_given(trial, subject):
    client = {"base_url": f"{trial.server.url}/v1", "api_key": KEY}
    agent = agents.Agent(
        "clerk", model=agents_model(subject, client), tools=[agents.function_tool(pay)]
    )

    @outlast.task
    async def clerk() -> str:
        with durable():
            handlers = {"model_refusal": lambda data: "Ask a person."}
            return (await agents.Runner.run(agent, "Pay.", error_handlers=handlers)).final_output

    trial.world.in_order(paying("X", "I will", ending="refused"))
    assert (outlast.run(clerk()), trial.paid) == ("Ask a person.", [])


def test_a_worker_that_dies_in_a_continuation_does_not_ask_for_the_first_part_again(world):
    world.script(Reply("One tw", ending="truncated"), Reply("o."))
    world.on_request(1, lambda: world.worker.kill())
    world.start()
    world.wait_until_killed()

    assert world.run() == "One two."
    assert [request.turn for request in world.server.requests] == [0, 1, 1]
