"""A user's own Pydantic AI agent, with `OutlastDurability`."""

import asyncio
import json
import socket
from dataclasses import dataclass
from uuid import UUID, uuid4

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel, Field
from pydantic_ai import Agent, ModelResponse, TextPart, ThinkingPart, Tool, ToolCallPart, ToolFailed
from pydantic_ai.durable_exec import JSON_CODEC
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import outlast
from outlast.integrations.pydantic_ai import OutlastDurability
from outlast.integrations.pydantic_ai.turns import from_turn, to_turn
from outlast.state.errors import BadValue, RunParked, UsageError
from tests.agent import app
from tests.support.model_server import OPENAI, Call, Reply


@pytest.fixture(autouse=True)
def _plain_agent(world):
    world.kind = "plain"


def task_for(*tools, model=OPENAI, **options):
    agent = Agent(model, name="clerk", tools=tools, capabilities=[OutlastDurability(**options)])

    async def clerk(goal: str) -> str:
        async with agent:
            return (await agent.run(goal)).output

    return outlast.task(clerk, name="clerk")


def asking_twice(tool, order):
    return [Reply(calls=[Call(tool, order=order)])] * 2 + [Reply("Done.")]


def ids_in(request):
    """Each message's calls, or else the call that it answers."""
    return [
        message.get("tool_call_id") or [call["id"] for call in message.get("tool_calls", ())]
        for message in request.messages[1:]
    ]


@pytest.mark.long
def test_a_cancel_after_a_crash_leaves_each_call_one_result(world):
    world.kind = "chat"
    world.script(Reply(calls=[Call("pay", order="A")]), Reply("Cut off."), Reply("Stopped."))
    world.crash_at("write to confirmation")
    world.ask("cancel")

    world.ask("signal", "message", "Leave that.")

    assert world.run() == "Stopped."
    assert ids_in(world.server.requests[-1]) == [["call_0_0"], "call_0_0", [], []]
    assert "may or may not have happened" in world.results[0]
    assert world.outside == ["paid A"]


@pytest.mark.long
def test_a_call_id_used_in_two_turns_gives_two_calls(world):
    turns = [Reply(calls=[Call("pay", id="same", order=order)]) for order in "AB"]
    world.script(*turns, Reply("Done."))

    world.crash_at("tool to model")

    assert world.run() == "Done."
    assert world.outside == ["paid A", "paid B"]
    assert world.results == ["receipt for A", "receipt for B"]


def test_a_payment_cut_off_by_a_crash_is_not_made_again_under_a_new_call_id(world):
    world.script(*asking_twice("pay", "A"))

    world.crash_at("write to confirmation")

    assert world.run() == "Done."
    assert world.outside == ["paid A"]
    assert ["may or may not have happened" in result for result in world.results] == [True, True]


def test_a_payment_that_raised_is_not_made_again_under_a_new_call_id(world):
    async def pay(order: str) -> str:
        app.happen(f"paid {order}")
        raise ToolFailed("The bank hung up.")

    world.script(*asking_twice("pay", "A"))

    assert world.run(task_for(pay)) == "Done."
    assert world.outside == ["paid A"]
    assert "hung up" in world.results[0]
    assert "may or may not have happened" in world.results[1]


def test_a_payment_that_the_framework_timed_out_is_not_made_again(world):
    async def pay(order: str) -> str:
        app.happen(f"paid {order}")
        await asyncio.Event().wait()

    world.script(*asking_twice("pay", "A"))

    assert world.run(task_for(Tool(pay, timeout=0.05, max_retries=3))) == "Done."
    assert world.outside == ["paid A"]
    assert "Timed out" in world.results[0]
    assert "may or may not have happened" in world.results[1]


def test_the_frameworks_timeout_on_an_effect_in_a_thread_is_refused(world):
    @outlast.effect
    def pay(order: str) -> None:
        app.happen(f"paid {order}")

    world.script(*asking_twice("pay", "A"))

    with pytest.raises(UsageError, match="a thread cannot be stopped"):
        world.run(task_for(Tool(pay, timeout=1)))
    assert world.outside == []


class Payment(BaseModel):
    order: str
    reference: UUID = Field(default_factory=uuid4)


def test_a_made_up_default_does_not_make_a_repeated_payment_a_new_one(world):
    async def pay(payment: Payment) -> str:
        app.happen(f"paid {payment.order}")
        raise ToolFailed("The bank hung up.")

    world.script(*asking_twice("pay", "A"))

    assert world.run(task_for(pay)) == "Done."
    assert world.outside == ["paid A"]


def test_a_marked_effect_in_doubt_parks_the_run(world):
    world.script(Reply(calls=[Call("pay_strict", order="A")]), Reply("Done."))

    world.crash_at("write to confirmation")

    with pytest.raises(RunParked):
        world.run()
    assert (world.state().reason, world.outside) == ("in_doubt", ["paid A"])


@pytest.mark.parametrize("tool", ["pay", "pay_strict"])
def test_a_tool_that_asked_for_a_retry_did_not_happen_and_may_run_again(world, tool):
    world.script(*asking_twice(tool, "busy"))

    assert world.run() == "Done."
    assert world.outside == ["paid busy"]
    assert "The bank is busy." in world.results[0]
    assert world.results[1] == "receipt for busy"


def test_an_equal_call_after_a_successful_one_is_a_new_effect(world):
    world.script(*asking_twice("pay", "A"))

    world.run()

    effects = [(e.name, e.arguments, e.status) for e in world.state().effects]
    assert effects == [("pay", {"order": "A"}, "done")] * 2
    assert world.outside == ["paid A"] * 2


