"""A graph that decides on an amount without any step, asks a person, and pays."""

from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import outlast
from outlast.integrations.langgraph import Saver, ainvoke
from tests.support.outside import here, reach

THREAD = {"configurable": {"thread_id": "thread"}}


class Refund(TypedDict, total=False):
    request: str
    amount: object


def chain(*nodes, state=Refund, checkpointer=None, **named):
    nodes = [*((node.__name__, node) for node in nodes), *named.items()]
    builder = StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0])
    return builder.compile(Saver() if checkpointer is None else checkpointer)


@outlast.effect(idempotent=True)
def pay(amount: int) -> None:
    here.bank.pay(amount, outlast.idempotency_key())
    reach("paid")


def decide(_):
    reach("deciding")
    return {"amount": 20 * here.trace.count("deciding")}


def confirm(state):
    reach("confirming")
    if interrupt(f"Refund ${state['amount']}?"):
        pay(state["amount"])


@outlast.task
async def refund() -> int:
    return (await ainvoke(chain(decide, confirm), {"request": "A17"}, THREAD))["amount"]
