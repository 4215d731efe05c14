"""A Pydantic AI agent with parallel tools, a sub-agent, files and an approval.

    export OPENAI_API_KEY=...
    outlast run examples/pydantic_ai_app.py:settle --id A17 --input '{"request": "Refund A17."}'

It waits before a refund, and `outlast show A17` gives the command that approves it. Kill it at any
point and repeat the command: no saved reply is bought again, and no order is refunded twice.
"""

import os
from pathlib import Path

from pydantic_ai import Agent, RunContext

import outlast
from outlast.integrations.pydantic_ai import OutlastDurability, OutlastWorkspace

MODEL = os.environ.get("MODEL", "openai:gpt-5")

expert = Agent(
    MODEL,
    name="expert",
    instructions="You know our policy: what arrives broken is refunded within 30 days.",
    capabilities=[OutlastDurability()],
    defer_model_check=True,
)
clerk = Agent(
    MODEL,
    name="clerk",
    instructions="Look the order up, ask the expert, settle the request, and file a note.",
    capabilities=[OutlastDurability(), OutlastWorkspace()],
    defer_model_check=True,
)


@clerk.tool_plain
@outlast.step
async def look_up(order: str) -> str:
    """Find an order."""
    return f"{order}: a teapot, $30, delivered broken last week."  # STAND-IN for your database


@clerk.tool_plain(durable=False)  # It needs no record: the expert records its own calls.
async def ask_expert(question: str) -> str:
    """Ask about the refund policy."""
    return (await expert.run(question)).output


@clerk.tool_plain(requires_approval=True)
@outlast.effect(idempotent=True)
async def refund(order: str) -> str:
    """Pay an order back."""
    # STAND-IN for a bank, which drops a repeated key.
    bank, line = Path(os.environ.get("BANK", "bank.txt")), f"{outlast.idempotency_key()} {order}\n"
    with bank.open("a") as payments:
        if line not in bank.read_text():
            payments.write(line)
    return f"Refunded {order}."


@clerk.tool(durable=False)  # Nor does this: the write is a workspace call.
async def file_note(ctx: RunContext, text: str) -> str:
    """Keep a note on the case."""
    await ctx.workspace.write_text("note.txt", text)
    return "Filed."


@outlast.task
async def settle(request: str) -> str:
    return (await clerk.run(request)).output
