"""A graph means under outlast what it means without it, though the run stops in every node."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import outlast
from outlast.integrations._common.sync_async import blocking_if
from outlast.integrations.langgraph import Saver, ainvoke, astream, invoke, stream
from tests.integrations.langgraph.nodes.generated import Generator
from tests.support.seeds import seeds

THREAD = {"configurable": {"thread_id": "thread"}}
INPUT = {"said": [], "prefix": ""}


def plainly(seed):
    graph = Generator(seed, True, lambda: None, lambda place: f"paid {place}").graph(
        InMemorySaver()
    )
    state = graph.invoke(INPUT, THREAD)
    while interrupts := state.get("__interrupt__"):
        state = graph.invoke(
            Command(resume={i.id: f"answer to {i.value}" for i in interrupts}), THREAD
        )
    return state["said"]


async def streamed(graph):
    return [chunk async for chunk in astream(graph, INPUT, THREAD, stream_mode="values")][-1]


WAYS = [
    (False, lambda graph: ainvoke(graph, INPUT, THREAD)),
    (True, lambda graph: asyncio.to_thread(invoke, graph, INPUT, THREAD)),
    (False, streamed),
    (
        True,
        lambda graph: asyncio.to_thread(
            lambda: [*stream(graph, INPUT, THREAD, stream_mode="values")][-1]
        ),
    ),
]


@pytest.mark.long
@pytest.mark.parametrize("seed", seeds(120, in_ci=4))
def test_a_generated_graph_does_what_it_does_in_plain_langgraph(drive, seed):
    (blocks, call), paid = WAYS[seed % len(WAYS)], []

    async def pay(place: str) -> str:
        paid.append(place)
        return f"paid {place}"

    receive = outlast.sync.receive if blocks else outlast.receive
    effect = outlast.effect(blocking_if(pay, blocks=blocks))
    generator = Generator(seed, blocks, lambda: receive("go"), effect)
    graph = generator.graph(Saver())

    @outlast.task
    async def generated() -> list:
        return (await call(graph))["said"]

    said, expected = drive(generated()), plainly(seed)

    assert [one[:-1] for one in said] == [one[:-1] for one in expected]
    assert sorted(paid) == sorted(one[0] for one in expected)
    assert generator.ran_again == []
    if not blocks:  # A thread may be cut off between a node's last line and its record.
        assert said == expected