def test_an_unmarked_tool_whose_result_cannot_be_stored_is_done_and_not_repeated(world):
    def pay(order: str):
        app.happen(f"paid {order}")
        return object()

    world.script(Reply(calls=[Call("pay", order="A")]), Reply("Done."))

    with pytest.raises(BadValue, match="result of pay cannot be stored: object is not"):
        world.run(task_for(pay))
    assert [effect.status for effect in world.state().effects] == ["unstored"]

    world.ask("resolve", world.state().effects[0].call, done="receipt")
    assert world.run(task_for(pay)) == "Done."
    assert (world.outside, world.results) == (["paid A"], ["receipt"])


@dataclass(frozen=True)
class Listing:
    sizes: dict[str, list[str]]


@pytest.mark.parametrize("mark", [lambda tool: tool, outlast.step])
def test_lone_surrogates_in_results_and_errors_never_reach_the_model(world, mark):
    def look(fail: bool) -> Listing:
        if fail:
            raise ToolFailed("caf\udce9")
        return Listing({"names": ["caf\udce9"]})

    world.script(Reply(calls=[Call("look", fail=False), Call("look", fail=True)]), Reply("Done."))

    assert world.run(task_for(mark(look))) == "Done."
    assert ["caf\ufffd" in result for result in world.results] == [True, True]


@pytest.mark.parametrize(("key", "cause"), [("secret", "Refused"), ("secret\r", "Protocol")])
def test_a_connection_error_shows_its_cause_and_never_the_key(world, key, cause):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}" if key == "secret" else world.server.url
        client = AsyncOpenAI(base_url=url, api_key=key, max_retries=0)
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))

        with pytest.raises(ModelConnectionError, match=cause):
            world.run(task_for(model=model, retry=outlast.Retry(attempts=1)))

    assert cause in world.state().error.message
    assert "secret" not in world.state().model_dump_json()


def test_unmarked_tools_can_be_steps(world):
    world.script(Reply(calls=[Call("pay", order="A")]), Reply("Done."))

    world.run(task_for(app.pay, unmarked=outlast.step))

    state = world.state()
    assert [output.name for output in state.outputs] == ["clerk.model", "pay", "clerk.model"]
    assert state.effects == []


def test_tools_of_one_turn_run_side_by_side(world):
    both = asyncio.Barrier(2)

    async def meet(name: str) -> str:
        await asyncio.wait_for(both.wait(), 30)
        return name

    world.script(Reply(calls=[Call("meet", name=name) for name in "ab"]), Reply("Done."))

    world.run(task_for(meet))

    assert world.results == ["a", "b"]


def test_workspace_tools_of_one_turn_run_in_the_order_asked(world):
    @outlast.step(workspace=True)
    def slow(text: str) -> None:  # a thread starts later than a coroutine
        with (outlast.workspace() / "order").open("a") as file:
            file.write(text)

    @outlast.step(workspace=True)
    async def quick(text: str) -> None:
        slow(text)

    calls = [Call(("slow", "quick")[n % 2], text=str(n)) for n in range(10)]
    world.script(Reply(calls=calls), Reply("Done."))

    world.run(task_for(slow, quick))

    assert world.files() == {"order": b"0123456789"}


def test_a_streamed_reply_is_shown_as_it_comes_and_recorded_whole(world):
    async def stream(messages, info):
        yield "One "
        while not await asyncio.to_thread(world.log, "token"):
            await asyncio.sleep(0.01)
        yield "two."

    async def glance(ctx, events):
        await anext(events)

    task = task_for(model=FunctionModel(stream_function=stream), event_stream_handler=glance)

    assert world.run(task) == "One two."
    assert [line.value for line in world.log("token")] == ["One ", "two."]
    assert world.ask("conversation")[-1].text == "One two."


def test_run_stream_shows_its_tokens_once_however_often_it_is_replayed(world):
    agent = Agent(OPENAI, name="clerk", capabilities=[OutlastDurability()])
    broken = [True]

    @outlast.task(name="clerk")
    async def clerk(goal: str) -> str:
        async with agent, agent.run_stream(goal) as result:
            text = await result.get_output()
        if broken:
            raise RuntimeError(broken.pop())
        return text

    world.script(Reply("One two three."))
    with pytest.raises(RuntimeError):
        world.run(clerk)

    assert world.run(clerk) == "One two three."
    assert [line.value for line in world.log("token")] == ["One", " two", " three."]
    assert len(world.server.requests) == 1


def test_outside_a_run_the_agent_is_an_ordinary_one(world):
    world.script(Reply(calls=[Call("pay", order="A")]), Reply("Done."))

    assert asyncio.run(task_for(app.pay).fn("Pay.")) == "Done."
    assert world.outside == ["paid A"]
    assert not (world.directory / "store").exists()


def test_a_turn_rebuilds_its_reply_exactly_and_holds_each_text_once():
    parts = [
        ThinkingPart("alpha\r\n", signature="s1"),
        TextPart("bravo\r"),
        ToolCallPart("f", '{ "x":  "charlie"', "1"),
        ThinkingPart("", signature="s2"),
        TextPart("\ndelta \U0001f600"),
        ToolCallPart("g", {"y": ["echo"]}, "2"),
        ToolCallPart("h", None, "3"),
    ]
    payload = JSON_CODEC.dump(ModelResponse, ModelResponse(parts))

    turn = to_turn([], payload)

    assert from_turn(turn) == payload
    stored = json.dumps(turn.model_dump())
    assert {stored.count(word) for word in ("alpha", "bravo", "charlie", "delta", "echo")} == {1}
