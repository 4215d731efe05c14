"""A LangChain agent with parallel tools, a sub-agent, a checkpointer and an approval.

    pip install '.[langgraph]' langchain-openai; export OPENAI_API_KEY=...
    outlast run examples/langgraph_app.py:settle --id A17 --input '{"request": "Refund A17."}'

It waits before a refund, and `outlast show A17` gives the command that approves it. Kill it at any
point and repeat the command: no saved reply is bought again, and no order is refunded twice.
"""

import os
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

import outlast
from outlast.integrations.langgraph import Durability, Saver

MODEL = os.environ.get("MODEL", "openai:gpt-5")


@outlast.step
def look_up(order: str) -> str:
    """Find an order."""
    return f"{order}: a teapot, $30, delivered broken last week."  # STAND-IN for your database


@outlast.step  # The expert's own calls are recorded inside this one.
def ask_expert(question: str) -> str:
    """Ask about the refund policy."""
    expert = create_agent(
        MODEL,
        name="expert",
        system_prompt="You know our policy: what arrives broken is refunded within 30 days.",
        middleware=[Durability()],
        checkpointer=False,
    )
    return expert.invoke({"messages": [("user", question)]})["messages"][-1].text


@outlast.effect(idempotent=True)
def refund(order: str) -> str:
    """Pay an order back."""
    # STAND-IN for a bank, which drops a repeated key.
    bank, line = Path(os.environ.get("BANK", "bank.txt")), f"{outlast.idempotency_key()} {order}\n"
    with bank.open("a") as payments:
        if line not in bank.read_text():
            payments.write(line)
    return f"Refunded {order}."


@outlast.task
def settle(request: str, customer: str = "ada") -> str:
    with Saver() as saver:  # A later run for this customer goes on with the conversation.
        clerk = create_agent(
            MODEL,
            [look_up, ask_expert, refund],
            name="clerk",
            system_prompt="Look the order up, ask the expert, and settle the request.",
            middleware=[HumanInTheLoopMiddleware({"refund": True}), Durability()],
            checkpointer=saver,
        )
        thread = {"configurable": {"thread_id": customer}}
        return clerk.invoke({"messages": [("user", request)]}, thread)["messages"][-1].text
