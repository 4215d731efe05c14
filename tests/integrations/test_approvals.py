"""In every framework, a call that a person has approved is made, or else its run parks."""

import asyncio
from contextlib import suppress
from functools import partial

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.mcp import MCPAdapter
from langchain_core.tools import tool as langchain_tool
from mcp import Client
from mcp.server import MCPServer
from pydantic_ai.mcp import MCPToolset

import outlast
from outlast.agent import coding_agent
from outlast.integrations import deepagents, langgraph, openai_agents
from outlast.integrations.mcp import DurableSession
from outlast.integrations.pydantic_ai import OutlastDurability
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.scheduling import scheduler
from outlast.runtime.service.checks import check_replays
from outlast.runtime.settings import Settings
from outlast.state.errors import RunParked
from tests.agent.app import happen
from tests.agent.world import GOAL
from tests.support.model_server import OPENAI, Call, Reply

pytestmark = pytest.mark.long


async def refund(order: str) -> str:
    """Pays an order back."""
    happen(f"refunded {order}")
    return "refunded"


async def refund_with_reason(order: str, reason: str) -> str:
    """Pays an order back."""
    return await refund(order)


def clerk(body):
    @outlast.task(name="clerk")
    async def clerk(goal: str) -> None:
        await body(goal)

    return clerk


def server_with(fn, name):
    server = MCPServer("bank", log_level="CRITICAL")
    server.tool(name)(fn)
    return server


def built_in(fn, name, guarded):
    return coding_agent(OPENAI, [pydantic_ai.Tool(fn, name=name, requires_approval=guarded)])


def on_pydantic_ai(fn, name, guarded, mcp=False):
    async def body(goal):
        tools = {"tools": [pydantic_ai.Tool(fn, name=name, requires_approval=guarded)]}
        if mcp:
            toolset = MCPToolset(server_with(fn, name), id="bank")
            tools = {"toolsets": [toolset.approval_required() if guarded else toolset]}
        async with pydantic_ai.Agent(
            OPENAI, name="a", capabilities=[OutlastDurability()], **tools
        ) as a:
            await a.run(goal)

    return clerk(body)


def on_openai_agents(fn, name, guarded):
    async def body(goal):
        tool = agents.function_tool(fn, name_override=name, needs_approval=guarded)
        with openai_agents.durable():
            await agents.Runner.run(agents.Agent("a", model="gpt-4o", tools=[tool]), goal)

    return clerk(body)


def reviews(name, guarded):
    """The old name stays, as it would where someone forgot it."""
    return {"refund": guarded, name: guarded, "other": True}


def on_langchain(fn, name, guarded, mcp=False, recorded=False):
    async def body(goal):
        async with MCPAdapter(server_with(fn, name)) as adapter:
            tools = await adapter.list_tools() if mcp else [langchain_tool(name)(fn)]
            middleware = [HumanInTheLoopMiddleware(reviews(name, guarded)), langgraph.Durability()]
            agent = create_agent("openai:scripted", tools, middleware=middleware)
            call = partial(langgraph.ainvoke, agent) if recorded else agent.ainvoke
            await call({"messages": [("user", goal)]})

    return clerk(body)


def on_deep_agents(fn, name, guarded):
    tools, rules = [langchain_tool(name)(fn)], reviews(name, guarded)
    agent = deepagents.create_deep_agent("openai:scripted", tools, interrupt_on=rules)
    return clerk(lambda goal: agent.ainvoke({"messages": [("user", goal)]}))


FRAMEWORKS = {
    "built_in": built_in,
    "pydantic_ai": on_pydantic_ai,
    "pydantic_ai_mcp": partial(on_pydantic_ai, mcp=True),
    "openai_agents": on_openai_agents,
    "langchain": on_langchain,
    "langchain_mcp": partial(on_langchain, mcp=True),
    "langchain_ainvoke": partial(on_langchain, recorded=True),
    "deep_agents": on_deep_agents,
}
DIRECT = [name for name in FRAMEWORKS if "mcp" not in name]
RENAMED, NEW_ARGUMENT = (refund, "pay_back", True), (refund_with_reason, "refund", True)
AS_IT_WAS, UNGUARDED = (refund, "refund", True), (refund, "refund", False)


def cases(*in_ci, of=FRAMEWORKS):
    return [pytest.param(name, marks=[] if name in in_ci else [pytest.mark.soak]) for name in of]


@pytest.fixture(autouse=True)
def _short_standstill(monkeypatch):
    monkeypatch.setattr(scheduler, "STANDSTILL_S", 0.5)


def leave_waiting(world, task, script=None):
    """Gives the ID of the approval."""

    async def work():
        async with outlast.connect() as client:
            handle = await client.start(task(goal=GOAL), id=world.id, source=world.source)
            working = asyncio.create_task(client.work(task))
            while (state := await handle.state()).status in ("queued", "running"):
                await asyncio.sleep(0.02)
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)
        assert state.status == "waiting", state
        return next(call.call for call in state.pending if call.question)

    world.in_order(*script or [Reply(calls=[Call("refund", order="A17")]), Reply("Done.")])
    return asyncio.run(work())


