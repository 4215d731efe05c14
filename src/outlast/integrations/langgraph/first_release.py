"""Goes on with the invocations that release 0.1.0 began. Nothing else uses this module.

That release recorded no nodes, and gave their calls no scope, so every node runs again on replay.
This module follows the nodes through callbacks, and gives each call and each question the address
that it had then. A *pass* is one start of a node: after `interrupt()`, it starts from its top.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs, var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, Interrupt

from outlast.integrations._common.sync_async import maybe_await
from outlast.integrations.langgraph._compat import loop_of
from outlast.integrations.langgraph.checkpointers import require_checkpointer
from outlast.integrations.langgraph.questions import (
    question_text,
    refuse_if_inside_call,
    warn_of_rewording,
    without_overlap,
)
from outlast.runtime.integration import (
    Frame,
    addressing,
    answer_to,
    current_scope,
    is_replaying_first_release,
    recorded_question,
)

_NAMESPACE = "langgraph_checkpoint_ns"


def began_here(frame: Frame) -> bool:
    """Whether 0.1.0 may have begun the invocation that the current code is about to make."""
    return any(each.frame is frame for each in _open_passes()) or is_replaying_first_release()


async def run_to_end(
    frame: Frame,
    checkpointer: object,
    run: Callable[..., Any],
    input: Any,
    config: RunnableConfig | None,
    wait: Callable[[Any], Any],
) -> Any:
    """Invokes a graph, and resumes it with a person's answers until no interrupt is left."""
    invocation = _new_invocation(frame)
    with without_overlap(frame, invocation.place):
        while True:
            with _graph_pass(invocation, frame, config) as tracked:
                result = await maybe_await(run(input, tracked))
            if not (interrupts := _interrupts_in(result)):
                return result
            require_checkpointer(checkpointer)
            answers = {}
            for interrupt in sorted(interrupts, key=lambda i: (invocation.places[i.id], i.id)):
                place, text = invocation.places[interrupt.id], question_text(interrupt.value)
                with addressing(frame, _readdress):
                    asked = recorded_question(place)
                    answers[interrupt.id] = await maybe_await(wait(answer_to(place, text)))
                warn_of_rewording(place, asked, text)
            input = Command(resume=answers)


def _interrupts_in(result: Any) -> list[Interrupt]:
    found = result.get("__interrupt__") if isinstance(result, dict) else None
    return list(found or getattr(result, "interrupts", ()))


class _Addresses:
    """The addresses of the calls in one turn of a node or one graph invocation, over all passes."""

    def __init__(self) -> None:
        self._inner: dict[object, _Addresses] = {}
        self._addresses: dict[bytes, list[bytes]] = defaultdict(list)
        self._asked: Counter[object] = Counter()

    def inner(self, key: object) -> _Addresses:
        """The addresses for a node or a graph inside this one."""
        return self._inner.setdefault(key, _Addresses())

    def next_graph(self) -> _Addresses:
        """The addresses for the next graph that this node invokes.

        Graphs are counted by scope, since those side by side may start in another order on the next
        pass.
        """
        scope = current_scope()
        self._asked[scope] += 1
        return self.inner((scope, self._asked[scope]))

    def address_for(self, line: bytes, new: bytes, takes: bool) -> bytes:
        """The address that this call had on an earlier pass, or else `new`.

        `line` is shared by equal calls. Without `takes`, the call is only looked ahead to.
        """
        earlier, number = self._addresses[line], self._asked[line]
        address = earlier[number] if number < len(earlier) else new
        if takes:
            earlier[number : number + 1] = [address]
            self._asked[line] += 1
        return address

    def start_again(self) -> None:
        """Begins a new pass, in which calls are counted from the first again."""
        self._asked.clear()
        for calls in self._inner.values():
            calls.start_again()


@dataclass
class _Invocation:
    """An invocation of a graph, with all of its resumes."""

    place: str = ""
    """The path of nodes that leads to it."""
    places: dict[str, str] = field(default_factory=dict)
    """The place of each interrupt, by its ID. IDs differ between replays, and places do not."""
    calls: _Addresses = field(default_factory=_Addresses)


@dataclass
class _Pass:
    """A pass through a graph, or, if it has `metadata`, through one of the graph's nodes."""

    graph: _Invocation
    frame: Frame
    namespace: str | None
    outer: _Pass | None
    metadata: Mapping[str, Any] | None = None
    run_id: UUID | None = None
    ended: bool = False
    afresh: bool = False
    """The graph has no checkpoint to go on from, so every pass makes all of its calls."""
    nested: bool = True

    @cached_property
    def place(self) -> str:
        """The path of nodes that leads here, which is the same on every replay."""
        if not (self.metadata and self.outer):
            return self.graph.place
        return "/".join(filter(None, (self.outer.place, *_position(self.metadata))))

    @cached_property
    def calls(self) -> _Addresses:
        """The addresses of this node's calls.

        They are not found by its namespace, which is new each time in a graph that starts afresh.
        """
        if not (self.metadata and self.outer):
            return self.graph.calls
        subgraph, name = _position(self.metadata)
        # LangGraph resumes a subgraph by its number. The rest may start in any order.
        number = subgraph if self.nested and not self.afresh else None
        return self.outer.calls.inner((number, name, self.metadata["langgraph_step"]))


