"""However a node reaches its calls, they are made once, and each answer goes to its question."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.func import task
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

import outlast
from outlast.integrations.langgraph import Saver, ainvoke, invoke
from outlast.runtime.integration import next_is_recorded
from outlast.state.errors import UsageError
from tests.integrations.langgraph.saver.graphs import THREAD, Answers
from tests.support.worker import wait_until

paid = []


@outlast.effect
def pay() -> int:
    paid.append(len(paid) + 1)
    return paid[-1]


@outlast.effect
async def apay() -> int:
    paid.append(len(paid) + 1)
    return paid[-1]


def giving(node):
    return lambda _: {"given": node()}


def graph(saver=None, **nodes):
    """Its nodes run side by side."""
    builder = StateGraph(Answers)
    for name, node in nodes.items():
        builder.add_node(name, node if asyncio.iscoroutinefunction(node) else giving(node))
        builder.add_edge(START, name)
    return builder.compile(saver)


def given_by(graph, config=None, call=None):
    result = call(graph, {"given": []}, config) if call else graph.invoke({"given": []}, config)
    return result["given"]


def own_thread():
    return {"configurable": {"thread_id": uuid4().hex}}


def pay_ask_pay():
    return [pay(), interrupt("a"), pay()]


def several_interrupts():
    return [*pay_ask_pay(), interrupt("b"), pay()]


def a_runnable_with_its_own_config():
    paying = RunnableLambda(lambda _: pay())
    return [paying.invoke(None, {"configurable": {}, "callbacks": []}), interrupt("a"), pay()]


def a_subgraph_in_a_chain_with_its_own_callbacks():
    nodes = [("one", giving(lambda: [pay()])), ("two", giving(lambda: [interrupt("a"), pay()]))]
    inner = StateGraph(Answers).add_sequence(nodes).add_edge(START, "one").compile()
    chain = RunnableLambda(lambda state: state) | inner
    return given_by(chain, {"callbacks": [BaseCallbackHandler()]})


def a_subgraph_and_then_its_like_on_a_new_thread():
    first, second = (graph(saver, inner=lambda: [pay()]) for saver in (None, InMemorySaver()))
    return [*given_by(first), *given_by(second, own_thread()), interrupt("a")]


def a_subgraph_with_no_checkpoints():
    return [*given_by(graph(False, inner=lambda: [pay()])), interrupt("a"), pay()]


def a_graph_on_a_new_thread():
    inner = graph(InMemorySaver(), inner=lambda: [pay()])
    return [*given_by(inner, own_thread()), interrupt("a"), pay()]


def a_subgraph_through_invoke():
    return given_by(graph(inner=pay_ask_pay), call=invoke)


def a_graph_that_asks_on_a_new_thread():
    inner = graph(InMemorySaver(), inner=pay_ask_pay)
    return [*given_by(inner, own_thread(), invoke), interrupt("b"), pay()]


def a_subgraph_twice():
    first, second = graph(inner=lambda: [pay()]), graph(inner=lambda: [interrupt("a"), pay()])
    return [*given_by(first), *given_by(second)]


def a_call_after_a_subgraph():
    return [*given_by(graph(inner=lambda: [pay()])), pay(), interrupt("a"), pay()]


def a_loop():
    builder = StateGraph(Answers).add_node("again", giving(pay_ask_pay)).add_edge(START, "again")
    builder.add_conditional_edges("again", lambda s: END if len(s["given"]) > 3 else "again")
    return given_by(builder.compile())


async def on_the_event_loop(_):
    async def inner(_):
        return {"given": [await apay()]}

    first = await graph(False, inner=inner).ainvoke({"given": []})
    second = await graph(inner=inner).ainvoke({"given": []})
    return {
        "given": [*first["given"], *second["given"], await apay(), interrupt("a"), await apay()]
    }


@pytest.fixture
def answered(world):
    """Runs a graph, with each question as its own answer, and gives what every replay gave."""
    paid.clear()

    def run(body, replays=1):
        results = []

        @outlast.task(name="asking")
        async def asking():
            results.append(await body())
            if len(results) <= replays:
                raise InterruptedError

        def execute():
            for _ in range(replays + 1):
                with suppress(InterruptedError):
                    outlast.run(asking(), id="run", store=world.store, workdir=world.workdir)

        def answer():
            for call in handle.state().pending:
                if call.question and call.status == "waiting":
                    handle.resolve(call.call, done=call.question)
            return executing.done()

        handle = world.client.start(asking(), "run")
        with ThreadPoolExecutor() as pool:
            executing = pool.submit(execute)
            try:
                wait_until(answer, "the run to end")
            except BaseException:
                handle.cancel()
                raise
        executing.result()
        return results

    return run


def blocking(**nodes):
    return lambda: asyncio.to_thread(given_by, graph(Saver(), **nodes), THREAD, invoke)


def awaiting(config=THREAD, **nodes):
    async def body():
        return (await ainvoke(graph(Saver(), **nodes), {"given": []}, config))["given"]

    return body


@pytest.mark.parametrize(
    ("call", "node", "given"),
    [
        (blocking, several_interrupts, [1, "a", 2, "b", 3]),
        (blocking, a_runnable_with_its_own_config, [1, "a", 2]),
        (blocking, a_subgraph_in_a_chain_with_its_own_callbacks, [1, "a", 2]),
        (blocking, a_subgraph_and_then_its_like_on_a_new_thread, [1, 2, "a"]),
        (blocking, a_subgraph_with_no_checkpoints, [1, "a", 2]),
        (blocking, a_graph_on_a_new_thread, [1, "a", 2]),
        (blocking, a_subgraph_through_invoke, [1, "a", 2]),
        (blocking, a_graph_that_asks_on_a_new_thread, [1, "a", 2, "b", 3]),
        (blocking, a_subgraph_twice, [1, "a", 2]),
        (blocking, a_call_after_a_subgraph, [1, 2, "a", 3]),
        (blocking, a_loop, [1, "a", 2, 3, "a", 4]),
        (awaiting, a_subgraph_with_no_checkpoints, [1, "a", 2]),
        (awaiting, on_the_event_loop, [1, 2, 3, "a", 4]),
    ],
)
def test_a_node_that_runs_again_pays_only_what_is_new(answered, call, node, given):
    assert answered(call(node=node)) == [given, given]
    assert paid == [one for one in given if isinstance(one, int)]


@pytest.mark.parametrize("call", [blocking, awaiting])
def test_one_task_that_several_nodes_call_gives_each_its_own_answer(answered, call):
    ask = task(lambda name: interrupt(name), name="ask")
    nodes = {name: lambda name=name: [[name, ask(name).result()]] for name in "abcd"}

    assert answered(call(**nodes), replays=2) == [[[name, name] for name in "abcd"]] * 3


def test_a_task_has_one_place_whether_or_not_its_caller_was_interrupted_first(answered):
    ask = task(lambda name: [pay(), interrupt(name)][1], name="ask")

    def node():
        return [asking.result() for asking in [*map(ask, "abcde")]]

    assert answered(blocking(node=node), replays=3) == [[*"abcde"]] * 4
    assert len(paid) == 5


async def with_no_checkpoints(node):
    return await graph(False, inner=node).ainvoke({"given": []})


async def inside_one_with_no_checkpoints(node):
    async def outer(_):
        return await graph(inner=node).ainvoke({"given": []})

    return await with_no_checkpoints(outer)


async def on_a_new_thread(node):
    return await ainvoke(graph(InMemorySaver(), inner=node), {"given": []}, own_thread())


@pytest.mark.parametrize(
    "start", [with_no_checkpoints, inside_one_with_no_checkpoints, on_a_new_thread]
)
def test_graphs_that_start_afresh_may_start_in_another_order_on_the_next_pass(answered, start):
    passes = []

    async def inner(_):
        return {"given": [await apay()]}

    async def node(_):
        given = {}
        for name in "ba" if len(passes) % 2 else "ab":
            with outlast.scope(name):
                given[name] = (await start(inner))["given"]
        passes.append(given)
        return {"given": [*given["a"], *given["b"], interrupt("a")]}

    async def body():
        passes.clear()
        return await awaiting(node=node)()

    assert answered(body) == [[1, 2, "a"]] * 2
    assert paid == [1, 2]


def test_a_graph_that_a_node_invokes_keeps_the_thread_that_it_was_given(answered):
    def node():
        inner = graph(Saver(), inner=lambda: [get_config()["configurable"]["thread_id"]])
        return given_by(inner, {"configurable": {"thread_id": "its own"}}, invoke)

    assert answered(blocking(node=node)) == [["its own"]] * 2


def test_a_frameworks_look_ahead_finds_the_calls_of_the_pass_before(answered):
    decide, decided = outlast.step(lambda: None, name="decide", match=()), []

    def node():
        decided.append(next_is_recorded("decide"))
        decide()
        return [interrupt("a")]

    answered(blocking(node=node), replays=0)

    assert decided[0] is False
    assert all(decided[1:])


def side_by_side(scope_of):
    async def one(name):
        with outlast.scope(scope_of(name)):
            return await awaiting(own_thread(), node=lambda: [interrupt(name)])()

    return lambda: asyncio.gather(*map(one, "abcd"))


def test_graphs_side_by_side_in_one_scope_are_refused_since_their_answers_could_swap(answered):
    with pytest.raises(UsageError, match=r"its own `with outlast\.scope"):
        answered(side_by_side(lambda _: "shared"))


def test_graphs_side_by_side_in_their_own_scopes_keep_their_answers(answered):
    assert answered(side_by_side(str)) == [[["a"], ["b"], ["c"], ["d"]]] * 2


def test_an_interrupt_inside_a_step_is_refused_since_its_record_would_ask_for_ever(answered):
    asks = outlast.step(lambda: [interrupt("a")], name="asks")

    with pytest.raises(UsageError, match="inside asks"):
        answered(blocking(node=asks))
