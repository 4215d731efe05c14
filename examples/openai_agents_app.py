"""A support desk on the OpenAI Agents SDK: parallel tools, a sub-agent, a handoff, an approval.

    export OPENAI_API_KEY=...
    outlast run examples/openai_agents_app.py:support --id A17 \\
        --input '{"complaint": "Order A17 never came."}'

It waits before the refund, and prints the `outlast approve` command. Kill it at any moment and
repeat the command: no saved reply is bought again, and there is one refund.
"""

import os
from pathlib import Path

from agents import Agent, Runner, function_tool

import outlast
from outlast.integrations.openai_agents import durable


@function_tool
@outlast.step
async def find_order(order: str) -> str:
    """What was ordered, and what it cost."""
    return f"{order}: a kettle, 40 dollars"  # STAND-IN for your database


@function_tool
@outlast.step
async def track_parcel(order: str) -> str:
    """Where an order's parcel is."""
    return f"{order}: lost in transit"  # STAND-IN for your carrier


@function_tool(needs_approval=True)
@outlast.effect(idempotent=True)
def refund(order: str, dollars: int) -> str:
    """Pays a customer back."""
    # STAND-IN for a bank, which drops a repeated key.
    bank = Path(os.environ.get("BANK", "refunds.txt"))
    line = f"{outlast.idempotency_key()} {order} {dollars}\n"
    with bank.open("a") as refunds:
        if line not in bank.read_text():
            refunds.write(line)
    return "refunded"


policy = Agent("policy", instructions="Say what a customer is owed. Lost parcels are refunded.")
billing = Agent("billing", instructions="Refund what is owed, and say so.", tools=[refund])
triage = Agent(
    "triage",
    instructions="Look up the order and its parcel, ask about policy, then hand over to billing.",
    tools=[find_order, track_parcel, policy.as_tool("ask_policy", "What a customer is owed.")],
    handoffs=[billing],
)


@outlast.task
async def support(complaint: str) -> str:
    with durable():
        result = await Runner.run(triage, complaint)
    return str(result.final_output)
