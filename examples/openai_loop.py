"""An agent with no framework: a loop on the plain OpenAI SDK.

    export OPENAI_API_KEY=...
    outlast run examples/openai_loop.py:support --id A17 --budget tokens=50000 \\
        --input '{"complaint": "Order A17 never came."}'

It has parallel tool calls, a sub-agent and an approval. Kill it at any moment and repeat the
command: no saved reply is bought again, and there is one refund.
"""

import asyncio
import inspect
import json
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import openai

import outlast

Json = dict[str, Any]
Tool = Callable[..., Awaitable[str]]

OUTAGES = openai.APIConnectionError, openai.RateLimitError, openai.InternalServerError


# `match=()` knows a call by its order, so a new prompt or model does not strand a live run.
@outlast.step(match=(), retry=outlast.Retry(attempts=10, on=OUTAGES))
async def ask(messages: list[Any], tools: list[Any]) -> Json:
    async with openai.AsyncOpenAI() as client:
        completion = await client.chat.completions.create(
            model=os.environ.get("MODEL", "gpt-5"), messages=messages, tools=tools or openai.omit
        )
    if completion.usage:
        outlast.spend(tokens=completion.usage.total_tokens)
    return completion.choices[0].message.to_dict(exclude_none=True)


async def agent(instructions: str, request: str, *tools: Tool) -> str:
    # A replay builds this list again from the recorded replies and results.
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": request}]
    while True:
        reply = await ask(messages, [describe(tool) for tool in tools])
        if not (calls := reply.get("tool_calls")):
            return str(reply.get("content", ""))
        results = await asyncio.gather(*(use(tools, n, call) for n, call in enumerate(calls)))
        messages += [reply, *results]


async def use(tools: tuple[Tool, ...], place: int, call: Json) -> Json:
    try:
        tool = {tool.__name__: tool for tool in tools}[call["function"]["name"]]
        arguments = inspect.signature(tool).bind(**json.loads(call["function"]["arguments"]))
    except (KeyError, TypeError, ValueError) as error:
        result = f"That is not a call that you can make: {error!r}"
    else:
        with outlast.scope(f"call {place}"):  # Sub-agents that overlap each count their own turns.
            result = await tool(**arguments.arguments)
    return {"role": "tool", "tool_call_id": call["id"], "content": result}


def describe(tool: Tool) -> Json:
    texts = {name: {"type": "string"} for name in inspect.signature(tool).parameters}
    schema = {"type": "object", "properties": texts, "required": list(texts)}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": schema}
    return {"type": "function", "function": function}


@outlast.step
async def find_order(order: str) -> str:
    """What was ordered, and where its parcel is."""
    return f"{order}: a kettle, lost in transit"  # STAND-IN for your database


async def ask_policy(question: str) -> str:
    """What a customer is owed."""
    return await agent("Say what a customer is owed. Lost parcels are refunded.", question)


async def refund(order: str) -> str:
    """Pays a customer back."""
    if not await outlast.approval(f"Refund {order}?"):  # A wait comes before its effect.
        return "A person has refused this refund."
    return await pay_back(order)


@outlast.effect(idempotent=True)
async def pay_back(order: str) -> str:
    # STAND-IN for a bank, which drops a repeated key.
    bank = Path(os.environ.get("BANK", "refunds.txt"))
    line = f"{outlast.idempotency_key()} {order}\n"
    with bank.open("a") as refunds:
        if line not in bank.read_text():
            refunds.write(line)
    return "refunded"


@outlast.task
async def support(complaint: str) -> str:
    instructions = "Look up the order, ask about policy, and refund what is owed."
    return await agent(instructions, complaint, find_order, ask_policy, refund)
