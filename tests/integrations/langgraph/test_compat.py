"""A failure here means that LangGraph or LangChain has changed what `_compat.py` relies on."""

import asyncio
import inspect
import itertools
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel import _runner
from langgraph.types import Send, interrupt
from pydantic import ValidationError

from outlast.integrations.langgraph import _compat

NO_MESSAGES = {"messages": []}
THREAD = {"configurable": {"thread_id": "t"}}


def graph_of(node, checkpointer=None, state=MessagesState, **options):
    graph = StateGraph(state).add_node("node", node, **options).add_edge(START, "node")
    return graph.compile(checkpointer)


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


@tool
def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def call_of(name="double", number=2):
    return {"name": name, "args": {"number": number}, "id": "1", "type": "tool_call"}


def agent_that_calls(name, *middleware):
    replies = [AIMessage("", tool_calls=[call_of(name)]), AIMessage("Done.")]
    return create_agent(Model(messages=iter(replies)), [double], middleware=middleware)


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_nodes_config_leads_to_the_loop_of_its_invocation(timeout):
    loops, saver = [], InMemorySaver()

    async def node(state, config):
        loops.append(_compat.loop_of(config))

    asyncio.run(graph_of(node, timeout=timeout).ainvoke(NO_MESSAGES))
    asyncio.run(graph_of(graph_of(node, timeout=timeout), saver).ainvoke(NO_MESSAGES, THREAD))

    alone, nested = loops
    assert (alone.checkpointer, alone.is_nested) == (None, False)
    assert (nested.checkpointer, nested.is_nested) == (saver, True)
    assert "node" in alone.nodes
    assert _compat.loop_of(nested.config).is_nested is False


def test_the_hooks_that_record_nodes_and_choose_message_ids_have_their_places():
    with _compat.message_ids_from(lambda: "chosen"):
        state = graph_of(lambda _: None).invoke({"messages": ["hi"]})

    assert state["messages"][0].id == "chosen"
    assert "run_with_retry(" in inspect.getsource(_runner.PregelRunner.tick)
    assert "arun_with_retry(" in inspect.getsource(_runner.PregelRunner.atick)


def test_a_tasks_interrupts_and_custom_chunks_can_be_watched():
    seen = []

    def node(state, config):
        task = SimpleNamespace(config=config)
        _compat.watch_interrupts(task, lambda *asked: seen.append(asked))
        _compat.watch_custom_stream(task, seen.append)
        seen.append(_compat.answers_given(task))
        get_stream_writer()("chunk")
        interrupt("Well?")

    graph_of(node, InMemorySaver()).invoke(NO_MESSAGES, THREAD)

    assert seen == [0, "chunk", (0, "Well?")]


def test_a_checkpointer_is_given_one_runtime_object_throughout_an_invocation():
    runtimes = []

    class Saver(InMemorySaver):
        def get_tuple(self, config):
            runtimes.append(_compat.runtime_of(config))

        def put_writes(self, config, *args, **kwargs):
            runtimes.append(_compat.runtime_of(config))

    graph_of(lambda state: NO_MESSAGES, Saver()).invoke(NO_MESSAGES, THREAD)

    assert len(runtimes) > 1
    assert all(runtime is runtimes[0] is not None for runtime in runtimes)


def test_a_nodes_config_says_which_send_started_it():
    numbers = []

    def node(state, config):
        numbers.append(_compat.send_number(config))

    graph = StateGraph(MessagesState).add_node("node", node)
    graph.add_conditional_edges(START, lambda s: [Send("node", s)] * 2).compile().invoke(
        NO_MESSAGES
    )

    assert sorted(numbers) == [0, 1]


def test_interrupt_takes_its_answers_from_the_config():
    answers = []

    def node(state, config):
        answered = _compat.with_interrupt_answers(config, ["a", "b"], itertools.count().__next__)
        RunnableLambda(lambda _: answers.extend([interrupt(1), interrupt(2)])).invoke(0, answered)

    graph_of(node).invoke(NO_MESSAGES)

    assert answers == ["a", "b"]


def test_an_agents_node_shows_whose_after_model_hook_it_runs():
    reviewer = HumanInTheLoopMiddleware({"double": True})
    nodes = agent_that_calls("double", reviewer).nodes

    owners = [_compat.after_model_middleware(name, node) for name, node in nodes.items()]

    assert [owner for owner in owners if owner] == [reviewer]


@pytest.mark.parametrize("blocks", [True, False])
def test_the_tools_node_of_one_invocation_can_be_wrapped(blocks):
    wrapped = []

    def wrap(chain, blocks):
        def hook(request, execute):
            wrapped.append((request.tool_call["name"], blocks))
            return execute(request)

        return hook

    def replace_the_node(state, config):
        loop, name = _compat.loop_of(config), _compat.TOOLS_NODE
        loop.nodes = {**loop.nodes, name: _compat.with_tool_wrapper(loop.nodes[name], wrap)}

    builder = agent_that_calls("double").builder
    builder.compiled = False
    agent = builder.add_node(replace_the_node).add_edge(START, "replace_the_node").compile()
    result = agent.invoke(NO_MESSAGES) if blocks else asyncio.run(agent.ainvoke(NO_MESSAGES))

    assert wrapped == [("double", blocks)]
    assert result["messages"][1].content == "4"


def test_the_users_code_is_found_behind_each_kind_of_tool():
    class Blocking(BaseTool):
        def _run(self): ...

    class Both(Blocking):
        async def _arun(self): ...

    blocking, both = (kind(name="tool", description="") for kind in (Blocking, Both))

    assert _compat.function_of(double, blocks=False).__name__ == "double"
    assert _compat.function_of(blocking, blocks=False) == blocking._run
    assert _compat.function_of(both, blocks=False) == both._arun
    assert _compat.function_of(both, blocks=True) == both._run


def test_a_tools_arguments_can_be_validated_without_running_it():
    _compat.validate_arguments(double, call_of(number=2))
    with pytest.raises(ValidationError):
        _compat.validate_arguments(double, call_of(number="two"))


def test_the_answer_to_an_unknown_tool_is_recognised():
    answer = agent_that_calls("triple").invoke(NO_MESSAGES)["messages"][1]

    assert _compat.says_unknown_tool(answer, "triple")


def test_a_delta_channels_whole_value_is_saved_as_a_snapshot():
    def extend(items, writes):
        return [*items, *itertools.chain(*writes)]

    class State(TypedDict):
        items: Annotated[list, DeltaChannel(extend, snapshot_frequency=1)]

    saver = InMemorySaver()
    graph_of(lambda state: {"items": [2]}, saver, State).invoke({"items": [1]}, THREAD)

    assert saver.get(THREAD)["channel_values"]["items"] == _compat.DeltaSnapshot([1, 2])
