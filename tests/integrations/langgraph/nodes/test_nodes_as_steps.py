"""`outlast.step(node)` on a graph of messages, whose IDs LangGraph would draw at random."""

from typing import Literal

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send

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


@pytest.mark.parametrize("returns", [None, Command, Command[Literal["reply"]]])
def test_a_step_may_route_with_a_command_but_is_refused_one_that_sends(drive, returns):
    def route(state):
        goto = Send("reply", state) if state["messages"][0].text == "send" else "reply"
        return Command(goto=goto, update={"messages": [AIMessage("routed")]})

    def reply(state):
        outlast.sync.receive("go")
        return {"messages": [AIMessage(state["messages"][-1].text.upper())]}

    route.__annotations__ = {"return": returns} if returns else {}
    builder = StateGraph(MessagesState).add_node("route", outlast.step(route)).add_node(reply)
    graph = builder.add_edge(START, "route").compile()

    @outlast.task
    def chat(text: str) -> str:
        return graph.invoke({"messages": [text]})["messages"][-1].content

    assert drive(chat("hi")) == "ROUTED"
    with pytest.raises(outlast.BadValue, match="Send is not data"):
        drive(chat("send"), id="sends")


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
