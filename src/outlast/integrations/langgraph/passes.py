"""After `interrupt()`, LangGraph runs the node again from its top. Its calls must not run again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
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

from outlast.integrations.langgraph._compat import loop_of
from outlast.runtime.integration import Frame, current_scope, failed_call_name, set_addressing
from outlast.state.errors import UsageError

_NAMESPACE = "langgraph_checkpoint_ns"


class _Calls:
    """Those of one turn of a node, or one invocation of a graph, through all the passes over it."""

    def __init__(self) -> None:
        self._inner: dict[object, _Calls] = {}
        self._addresses: dict[bytes, list[bytes]] = defaultdict(list)
        self._asked: Counter[object] = Counter()

    def inner(self, key: object) -> _Calls:
        return self._inner.setdefault(key, _Calls())

    def next_graph(self) -> _Calls:
        """Graphs side by side, each in its scope, may start in another order on the next pass."""
        scope = current_scope()
        self._asked[scope] += 1
        return self.inner((scope, self._asked[scope]))

    def address_for(self, line: bytes, new: bytes, takes: bool) -> bytes:
        earlier, number = self._addresses[line], self._asked[line]
        address = earlier[number] if number < len(earlier) else new
        if takes:
            earlier[number : number + 1] = [address]
            self._asked[line] += 1
        return address

    def start_again(self) -> None:
        self._asked.clear()
        for calls in self._inner.values():
            calls.start_again()


@dataclass
class Invoked:
    """One invocation of a graph."""

    place: str = ""
    places: dict[str, str] = field(default_factory=dict)
    """Where it is, and where each interrupt was. Unlike IDs, every replay has the same."""
    calls: _Calls = field(default_factory=_Calls)


@dataclass
class _Pass:
    """Through a graph, or, with `metadata`, through one of its nodes."""

    graph: Invoked
    frame: Frame
    namespace: str | None
    outer: _Pass | None
    metadata: Mapping[str, Any] | None = None
    run_id: UUID | None = None
    ended: bool = False
    afresh: bool = False
    """Its graph has no checkpoint to go on from, so every pass makes all of its calls."""
    nested: bool = True

    @cached_property
    def place(self) -> str:
        if not (self.metadata and self.outer):
            return self.graph.place
        return "/".join(filter(None, (self.outer.place, *_position(self.metadata))))

    @cached_property
    def calls(self) -> _Calls:
        """Not known by its namespace, which is new each time in a graph that starts afresh."""
        if not (self.metadata and self.outer):
            return self.graph.calls
        subgraph, name = _position(self.metadata)
        # LangGraph resumes a subgraph by its number. The rest may start in any order.
        number = subgraph if self.nested and not self.afresh else None
        return self.outer.calls.inner((number, name, self.metadata["langgraph_step"]))


# Not in the config, which a node may replace for whatever it calls.
_pass: ContextVar[_Pass | None] = ContextVar("outlast_pass", default=None)


def _passes() -> Iterator[_Pass]:
    """Innermost first."""
    one = _pass.get()
    while one:
        yield one
        one = one.outer


def _open_passes() -> Iterator[_Pass]:
    """A lone node runs in its caller's context, where it stays behind once it has ended."""
    return (one for one in _passes() if not one.ended)


def _caller_of(namespace: str) -> _Pass | None:
    """It may have ended: a `@task` can start after the node that called it was interrupted."""
    callers = (one for one in _passes() if namespace.startswith(f"{one.namespace}|"))
    return next(callers, None)


def _learn_of_the_graph() -> None:
    """Only a node's config shows how its graph is saved, and only the code inside has that."""
    config = var_child_runnable_config.get() or {}
    namespace = config.get("configurable", {}).get("checkpoint_ns")
    for one in _passes():
        if one.metadata and one.namespace == namespace and (loop := loop_of(config)):
            one.afresh |= loop.checkpointer is None
            one.nested = loop.is_nested


def new_graph(frame: Frame) -> Invoked:
    """One that a node invokes is part of that node, and so is passed through again with it."""
    _learn_of_the_graph()
    if (outer := next(_open_passes(), None)) and outer.frame is frame:
        return Invoked(outer.place, outer.graph.places, outer.calls.next_graph())
    return Invoked()


@contextmanager
def passing(
    graph: Invoked, frame: Frame, config: RunnableConfig | None
) -> Iterator[RunnableConfig]:
    """Around each pass through a graph. Gives the config for it."""
    set_addressing(frame, _readdress)
    config = ensure_config(config)
    graph.calls.start_again()
    token = _pass.set(_Pass(graph, frame, config["metadata"].get(_NAMESPACE), _pass.get()))
    watching = _watcher.set(_WATCHER)
    try:
        # Only the callbacks: inside a node, a merge puts that node's thread in place of this one.
        callbacks = merge_configs(config, {"callbacks": [_WATCHER]})["callbacks"]
        yield {**config, "callbacks": callbacks}
    finally:
        _watcher.reset(watching)
        _pass.reset(token)


class _Watcher(BaseCallbackHandler):
    """Being inline, it hears of a node's start in the context that the node then gets."""

    run_inline = raise_error = True

    def on_chain_start(
        self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **_rest: Any
    ) -> None:
        _learn_of_the_graph()
        passes = [*_open_passes()]
        if not (passes and metadata and (namespace := metadata.get(_NAMESPACE))):
            return
        # Whatever a node calls inherits its metadata.
        if all(one.namespace != namespace for one in passes):
            caller = _caller_of(namespace)
            outer, afresh = caller or passes[0], bool(caller and caller.afresh)
            node = _Pass(outer.graph, outer.frame, namespace, outer, dict(metadata), run_id)
            node.afresh = afresh
            _pass.set(node)

    def on_chain_end(self, *_: Any, run_id: UUID, **_rest: Any) -> None:
        _end(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_rest: Any) -> None:
        node = _end(run_id)
        if not (node and isinstance(error, GraphInterrupt)):
            return
        if name := failed_call_name(error):
            raise UsageError(
                f"interrupt() was called inside {name}, which records it as a failure. "
                "Call it from the node itself, or use outlast.approval."
            )
        for interrupt in error.args[0]:
            # The innermost node tells first.
            node.graph.places.setdefault(interrupt.id, node.place)


_WATCHER = _Watcher()
# A runnable with callbacks of its own would otherwise hide the graphs inside it.
_watcher: ContextVar[_Watcher | None] = ContextVar("outlast_watcher", default=None)
register_configure_hook(_watcher, inheritable=True)


def _end(run_id: UUID) -> _Pass | None:
    for one in _open_passes():
        if one.run_id == run_id:
            one.ended = True
            return one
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
    _learn_of_the_graph()
    one = next(_open_passes(), None)
    return one.calls.address_for(line, new, takes) if one else new
