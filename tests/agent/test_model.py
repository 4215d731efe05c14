"""What the agent does about its model: refusals, changes, cost and long conversations."""

import asyncio
import random
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from pydantic_ai import ModelResponse, RequestUsage, TextPart, Tool, ToolCallPart
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.function import FunctionModel

import outlast
from outlast.agent import coding_agent, prompts
from outlast.agent.model import ModelFailed
from outlast.integrations._common.models import MODEL_RETRY
from outlast.runtime.calls.current import current_frame
from outlast.state.errors import RunParked, UsageError
from tests.agent import app
from tests.agent.world import GOAL
from tests.support.model_server import ANTHROPIC, KEY, OPENAI, Call, Refusal, Reply
from tests.support.worker import wait_until

PAY = Reply(calls=[Call("pay", order="A")])
WRONG_KEY = Refusal(401, "Incorrect API key provided.")
TOO_LONG = Refusal(400, "This model's maximum context length is 8.", "context_length_exceeded")


@pytest.mark.parametrize("model", [OPENAI, ANTHROPIC])
def test_rate_limits_and_server_errors_are_retried_by_the_step_alone(world, monkeypatch, model):
    monkeypatch.setitem(vars(MODEL_RETRY), "delay", 0.001)
    world.model = model
    refusals = [Refusal(status) for status in (429, 500, 503, 408)]
    world.in_order(*refusals, Reply("Done."))

    assert world.run() == "Done."
    assert len(world.log("call.retrying")) == 4


def test_retry_after_sets_the_next_attempt_which_survives_a_crash(world):
    world.in_order(Refusal(429, headers={"Retry-After": "900"}))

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


def test_a_paused_run_goes_on_under_another_model_prompt_and_set_of_tools(world, monkeypatch):
    def added() -> str:
        return "new"

    @outlast.step
    def unused() -> None: ...

    async def pause_meanwhile():
        async with outlast.connect() as client:
            await (await client.get("run")).pause()

    @outlast.step
    async def wait_for_the_pause() -> None:
        pausing.start()
        execution = current_frame().execution
        await asyncio.to_thread(wait_until, lambda: execution.ending, "the pause")

    pausing = threading.Thread(target=lambda: asyncio.run(pause_meanwhile()))
    first = Reply(calls=[*PAY.calls, Call("wait_for_the_pause")])
    world.script(first, Reply(calls=[Call("added")]), Reply("Done."))
    with pytest.raises(RunParked):
        world.run(coding_agent(OPENAI, [app.pay, wait_for_the_pause, unused]))
    pausing.join()
    paused = world.state()
    assert (paused.status, len(world.server.requests)) == ("paused", 1)

    world.ask("resume")
    monkeypatch.setattr(prompts, "instructions", lambda network: "Be brief.")
    assert world.run(coding_agent(ANTHROPIC, [app.pay, wait_for_the_pause, added])) == "Done."

    last = world.server.requests[-1]
    assert last.body["model"] in ANTHROPIC
    assert ("added" in last.tools, "unused" in last.tools) == (True, False)
    assert "Be brief." in str(last.body)
    assert (world.outside, world.results[::2]) == (["paid A"], ["receipt for A", "new"])
    assert world.state().outputs[: len(paused.outputs)] == paused.outputs


def test_a_call_that_was_refused_is_not_carried_out_once_the_tools_would_take_it(world):
    def narrow(order: int) -> None: ...

    calls = [Call("added", order="A"), Call("widened", order="B")]
    world.in_order(Reply(calls=calls), WRONG_KEY, Reply("Done."))
    with pytest.raises(ModelFailed):
        world.run(coding_agent(OPENAI, [Tool(narrow, name="widened")]))

    tools = [Tool(app.pay, name=name) for name in ("added", "widened")]
    assert world.run(coding_agent(OPENAI, tools)) == "Done."

    assert world.outside == []
    assert "Unknown tool" in world.results[0]
    assert "valid integer" in world.results[1]


def test_code_that_refuses_a_call_which_had_run_leaves_no_mark_on_the_run(world):
    def narrow(order: int) -> None: ...

    world.in_order(PAY, PAY, WRONG_KEY, WRONG_KEY, Reply("Done."))
    with pytest.raises(ModelFailed):
        world.run()
    with pytest.raises(ModelFailed):
        world.run(coding_agent(OPENAI, [Tool(narrow, name="pay")]))

    assert world.run() == "Done."
    assert world.results == ["receipt for A"] * 2


@pytest.mark.parametrize(
    "arguments", ['{"path": "b", "content": "ha', '{"path": "b", "content": ""}']
)
def test_a_call_cut_off_by_the_output_limit_is_not_run_and_the_model_is_told(world, arguments):
    whole = ToolCallPart("write_file", {"path": "a", "content": "whole"})

    async def model(messages, info):
        if len(messages) > 1:
            return ModelResponse([TextPart(messages[-1].parts[1].content)])
        return ModelResponse([whole, ToolCallPart("write_file", arguments)], finish_reason="length")

    assert "output limit" in world.run(coding_agent(FunctionModel(model)))
    assert world.files() == {"a": b"whole"}


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (OPENAI, "OPENAI_API_KEY", "secret\r"),
        (ANTHROPIC, "ANTHROPIC_API_KEY", "secret\u2026"),
        (OPENAI, "OPENAI_BASE_URL", "http://secret@127.0.0.1:80x/v1"),
        (ANTHROPIC, "ANTHROPIC_BASE_URL", "127.0.0.1/secret"),
    ],
)
def test_a_malformed_key_or_url_is_named_and_not_shown(world, monkeypatch, model, name, value):
    monkeypatch.setenv(name, value)

    with pytest.raises(UsageError, match=name) as refusal:
        coding_agent(model)
    assert "secret" not in str(refusal.value)


def test_a_usd_budget_that_cannot_limit_the_model_is_warned_of_once(world, caplog):
    world.script(PAY, Reply("Done."))

    world.run(budget={"usd": 1})

    assert caplog.text.count("price of the model scripted is not known") == 1


def test_a_run_refuses_another_network_setting_and_goes_on_with_its_own(world):
    world.in_order(WRONG_KEY, Reply("Done."))
    with pytest.raises(ModelFailed):
        world.run(coding_agent(OPENAI, network=True, env=["HANG"]))
    before = world.state()
    assert f"outlast agent --model {OPENAI} --network --env HANG" in before.next

    with pytest.raises(UsageError, match="began with --network"):
        world.run(coding_agent(OPENAI))

    assert (world.state().next, world.state().error) == (before.next, before.error)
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

    world.in_order(Reply("Notes."), Reply("Done."))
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
    world.in_order(PAY, full, Reply("Paid twice."), WRONG_KEY, Reply("Done."))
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


@pytest.mark.parametrize("refusal", [TOO_LONG, Refusal(413)])
def test_a_request_refused_for_its_length_is_compacted_in_a_size_that_fits(world, refusal):
    write = Reply(calls=[Call("write_file", path="big", content="word " * 4000)])
    world.in_order(write, refusal, refusal, Reply("Wrote big."), Reply("Done."))

    assert world.run() == "Done."

    _, _, whole, halved, last = (request.text for request in world.server.requests)
    assert len(last) < len(halved) < 0.6 * len(whole)
    assert "Wrote big." in last


def test_a_goal_too_long_for_the_model_fails_with_advice(world):
    world.in_order(TOO_LONG)

    with pytest.raises(ModelFailed, match="too small a context"):
        world.run()


@pytest.mark.long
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
