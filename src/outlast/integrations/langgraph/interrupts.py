"""Runs a graph so that `interrupt()` in one of its own nodes becomes a durable wait."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt

from outlast.integrations._common.sync_async import maybe_await, run_blocking
from outlast.integrations.langgraph.passes import graph_pass, new_invocation
from outlast.runtime.integration import Frame, answer_to, block, current_frame, current_scope
from outlast.state.errors import UsageError

Graph = Pregel[Any, Any, Any, Any]

_running: dict[tuple[Frame, tuple[str, ...], str], object] = {}


def invoke(graph: Graph, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
    """As `graph.invoke`, but in a run each `interrupt()` waits for a person, and the graph goes on.

    `outlast approve` answers True, or with `--deny` False. `outlast resolve --done` gives any JSON.
    """

    run = partial(graph.invoke, **options)
    return run_blocking(_run_to_end(graph, run, input, config, lambda *ask: block(answer_to(*ask))))


async def ainvoke(
    graph: Graph, input: Any, config: RunnableConfig | None = None, **options: Any
) -> Any:
    """As `invoke`, with `graph.ainvoke`."""

    return await _run_to_end(graph, partial(graph.ainvoke, **options), input, config, answer_to)


async def _run_to_end(
    graph: Graph,
    run: Callable[..., Any],
    input: Any,
    config: RunnableConfig | None,
    ask: Callable[[str, str], Any],
) -> Any:
    """Invokes the graph, and resumes it with a person's answers until no interrupt is left."""
    if (frame := current_frame()) is None:
        return await maybe_await(run(input, config))
    invocation = new_invocation(frame)
    with _without_overlap(frame, invocation.place):
        while True:
            with graph_pass(invocation, frame, config) as tracked:
                result = await maybe_await(run(input, tracked))
            if not (interrupts := _interrupts_in(result)):
                return result
            _require_checkpointer(graph)
            # Known by their places, since their values may be equal, or differ on a replay.
            asked = sorted((invocation.places[i.id], i.id, _question(i.value)) for i in interrupts)
            answers = {id: await maybe_await(ask(place, text)) for place, id, text in asked}
            input = Command(resume=answers)


@contextmanager
def _without_overlap(frame: Frame, place: str) -> Iterator[None]:
    """Refuses a second graph in the same frame, scope and place while this one runs.

    Two graphs may have the same places, and reach them in another order on a replay.
    """
    where, mine = (frame, current_scope(), place), object()
    if _running.setdefault(where, mine) is not mine:
        raise UsageError(
            "Two graphs overlap, so one could be given the other's answers. "
            "Put each in its own `with outlast.scope(name)`."
        )
    try:
        yield
    finally:
        del _running[where]


def _require_checkpointer(graph: Graph) -> None:
    if not graph.checkpointer:
        raise UsageError(
            "A graph needs a checkpointer to go on after interrupt(). "
            "Compile it with outlast.integrations.langgraph.Saver()."
        )


def _interrupts_in(result: Any) -> list[Interrupt]:
    found = result.get("__interrupt__") if isinstance(result, dict) else None
    return list(found or getattr(result, "interrupts", ()))


def _question(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)
