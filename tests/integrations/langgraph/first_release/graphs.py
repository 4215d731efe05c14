"""Graphs that release 0.1.0 left waiting. Add to them, and never edit them.

That release ran this file, which wrote an export of each run into the current directory.
"""

import asyncio
import operator
import tempfile
from typing import Annotated, TypedDict

from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt

import outlast
from outlast.integrations.langgraph import Saver, ainvoke, invoke

THREAD = {"configurable": {"thread_id": "thread"}}

paid = []
started = []


class State(TypedDict):
    said: Annotated[list, operator.add]


@outlast.effect(name="pay")
def pay(what: str) -> str:
    paid.append(what)
    return f"paid {what}"


def asking(name):
    """Pays, asks and pays the same again."""
    started.append(name)
    return {"said": [pay(name), interrupt(f"{name}?"), pay(name)]}


def chain(checkpointer=None, /, **nodes):
    builder = StateGraph(State).add_sequence([*nodes.items()])
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer)


def sends():
    builder = StateGraph(State).add_node("each", lambda sent: asking(sent["said"][0]))
    builder.add_conditional_edges(START, lambda _: [Send("each", {"said": [n]}) for n in "ab"])
    return builder.compile(Saver())


def functional():
    ask = task(asking)

    @entrypoint(checkpointer=Saver())
    def flow(_):
        return {"said": [*ask("a").result()["said"], *ask("b").result()["said"]]}

    return flow


def two_questions(checkpointer=None):
    return chain(checkpointer, first=lambda _: asking("a"), second=lambda _: asking("b"))


GRAPHS = {
    "chain": lambda: two_questions(Saver()),
    "subgraph": lambda: chain(Saver(), outer=lambda _: two_questions().invoke({"said": []})),
    "nested": lambda: chain(Saver(), outer=lambda _: invoke(two_questions(), {"said": []})),
    "sends": sends,
    "functional": functional,
}


@outlast.step(name="inside")
async def inside() -> list:
    return (await ainvoke(GRAPHS["chain"](), {"said": []}, THREAD))["said"]


@outlast.task(name="graphs")
async def graphs(name: str) -> list:
    """One graph that 0.1.0 left at its second question, and then one that it never began."""
    if name == "in_a_step":
        said = await inside()
    else:
        said = (await ainvoke(GRAPHS[name](), {"said": []}, THREAD))["said"]
    later = chain(Saver(), begin=lambda _: started.append("later"), ask=lambda _: asking("c"))
    other_thread = {"configurable": {"thread_id": "later"}}
    return [*said, *(await ainvoke(later, {"said": []}, other_thread))["said"]]


NAMES = [*GRAPHS, "in_a_step"]


async def question_of(run, words):
    while not (calls := [c for c in (await run.state()).pending if c.question == words]):
        await asyncio.sleep(0.05)
    return calls[0].call


async def leave_waiting(name, directory):
    async with outlast.connect(f"{directory}/store", workdir=f"{directory}/work") as client:
        run = await client.start(graphs(name), id="run")
        working = asyncio.create_task(client.work(graphs))
        await run.resolve(await question_of(run, "a?"), done="answer to a?")
        await question_of(run, "b?")
        while (await run.state()).status != "waiting":
            await asyncio.sleep(0.05)
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
        await run.export(f"{name}.outlast")


if __name__ == "__main__":
    for name in NAMES:
        with tempfile.TemporaryDirectory() as directory:
            asyncio.run(leave_waiting(name, directory))