def checked(task):
    [replay] = check_replays(Settings.load(None), TaskRegistry([task]))
    return replay.outcome


def parks_until_it_is_put_back(world, make, change, before=AS_IT_WAS, asked="Allow refund with"):
    approval = leave_waiting(world, make(*before))
    assert [checked(make(*before)), checked(make(*change))] == ["resumes", "diverges"]
    world.ask("approve", approval)

    with pytest.raises(RunParked, match=f"has granted the approval .*{asked}"):
        world.run(make(*change))

    assert (world.state().reason, world.outside, len(world.server.requests)) == ("diverged", [], 1)
    world.ask("resume")
    world.run(make(*before))
    [result] = world.server.requests[-1].results
    assert (world.outside, "refunded" in str(result)) == (["refunded A17"], True)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_tool_that_is_renamed_under_its_approval_parks_the_run(world, framework):
    parks_until_it_is_put_back(world, FRAMEWORKS[framework], RENAMED)


@pytest.mark.parametrize("framework", cases("openai_agents", "langchain", "deep_agents", of=DIRECT))
def test_a_tool_that_refuses_the_approved_arguments_parks_the_run(world, framework):
    parks_until_it_is_put_back(world, FRAMEWORKS[framework], NEW_ARGUMENT)


def asking_itself(name):
    async def asks(order: str) -> str:
        """Pays an order back, if a person agrees."""
        granted = await outlast.approval(f"Refund {order}?")
        return await outlast.effect(refund, name="pay")(order) if granted else "denied"

    return outlast.step(asks, name=name), name, False


@pytest.mark.parametrize("framework", cases("built_in", of=DIRECT))
def test_a_tool_that_asks_in_its_own_words_and_is_renamed_parks_the_run(world, framework):
    before, after = asking_itself("refund"), asking_itself("pay_back")

    parks_until_it_is_put_back(world, FRAMEWORKS[framework], after, before, "Refund A17")


def test_a_sub_agent_that_is_renamed_under_its_own_approval_parks_the_run(world):
    def task(name):
        tools = [langchain_tool(refund)]
        middleware = [HumanInTheLoopMiddleware({"refund": True}), langgraph.Durability()]
        teller = create_agent("openai:scripted", tools, middleware=middleware, name="teller")

        async def consult(order: str) -> str:
            """Asks the teller."""
            return (await teller.ainvoke({"messages": [order]}))["messages"][-1].text

        return on_langchain(outlast.step(consult, name=name), name, False)

    consulting, refunding = (Reply(calls=[Call(n, order="A17")]) for n in ("consult", "refund"))
    script = consulting, refunding, Reply("Refunded."), Reply("Done.")
    world.ask("approve", leave_waiting(world, task("consult"), script))
    with pytest.raises(RunParked, match=r"has granted the approval .*Allow refund with"):
        world.run(task("delegate"))

    world.ask("resume")
    world.run(task("consult"))
    assert (world.outside, len(world.server.requests)) == (["refunded A17"], 4)


@pytest.mark.parametrize("framework", cases("pydantic_ai"))
def test_a_person_may_accept_that_the_call_is_not_made(world, framework):
    make = FRAMEWORKS[framework]
    world.ask("approve", leave_waiting(world, make(*AS_IT_WAS)))
    with pytest.raises(RunParked):
        world.run(make(*RENAMED))
    world.ask("resume", accept=True)

    if framework == "openai_agents":  # The SDK ends an agent that calls a tool which it lacks.
        with pytest.raises(agents.ModelBehaviorError):
            world.run(make(*RENAMED))
    else:
        world.run(make(*RENAMED))

    assert world.outside == []


@pytest.mark.parametrize("framework", cases("langchain"))
def test_a_denied_call_is_not_made_when_its_tool_needs_no_approval_any_more(world, framework):
    make = FRAMEWORKS[framework]
    world.ask("approve", leave_waiting(world, make(*AS_IT_WAS)), deny=True)

    with suppress(RunParked):
        world.run(make(*UNGUARDED))

    assert world.outside == []


@pytest.mark.parametrize("framework", cases("langchain", of=["pydantic_ai", "langchain"]))
def test_a_tool_whose_call_was_denied_may_be_renamed(world, framework):
    make = FRAMEWORKS[framework]
    world.ask("approve", leave_waiting(world, make(*AS_IT_WAS)), deny=True)

    world.run(make(*RENAMED))

    assert (world.state().status, world.outside) == ("done", [])


def test_a_session_does_not_send_an_approved_call_to_a_server_that_has_lost_the_tool(world):
    def task(name):
        async def body(_):
            async with Client(server_with(refund, name)) as client:
                session = DurableSession(client, "bank")
                await session.list_tools()
                if await outlast.approval("Refund A17?"):
                    await session.call_tool("refund", {"order": "A17"})

        return clerk(body)

    world.ask("approve", leave_waiting(world, task("refund")))
    with pytest.raises(RunParked, match="no tool 'refund'"):
        world.run(task("pay_back"))

    world.ask("resume")
    world.run(task("refund"))
    assert world.outside == ["refunded A17"]