# Not in the config, which a node may replace for whatever it calls.
_pass: ContextVar[_Pass | None] = ContextVar("outlast_pass", default=None)


def _passes() -> Iterator[_Pass]:
    """The passes that the current code is in, innermost first."""
    each = _pass.get()
    while each:
        yield each
        each = each.outer


def _open_passes() -> Iterator[_Pass]:
    """The current passes that have not ended.

    A lone node runs in its caller's context, so its pass stays there after its end.
    """
    return (each for each in _passes() if not each.ended)


def _caller_of(namespace: str) -> _Pass | None:
    """The pass that started the node with this namespace.

    That pass may have ended: a `@task` can start after the node that called it was interrupted.
    """
    callers = (each for each in _passes() if namespace.startswith(f"{each.namespace}|"))
    return next(callers, None)


def _note_graph_settings() -> None:
    """Notes on the current node's pass whether its graph is nested, and has a checkpointer.

    Only a node's config shows that, and only the code inside the node has the config.
    """
    config = var_child_runnable_config.get() or {}
    namespace = config.get("configurable", {}).get("checkpoint_ns")
    for each in _passes():
        if each.metadata and each.namespace == namespace and (loop := loop_of(config)):
            each.afresh |= loop.checkpointer is None
            each.nested = loop.is_nested


def _new_invocation(frame: Frame) -> _Invocation:
    """Begins an invocation. One that a node makes is passed through again with that node."""
    _note_graph_settings()
    if (outer := next(_open_passes(), None)) and outer.frame is frame:
        return _Invocation(outer.place, outer.graph.places, outer.calls.next_graph())
    return _Invocation()


@contextmanager
def _graph_pass(
    graph: _Invocation, frame: Frame, config: RunnableConfig | None
) -> Iterator[RunnableConfig]:
    """Tracks one pass through a graph, and gives the config to invoke it with."""
    config = ensure_config(config)
    graph.calls.start_again()
    token = _pass.set(_Pass(graph, frame, config["metadata"].get(_NAMESPACE), _pass.get()))
    tracking = _tracker.set(_TRACKER)
    try:
        # Only the callbacks: inside a node, a merge puts that node's thread in place of this one.
        callbacks = merge_configs(config, {"callbacks": [_TRACKER]})["callbacks"]
        with addressing(frame, _readdress):
            yield {**config, "callbacks": callbacks}
    finally:
        _tracker.reset(tracking)
        _pass.reset(token)


class _NodeTracker(BaseCallbackHandler):
    """Opens a pass when a node starts, and ends it when the node ends.

    An inline handler hears of a node's start in the context that the node then gets.
    """

    run_inline = raise_error = True

    def on_chain_start(
        self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **_rest: Any
    ) -> None:
        _note_graph_settings()
        passes = [*_open_passes()]
        if not (passes and metadata and (namespace := metadata.get(_NAMESPACE))):
            return
        # Whatever a node calls inherits its metadata.
        if all(each.namespace != namespace for each in passes):
            caller = _caller_of(namespace)
            outer, afresh = caller or passes[0], bool(caller and caller.afresh)
            node = _Pass(outer.graph, outer.frame, namespace, outer, dict(metadata), run_id)
            node.afresh = afresh
            _pass.set(node)

    def on_chain_end(self, *_: Any, run_id: UUID, **_rest: Any) -> None:
        _end_pass(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_rest: Any) -> None:
        node = _end_pass(run_id)
        if not (node and isinstance(error, GraphInterrupt)):
            return
        refuse_if_inside_call(error)
        for interrupt in error.args[0]:
            # The innermost node tells first.
            node.graph.places.setdefault(interrupt.id, node.place)


_TRACKER = _NodeTracker()
# A runnable with callbacks of its own would otherwise hide the graphs inside it.
_tracker: ContextVar[_NodeTracker | None] = ContextVar("outlast_watcher", default=None)
register_configure_hook(_tracker, inheritable=True)


def _end_pass(run_id: UUID) -> _Pass | None:
    """Marks the pass with this run ID as ended, and returns it."""
    for each in _open_passes():
        if each.run_id == run_id:
            each.ended = True
            return each
    return None


def _position(metadata: Mapping[str, Any]) -> tuple[str, str]:
    """The number of a node's subgraph, unless that is its caller's first, and the node's name."""
    *outer, _ = metadata[_NAMESPACE].split("|")
    subgraph = outer[-1] if outer and outer[-1].isdigit() else ""
    return subgraph, metadata["langgraph_node"] + _indexes(metadata["langgraph_path"])


def _indexes(path: Any) -> str:
    """Which of several `Send`s a task is."""
    if isinstance(path, tuple | list):
        return "".join(map(_indexes, path))
    return f"[{path}]" if type(path) is int else ""


def _readdress(line: bytes, new: bytes, takes: bool) -> bytes:
    _note_graph_settings()
    each = next(_open_passes(), None)
    return each.calls.address_for(line, new, takes) if each else new
