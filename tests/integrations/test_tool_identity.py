"""A tool call is known by what the model sent, whatever validation adds to it."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated
from uuid import uuid4

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import InjectedToolCallId
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

import outlast
from outlast.integrations._common.tool_requests import tool_request
from outlast.integrations.langgraph import Durability
from outlast.integrations.openai_agents import durable
from outlast.integrations.pydantic_ai import OutlastDurability
from outlast.runtime.declaring.definition import definition_of
from tests.agent.app import happen
from tests.support.model_server import OPENAI, Call, Reply


def new_id():
    return uuid4().hex


class Model(BaseModel):
    order: str
    reference: str = Field(default_factory=new_id)


@dataclass
class Data:
    order: str
    reference: str = field(default_factory=new_id)


class Typed(TypedDict):
    order: str
    reference: Annotated[str, Field(default_factory=new_id)]


def lose_the_reply(order):
    happen(order)
    raise pydantic_ai.ToolFailed("The bank hung up.")


async def top_level(order: str, reference: str = Field(default_factory=new_id)) -> str:
    """Pays."""
    return lose_the_reply(order)


async def nested(model: Model, data: list[Data], typed: Typed) -> str:
    """Pays."""
    return lose_the_reply(model.order)


ARGUMENTS = {
    top_level: lambda order: {"order": order},
    nested: lambda order: {
        "model": {"order": order},
        "data": [{"order": order}],
        "typed": {"order": order},
    },
}


async def on_pydantic_ai(tool, goal):
    capabilities = [OutlastDurability()]
    async with pydantic_ai.Agent(OPENAI, name="a", tools=[tool], capabilities=capabilities) as a:
        await a.run(goal)


async def on_langchain(tool, goal, schema=None):
    middleware = [ToolRetryMiddleware(max_retries=0), Durability()]
    tools = [langchain_tool(tool, args_schema=schema)]
    agent = create_agent("openai:scripted", tools, middleware=middleware)
    await agent.ainvoke({"messages": [("user", goal)]})


async def on_openai_agents(tool, goal):
    agent = agents.Agent("a", model="gpt-4o", tools=[agents.function_tool(tool, strict_mode=False)])
    with durable():
        await agents.Runner.run(agent, goal, run_config=agents.RunConfig(tracing_disabled=True))


def run_twice(world, framework, tool, *requests):
    """The second execution is a replay."""
    broken = [True]

    @outlast.task(name="clerk")
    async def clerk(goal: str) -> None:
        await framework(tool, goal)
        if broken:
            raise InterruptedError(broken.pop())

    world.script(*(Reply(calls=[Call(tool.__name__, **sent)]) for sent in requests), Reply("Done."))
    with pytest.raises(InterruptedError):
        world.run(clerk)
    world.run(clerk)


def marked(tool, **options):
    return outlast.effect(tool, in_doubt="raise", **options)


@pytest.mark.long
@pytest.mark.parametrize("framework", [on_pydantic_ai, on_langchain, on_openai_agents])
@pytest.mark.parametrize("mark", [lambda tool: tool, marked], ids=["unmarked", "marked"])
@pytest.mark.parametrize("tool", ARGUMENTS)
def test_a_made_up_default_neither_repeats_a_payment_nor_diverges(world, framework, mark, tool):
    run_twice(world, framework, mark(tool), *map(ARGUMENTS[tool], "AAB"))

    assert world.outside == ["A", "B"]
    assert "may or may not have happened" in world.results[1]


@pytest.mark.long
def test_match_may_name_a_parameter_whose_fields_the_model_sends_bare(world):
    async def pay(ctx: pydantic_ai.RunContext, payment: Data) -> str:
        return lose_the_reply(payment.order)

    tool = marked(pay, match=("payment",))
    run_twice(world, on_pydantic_ai, tool, *({"order": order} for order in "AAB"))

    assert world.outside == ["A", "B"]


@pytest.mark.long
def test_a_match_on_a_made_up_value_still_tells_two_payments_apart(world):
    tool = marked(top_level, match=("reference",))
    run_twice(world, on_pydantic_ai, tool, *({"order": order} for order in "AAB"))

    assert world.outside == ["A", "B"]


async def with_a_field(order: str, note: str, unit: str = Field("usd", description="ISO")) -> str:
    """Pays."""
    return lose_the_reply(f"{order} {unit}")


@pytest.mark.long
@pytest.mark.parametrize("framework", [on_pydantic_ai, on_langchain, on_openai_agents])
def test_a_fields_constant_default_is_like_a_plain_one(world, framework):
    sent = [
        {"note": "x"},
        {"note": "y"},
        {"note": "z", "unit": "usd"},
        {"note": "x", "unit": "eur"},
    ]
    tool = marked(with_a_field, match=("order", "unit"))
    run_twice(world, framework, tool, *({"order": "A", **more} for more in sent))

    assert world.outside == ["A usd", "A eur"]


@pytest.mark.long
def test_a_default_in_a_langchain_schema_is_like_a_plain_one(world):
    class Arguments(BaseModel):
        order: str
        note: str
        unit: str = "usd"

    async def pay(order: str, note: str, unit: str) -> str:
        """Pays."""
        return lose_the_reply(order)

    tool, framework = marked(pay, match=("order", "unit")), partial(on_langchain, schema=Arguments)
    run_twice(world, framework, tool, *({"order": "A", "note": note} for note in "xy"))

    assert world.outside == ["A"]


@pytest.mark.long
def test_what_match_leaves_out_stays_out(world):
    async def pay(order: str, notes: list[str]) -> str:
        return lose_the_reply(order)

    tool = marked(pay, match=("order",))
    run_twice(world, on_pydantic_ai, tool, *({"order": "A", "notes": [n]} for n in "xy"))

    assert world.outside == ["A"]


@pytest.mark.long
@pytest.mark.parametrize("mark", [lambda tool: tool, marked], ids=["unmarked", "marked"])
def test_a_spelled_out_default_or_number_is_the_same_call(world, mark):
    async def pay(amount: float, unit: str = "usd") -> str:
        return lose_the_reply(unit)

    run_twice(world, on_pydantic_ai, mark(pay), {"amount": 5}, {"amount": "5.0", "unit": "usd"})

    assert world.outside == ["usd"]


def test_an_injected_call_id_does_not_make_a_payment_a_new_one(world):
    async def pay(order: str, call: Annotated[str, InjectedToolCallId]) -> str:
        """Pays."""
        return lose_the_reply(order)

    run_twice(world, on_langchain, marked(pay), {"order": "A"}, {"order": "A"})

    assert world.outside == ["A"]


def test_an_injected_value_counts_if_match_names_it(world):
    async def pay(order: str, call: Annotated[str, InjectedToolCallId]) -> str:
        """Pays."""
        return lose_the_reply(order)

    tool = marked(pay, match=("order", "call"))
    run_twice(world, on_langchain, tool, {"order": "A"}, {"order": "A"})

    assert world.outside == ["A", "A"]


def test_a_number_in_quotes_inside_an_argument_is_the_same_call(tmp_path):
    class Charge(BaseModel):
        cents: list[int]

    sent = []

    @outlast.effect(in_doubt="raise")
    def charge(what: Charge) -> None:
        sent.append(what.cents)
        raise ConnectionError

    @outlast.task
    def twice():
        for cents in 5, "5":
            asked = {"what": {"cents": [cents]}}
            with tool_request("charge", asked, {}, definition_of(charge)), suppress(Exception):
                charge(Charge(cents=[cents]))

    outlast.run(twice(), store=tmp_path)

    assert sent == [[5]]
