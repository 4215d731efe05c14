"""A hand-written loop over an MCP server's tools, which become steps or effects by their hints.

    export OPENAI_API_KEY=...
    outlast run examples/mcp_app.py:support --id A17 \\
        --input '{"complaint": "Order A17 never came."}'

It has parallel tool calls, a sub-agent that may only read, and an approval for each change.
"""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

import openai
from mcp import Client
from mcp.server import MCPServer
from mcp.types import Tool, ToolAnnotations

import outlast
from outlast.integrations.mcp import DurableSession

Json = dict[str, Any]

# STAND-IN for your server. `Client` also takes a URL, or a command to start.
server = MCPServer("shop", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def find_order(order: str) -> str:
    """What was ordered, and where its parcel is."""
    return f"{order}: a kettle, lost in transit"


@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
def refund(order: str) -> str:
    """Pays an order back. An order is refunded only once."""
    bank = Path(os.environ.get("BANK", "refunds.txt"))
    with bank.open("a") as refunds:
        if order not in bank.read_text().splitlines():
            refunds.write(f"{order}\n")
    return "refunded"


INVESTIGATE = Tool(
    name="investigate",
    description="Has a colleague look into a question.",
    input_schema={"type": "object", "properties": {"question": {"type": "string"}}},
)
OUTAGES = openai.APIConnectionError, openai.RateLimitError, openai.InternalServerError


@outlast.step(match=(), retry=outlast.Retry(attempts=10, on=OUTAGES))
async def ask(messages: list[Any], tools: list[Tool]) -> Json:
    functions: list[Any] = [
        {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
        for tool in tools
    ]
    async with openai.AsyncOpenAI() as client:
        completion = await client.chat.completions.create(
            model=os.environ.get("MODEL", "gpt-5"),
            messages=messages,
            tools=[{"type": "function", "function": function} for function in functions],
        )
    if completion.usage:
        outlast.spend(tokens=completion.usage.total_tokens)
    return completion.choices[0].message.to_dict(exclude_none=True)


async def agent(shop: DurableSession, tools: list[Tool], request: str) -> str:
    readers = [tool for tool in tools if tool.annotations and tool.annotations.read_only_hint]

    async def use(name: str, arguments: Json) -> str:
        if name not in [tool.name for tool in tools]:
            return "There is no such tool."
        if name == INVESTIGATE.name:
            return await agent(shop, readers, arguments.get("question", request))
        changes = name not in [tool.name for tool in readers]
        if changes and not await outlast.approval(f"Allow {name} with {arguments}?"):
            return "A person has refused this call."
        result = await shop.call_tool(name, arguments)
        return "\n".join(part.text for part in result.content if part.type == "text")

    async def answer(place: int, call: Json) -> Json:
        with outlast.scope(f"call {place}"):
            text = await use(call["function"]["name"], json.loads(call["function"]["arguments"]))
        return {"role": "tool", "tool_call_id": call["id"], "content": text}

    messages = [{"role": "user", "content": request}]
    while calls := (reply := await ask(messages, tools)).get("tool_calls"):
        messages += [reply, *await asyncio.gather(*(answer(*call) for call in enumerate(calls)))]
    return str(reply.get("content", ""))


@outlast.task
async def support(complaint: str) -> str:
    async with Client(server) as client:
        shop = DurableSession(client, "shop")
        return await agent(shop, [*(await shop.list_tools()).tools, INVESTIGATE], complaint)
