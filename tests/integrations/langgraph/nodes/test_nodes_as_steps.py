"""`outlast.step(node)` on a graph of messages, whose IDs LangGraph would draw at random."""

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import MessagesState
from langgraph.types import Command

import outlast
from outlast.integrations.langgraph import invoke
from tests.integrations.langgraph.nodes.refunds import THREAD, chain

WAYS = {"recorded": invoke, "own method": lambda graph, *args: graph.invoke(*args)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("returns", [None, dict, MessagesState])
def test_a_node_that_is_a_step_runs_once_and_its_messages_are_not_doubled(drive, way, returns):
    ran = []

    def step(name, reply):
        def node(state):
            ran.append(name)
            return {"messages": reply(state["messages"])}

        node.__annotations__ = {"return": returns} if returns else {}
        return outlast.step(node, name=name)

    @outlast.step
    def wait(state):
        outlast.sync.receive("go")
        return Command(update={"messages": [AIMessage("woke")]})

    echo = step("echo", lambda old: [*old, AIMessage("two")])
    inner = chain(echo=echo, state=MessagesState, checkpointer=False)
    graph = chain(
        say=step("say", lambda old: [AIMessage("one")]),
        inner=lambda state: inner.invoke(state),
        trim=step("trim", lambda old: [RemoveMessage(old[1].id)])
        if returns is dict
        else lambda _: {},
        wait=wait,
        state=MessagesState,
    )

    @outlast.task
    def chat() -> list:
        return [m.text for m in WAYS[way](graph, {"messages": ["hi"]}, THREAD)["messages"]]

    said = drive(chat())

    assert said == (["hi", "two", "woke"] if returns is dict else ["hi", "one", "two", "woke"])
    assert len(ran) == len(set(ran))


def test_equal_messages_of_other_turns_and_runs_do_not_replace_each_other(drive):
    nodes = {"reply": lambda _: {"messages": [("ai", "ok")]}}
    reply = chain(**nodes, state=MessagesState, checkpointer=False)
    graph = chain(turn=lambda _: reply.invoke({"messages": []}), state=MessagesState)
    forgetful = chain(reply=reply, state=MessagesState, checkpointer=False)

    @outlast.task
    def chat() -> list:
        carried = []
        for _ in range(2):
            kept = graph.invoke({"messages": ["yes"]}, THREAD)["messages"]
            carried = forgetful.invoke({"messages": [*carried, "yes"]}, THREAD)["messages"]
        return [len(kept), len(carried)]

    assert [drive(chat(), id="first"), drive(chat(), id="second")] == [[4, 4], [8, 4]]
