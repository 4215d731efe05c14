"""A blocking `invoke` works in an `async def` task too, where it holds up the event loop."""

from functools import partial

import pytest
from langchain.agents import create_agent

import outlast
from outlast.integrations import langgraph
from tests.integrations.models.subjects import paid, pay
from tests.support.model_server import Call, Reply


@pytest.mark.parametrize("records_nodes", [False, True])
def test_an_agent_that_blocks_the_event_loop_is_recorded(world, records_nodes):
    agent = create_agent("openai:scripted", [pay], middleware=[langgraph.Durability()])
    invoke = partial(langgraph.invoke, agent) if records_nodes else agent.invoke

    @outlast.task
    async def clerk() -> str:
        return str(invoke({"messages": ["Pay."]})["messages"][-1].text)

    paid.clear()
    rest = Reply("All is ", ending="truncated"), Reply("paid.")
    world.in_order(Reply("", [Call("pay", order="A")]), *rest)

    assert (outlast.run(clerk()), paid) == ("All is paid.", ["A"])
