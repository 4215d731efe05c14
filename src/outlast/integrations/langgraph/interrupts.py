"""Runs a graph so that its nodes are recorded, and each `interrupt()` becomes a durable wait."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.pregel import Pregel
from langgraph.types import Command

from outlast.integrations._common.sync_async import maybe_await, run_blocking
from outlast.integrations.langgraph import first_release
from outlast.integrations.langgraph.checkpointers import check_checkpointer, require_checkpointer
from outlast.integrations.langgraph.places import (
    INVOCATION,
    Invocation,
    current_pass,
    only_call_in,
)
from outlast.integrations.langgraph.questions import question_text, without_overlap
from outlast.runtime.integration import (
    answer_to,
    block,
    current_frame,
    recorded_question,
)

Graph = Pregel[Any, Any, Any, Any]
Wait = Callable[[Any], Any]
"""`block` for a caller that blocks, and `_as_it_is` for one that awaits."""


def invoke(graph: Graph, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
    """As `graph.invoke`, but in a run no finished node runs again, and `interrupt()` is a wait.

    `outlast approve` answers True, or with `--deny` False. `outlast resolve --done` gives any JSON.
    """
    return run_blocking(_run_to_end(graph, graph.invoke, input, config, options, block))


async def ainvoke(
    graph: Graph, input: Any, config: RunnableConfig | None = None, **options: Any
) -> Any:
    """As `invoke`, with `graph.ainvoke`."""
    return await _run_to_end(graph, graph.ainvoke, input, config, options, _as_it_is)


def stream(
    graph: Graph, input: Any, config: RunnableConfig | None = None, **options: Any
) -> Iterator[Any]:
    """As `invoke`, with `graph.stream`."""
    invocation, config = _begin(graph, config)
    while True:
        yield from graph.stream(input, config, **options)
        if not (input := run_blocking(_answers(graph, invocation, block))):
            return


async def astream(
    graph: Graph, input: Any, config: RunnableConfig | None = None, **options: Any
) -> AsyncIterator[Any]:
    """As `invoke`, with `graph.astream`."""
    invocation, config = _begin(graph, config)
    while True:
        async for chunk in graph.astream(input, config, **options):
            yield chunk
        if not (input := await _answers(graph, invocation, _as_it_is)):
            return


def _as_it_is(awaitable: Any) -> Any:
    return awaitable


async def _run_to_end(
    graph: Graph,
    method: Callable[..., Any],
    input: Any,
    config: RunnableConfig | None,
    options: dict[str, Any],
    wait: Wait,
) -> Any:
    """Invokes the graph, and resumes it with a person's answers until no interrupt is left."""
    run = partial(method, **options)
    if (frame := current_frame()) is None:
        return await maybe_await(run(input, config))
    if not current_pass() and first_release.began_here(frame):
        check_checkpointer(graph.checkpointer, config)
        return await first_release.run_to_end(frame, graph.checkpointer, run, input, config, wait)
    invocation, config = _begin(graph, config)
    results: list[Any] = []
    with without_overlap(frame):
        while not results or (input := await _answers(graph, invocation, wait)):
            results.append(await maybe_await(run(input, config)))
    if options.get("stream_mode", "values") == "values":
        return results[-1]
    return [chunk for chunks in results for chunk in chunks]


def _begin(
    graph: Graph, config: RunnableConfig | None
) -> tuple[Invocation | None, RunnableConfig | None]:
    """In a run: a new invocation, and the config by which the graph's nodes will know it."""
    if (frame := current_frame()) is None:
        return None, config
    invocation, config = Invocation(frame, current_pass()), ensure_config(config)
    check_checkpointer(graph.checkpointer, config)
    return invocation, {
        **config,
        "configurable": {**config["configurable"], INVOCATION: invocation},
    }


async def _answers(graph: Graph, invocation: Invocation | None, wait: Wait) -> Command[Any] | None:
    """Asks a person about each interrupt that has stopped the graph. None if it has finished."""
    if not (invocation and invocation.graph and invocation.graph.interrupts):
        return None
    require_checkpointer(graph.checkpointer)
    shared, interrupts = invocation.graph.shared, invocation.graph.interrupts
    invocation.graph.interrupts = []
    answers: dict[str, Any] = {interrupt.id: None for interrupt in interrupts}
    # Known by their places, since their values may be equal, or differ on a replay.
    questions = {q: interrupt for interrupt in interrupts if (q := shared.questions[interrupt.id])}
    for question in sorted(questions):
        place = f"{question.scope[-1]}:{question.number + 1}"
        text = question_text(questions[question].value)
        with only_call_in(invocation.frame, question.scope):
            shared.asked[question] = recorded_question(place) or text
            answers[questions[question].id] = await maybe_await(wait(answer_to(place, text)))
    return Command(resume=answers)
