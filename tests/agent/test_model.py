"""What the agent does about its model: refusals, changes, cost and long conversations."""

import random
import subprocess
import sys
from datetime import timedelta

import pytest
from pydantic_ai import ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.function import FunctionModel

import outlast
from outlast.agent import coding_agent, prompts
from outlast.agent.model import ModelFailed
from outlast.state.errors import RunParked, UsageError
from tests.agent import app
from tests.agent.world import GOAL
from tests.support.model_server import ANTHROPIC, KEY, OPENAI, Call, Refusal, Reply

PAY = Reply(calls=[Call("pay", order="A")])
WRONG_KEY = Refusal(401, "Incorrect API key provided.")
TOO_LONG = Refusal(400, "This model's maximum context length is 8.", "context_length_exceeded")


def in_order(world, *answers):
    remaining = iter(answers)
    world.server.script = lambda request: next(remaining)


@pytest.mark.parametrize("model", [OPENAI, ANTHROPIC])
def test_rate_limits_and_server_errors_are_retried_by_the_step_alone(world, model):
    world.model = model
    refusals = [Refusal(status, headers={"Retry-After-Ms": "1"}) for status in (429, 500, 503, 408)]
    in_order(world, *refusals, Reply("Done."))

    assert world.run() == "Done."
    assert len(world.log("call.retrying")) == 4


def test_retry_after_sets_the_next_attempt_which_survives_a_crash(world):
    in_order(world, Refusal(429, headers={"Retry-After": "900"}))

    world.start()
    world.kill_when(lambda: world.server.requests and any(p.retry for p in world.state().pending))

    [call] = world.state().pending
    assert timedelta(seconds=899) < call.retry.at - call.since < timedelta(seconds=1000)
    assert call.retry.error.type == "ModelRateLimitError"


@pytest.mark.parametrize(("model", "key"), [(OPENAI, "OPENAI"), (ANTHROPIC, "ANTHROPIC")])
def test_a_wrong_key_fails_at_once_and_the_run_goes_on_once_fixed(world, monkeypatch, model, key):
    world.model = model
    world.script(PAY, Reply("Done."))
    monkeypatch.setenv(f"{key}_API_KEY", "wrong")

    with pytest.raises(ModelFailed, match=r"(?s)refused the key.*run the same command again"):
        world.run()
    assert (len(world.server.requests), world.state().status) == (1, "failed")

    monkeypatch.setenv(f"{key}_API_KEY", KEY)
    assert world.run() == "Done."


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("gpt", "provider:model"),
        ("nobody:gpt", "provider:model"),
        (ANTHROPIC, "ANTHROPIC_API_KEY"),
        ("groq:llama", "install"),
    ],
)
def test_a_model_that_cannot_be_used_is_a_usage_error(world, monkeypatch, model, advice):
    monkeypatch.delenv("ANTHROPIC_API_KEY")

    with pytest.raises(UsageError, match=advice):
        coding_agent(model)


def test_a_run_goes_on_under_another_model_prompt_and_set_of_tools(world, monkeypatch):
    in_order(world, PAY, WRONG_KEY, Reply("Done."))
    with pytest.raises(ModelFailed):
        world.run()

    def added() -> str:
        return ""

    monkeypatch.setattr(prompts, "instructions", lambda network: "Be brief.")
    assert world.run(coding_agent(ANTHROPIC, [app.pay, added])) == "Done."

    assert world.outside == ["paid A"]
    assert world.results == ["receipt for A"]
    assert "added" in world.server.requests[-1].tools
    assert "Be brief." in str(world.server.requests[-1].body)


def test_a_run_refuses_another_network_setting_and_goes_on_with_its_own(world):
    in_order(world, WRONG_KEY, Reply("Done."))
    with pytest.raises(ModelFailed):
        world.run(coding_agent(OPENAI, network=True, env=["HANG"]))
    assert f"outlast agent --model {OPENAI} --network --env HANG" in world.state().next

    with pytest.raises(UsageError, match="began with --network"):
        world.run(coding_agent(OPENAI))

    assert world.run(coding_agent(OPENAI, network=True)) == "Done."


