"""The same as app.py, for a user's agents in each framework. Add to it, never edit it.

A model's name is that of its script in subjects/frameworks.py.
"""

import json
import sys

import agents
import pydantic_ai
from agents.mcp import MCPServerStdio
from app import Order, note
from bank_app import bank
from deepagents.backends import CompositeBackend
from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.chat_models import init_chat_model
from langchain.mcp import MCPAdapter
from langchain_core.tools import tool
from mcp import Client
from openai import AsyncOpenAI
from pydantic_ai.mcp import MCPToolset

import outlast
from outlast.integrations import deepagents, openai_agents
from outlast.integrations.langgraph import Durability
from outlast.integrations.mcp import DurableSession
from outlast.integrations.pydantic_ai import OutlastDurability, OutlastWorkspace

GO = {"messages": [("user", "Go.")]}


@outlast.step
async def look(order: str) -> str:
    """A step."""
    note(f"look {order}")
    return f"{order} is open"


@outlast.effect
async def charge(order: Order, memo: str) -> str:
    """An effect."""
    note(f"charge {order.id}")
    return f"charged {order.cents}"


async def mail(to: str, copies: int = 1) -> str:
    """Unmarked."""
    note(f"mail {to}")
    return f"mailed {to}"


async def refund(order: str, cents: int) -> str:
    """It needs an approval."""
    note(f"refund {order}")
    return f"refunded {cents}"


@outlast.task
async def with_pydantic_ai() -> str:
    expert = pydantic_ai.Agent(
        "openai-chat:expert", name="expert", tools=[mail], capabilities=[OutlastDurability()]
    )
    clerk = pydantic_ai.Agent(
        "anthropic:pydantic-ai",
        name="clerk",
        tools=[look, charge, mail, pydantic_ai.Tool(refund, requires_approval=True)],
        toolsets=[MCPToolset(bank(), id="bank")],
        capabilities=[OutlastDurability(), OutlastWorkspace()],
    )

    @clerk.tool_plain(durable=False)
    async def consult(input: str) -> str:
        return (await expert.run(input)).output

    @clerk.tool(durable=False)
    async def keep(ctx: pydantic_ai.RunContext, text: str) -> str:
        await ctx.workspace.write_text("kept", text)
        return (await ctx.workspace.read_text("kept")).upper()

    async with clerk:
        return (await clerk.run("Go.")).output


class Session:
    """A new one is empty, so what a replay reads can come only from the record."""

    session_id, session_settings = "chat", None

    async def get_items(self, limit=None):
        note("session read")
        return []

    async def add_items(self, items):
        if any(item.get("content") == "Go." for item in items):
            note("session begun")

    async def pop_item(self): ...

    async def clear_session(self): ...


@outlast.task
async def with_openai_agents() -> str:
    expert = agents.Agent("expert", model="expert", tools=[agents.function_tool(mail)])
    tools = [
        *map(agents.function_tool, [look, charge, mail]),
        agents.function_tool(refund, needs_approval=True),
        expert.as_tool("consult", "A sub-agent."),
        agents.ShellTool(executor=openai_agents.Workspace()),
        agents.ApplyPatchTool(editor=openai_agents.Workspace()),
    ]
    program = {"command": sys.executable, "args": ["bank_app.py"]}
    server = MCPServerStdio(program, name="bank", client_session_timeout_seconds=60)
    clerk = agents.Agent("clerk", model="openai-agents", tools=tools, mcp_servers=[server])
    desk = agents.Agent("desk", model="desk", handoffs=[clerk])
    async with server:
        with openai_agents.durable():
            result = await agents.Runner.run(desk, "Go.", session=Session(), max_turns=20)
    return result.final_output


@outlast.task
async def with_langchain() -> str:
    expert = create_agent("openai:expert", [mail], middleware=[Durability()], name="expert")

    @tool
    @outlast.step(name="consult")
    async def consult(input: str) -> str:
        """A sub-agent."""
        return (await expert.ainvoke({"messages": [("user", input)]}))["messages"][-1].text

    async with MCPAdapter(bank()) as adapter:
        tools = [look, charge, mail, refund, consult, *await adapter.list_tools()]
        middleware = [HumanInTheLoopMiddleware({"refund": True}), Durability()]
        clerk = create_agent("openai:langchain", tools, middleware=middleware)
        return (await clerk.ainvoke(GO))["messages"][-1].text


@outlast.task
async def with_deep_agents() -> str:
    teller = {"name": "teller", "description": "", "system_prompt": "", "model": "openai:teller"}
    clerk = deepagents.create_deep_agent(
        "openai:deep-agents",
        [look, charge, mail, refund],
        subagents=[teller],
        interrupt_on={"refund": True},
    )
    return (await clerk.ainvoke(GO))["messages"][-1].text


@outlast.task
async def with_a_summary() -> str:
    summaries = SummarizationMiddleware(
        init_chat_model("openai:summary"),
        backend=CompositeBackend(deepagents.Workspace(), {}, artifacts_root="/workspace"),
        trigger=("messages", 9),
        keep=("messages", 2),
    )
    clerk = deepagents.create_deep_agent(
        "anthropic:summarised",
        [mail, refund],
        middleware=[summaries],
        interrupt_on={"refund": True},
    )
    return (await clerk.ainvoke(GO))["messages"][-1].text


@outlast.step
async def think(messages: list[dict]) -> dict:
    async with AsyncOpenAI() as client:
        reply = await client.chat.completions.create(model="mcp", messages=messages)
    message = reply.choices[0].message
    calls = [[c.id, c.function.name, c.function.arguments] for c in message.tool_calls or ()]
    return {"text": message.content, "calls": calls}


@outlast.task
async def with_mcp() -> str:
    async with Client(bank()) as client:
        session, heard = DurableSession(client, "bank"), []
        while (reply := await think([{"role": "user", "content": " ".join(heard)}]))["calls"]:
            [(id, name, arguments)] = reply["calls"]
            if name == "freeze":
                await outlast.approval("Freeze?")
            result = await session.call_tool(name, json.loads(arguments))
            heard += [id, result.content[0].text]
    return reply["text"]


@outlast.task
async def team(members: list[str]) -> None:
    """So that one process, which is slow to start, makes all of the runs."""
    for name in members:
        await outlast.spawn(globals()[name](), id=name)
    await outlast.receive("word")
