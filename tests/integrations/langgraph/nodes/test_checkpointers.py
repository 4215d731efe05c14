"""A graph with a checkpointer other than `Saver` is right, or is refused with the cure."""

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState

import outlast
from outlast.integrations.langgraph import Durability, Saver, invoke
from outlast.state.errors import UsageError
from tests.integrations.langgraph.nodes.refunds import THREAD, chain

HELLO = {"messages": [("user", "hello")]}
CURE = r"Use checkpointer=outlast\.integrations\.langgraph\.Saver\(\)"


def agent(checkpointer):
    model = GenericFakeChatModel(messages=iter(["hi"]))
    made = create_agent(model, middleware=[Durability()], checkpointer=checkpointer)
    return made.invoke(HELLO, THREAD)


def graph(checkpointer):
    nodes = {"say": lambda _: {"messages": [("ai", "hi")]}}
    return invoke(chain(**nodes, state=MessagesState, checkpointer=checkpointer), HELLO, THREAD)


def chat(call, checkpointer_for):
    @outlast.task(name="chat")
    def chat() -> list:
        messages = call(checkpointer_for())["messages"]
        outlast.sync.receive("go")
        return [message.text for message in messages]

    return chat()


@pytest.fixture
def sqlite(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        yield saver


@pytest.mark.parametrize("call", [agent, graph])
def test_a_lasting_checkpointer_is_refused_at_once_and_the_cure_works(world, drive, sqlite, call):
    with pytest.raises(UsageError, match=f"SqliteSaver keeps its threads outside the run.*{CURE}"):
        drive(chat(call, lambda: sqlite))

    assert world.client.get("run").state().outputs == []
    assert drive(chat(call, Saver)) == ["hello", "hi"]


@pytest.mark.parametrize("call", [agent, graph])
def test_a_checkpointer_in_memory_is_right_if_the_task_makes_it_and_else_refused(drive, call):
    shared = InMemorySaver()

    assert drive(chat(call, InMemorySaver), id="own") == ["hello", "hi"]
    with pytest.raises(UsageError, match=f"made outside the task.*{CURE}"):
        drive(chat(call, lambda: shared), id="shared")


def test_any_checkpointer_serves_inside_an_effect_and_outside_a_run(drive, sqlite):
    @outlast.effect
    def ask() -> int:
        return len(agent(sqlite)["messages"])

    assert drive(outlast.task(lambda: ask(), name="asks")()) == 2
    assert len(agent(sqlite)["messages"]) == 4