def test_tokens_and_known_prices_are_charged_to_the_budget(world):
    world.model = ANTHROPIC
    world.script(Reply(calls=PAY.calls, input_tokens=10_000, output_tokens=1_000), Reply("Done."))

    with pytest.raises(RunParked):
        world.run(budget={"usd": 0.01})

    state = world.state()
    assert state.reason == "budget"
    assert state.budget.spent == {"tokens": 11_000, "usd": pytest.approx(0.045)}


def test_a_model_that_keeps_misusing_tools_fails_the_run_which_can_still_go_on(world):
    world.server.script = lambda request: Reply(calls=[Call("read_file", nonsense=1)])
    with pytest.raises(ModelFailed, match="no usable reply"):
        world.run()

    in_order(world, Reply("Notes."), Reply("Done."))
    assert world.run() == "Done."


def test_a_first_reply_cut_off_at_the_token_limit_does_not_strand_the_run(world):
    answers = iter(
        [ModelResponse([], finish_reason="length"), *[ModelResponse([TextPart("Ok")])] * 2]
    )

    async def model(messages, info):
        return next(answers)

    task = coding_agent(FunctionModel(model))
    with pytest.raises(ModelFailed, match="token limit"):
        world.run(task)

    assert world.run(task) == "Ok"


def test_near_the_limit_the_conversation_is_compacted_once_keeping_goal_and_constraints(world):
    full = Reply(calls=[Call("pay", order="B")], input_tokens=100_000)
    in_order(world, PAY, full, Reply("Paid twice."), WRONG_KEY, Reply("Done."))
    with pytest.raises(ModelFailed):
        world.run(constraints=["Keep the API."])

    world.model = ANTHROPIC  # with its larger window it would not have compacted there
    assert world.run() == "Done."

    summary, last = world.server.requests[2], world.server.requests[-1]
    assert "receipt for A" in summary.text
    assert last.turn == 0
    assert all(text in last.text for text in (GOAL, "Keep the API.", "Paid twice.", "for B"))
    assert "receipt for A" not in last.text
    assert world.outside == ["paid A", "paid B"]
    assert world.state().budget.spent["tokens"] == 100_010 + 3 * 110


def test_a_request_refused_for_its_length_is_compacted_in_a_size_that_fits(world):
    write = Reply(calls=[Call("write_file", path="big", content="word " * 4000)])
    in_order(world, write, TOO_LONG, TOO_LONG, Reply("Wrote big."), Reply("Done."))

    assert world.run() == "Done."

    _, _, whole, halved, last = (request.text for request in world.server.requests)
    assert len(last) < len(halved) < 0.6 * len(whole)
    assert "Wrote big." in last


def test_a_goal_too_long_for_the_model_fails_with_advice(world):
    in_order(world, TOO_LONG)

    with pytest.raises(ModelFailed, match="too small a context"):
        world.run()


def test_a_long_run_is_stored_and_replayed_in_linear_size(world, monkeypatch):
    turns, rng, lengths = 120, random.Random(1), []

    async def model(messages, info):
        lengths.append(len(messages))
        if len(lengths) == turns:
            raise ConnectionAbortedError
        call = ToolCallPart("look", {"page": len(lengths)})
        parts = [TextPart(rng.randbytes(250).hex()), *[call] * (len(lengths) < turns)]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=1))

    @outlast.step
    async def look(page: int) -> str:
        return rng.randbytes(1000).hex()

    task = coding_agent(FunctionModel(model), [look])
    with pytest.raises(ConnectionAbortedError):
        world.run(task)

    replayed, process = [], ProcessHistory.process_history

    async def counted(self, ctx, messages):
        replayed.append(len(messages))
        return await process(self, ctx, messages)

    monkeypatch.setattr(ProcessHistory, "process_history", counted)
    world.run(task)

    assert lengths[-2:] == [2 * turns - 1] * 2
    assert sum(replayed) < 6 * turns
    stored = sum(len(str(output.result)) for output in world.state().outputs)
    assert stored < 3 * turns * 2500


def test_the_runtime_does_not_import_the_framework():
    code = "import outlast, sys; outlast.step; sys.exit('pydantic_ai' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
