"""After `interrupt()`, LangGraph runs the node again from its top. Its calls must not run again."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.errors import GraphInterrupt

from outlast.runtime.calls import blame
from outlast.runtime.calls.context import Frame
from outlast.state.errors import UsageError

_NAMESPACE = "langgraph_checkpoint_ns"


class Node:
    """One turn of a node, or one invocation of a graph, through all the passes over it."""

    def __init__(self, place: str, places: dict[str, str]) -> None:
        self.place, self.places = place, places
        """Where it is, and where each interrupt was. Unlike IDs, every replay has the same."""
        self._inner: dict[object, Node] = {}
        self._addresses: dict[bytes, list[bytes]] = defaultdict(list)
        self._asked: Counter[bytes] = Counter()

    def inner(self, metadata: Mapping[str, Any]) -> Node:
        """Not known by its namespace, which is new each time in a graph that starts afresh."""
        *outer, _ = metadata[_NAMESPACE].split("|")
        subgraph = outer[-1] if outer and outer[-1].isdigit() else ""  # Unless it is the first.
        name = metadata["langgraph_node"] + _indexes(metadata["langgraph_path"])
        place = "/".join(filter(None, (self.place, subgraph, name)))
        return self._inner.setdefault((place, metadata["langgraph_step"]), Node(place, self.places))

    def next_graph(self) -> Node:
        return self._inner.setdefault(self._count(b"graph"), Node(self.place, self.places))

    def address_for(self, line: bytes, new: bytes) -> bytes:
        earlier, number = self._addresses[line], self._count(line)
        if number == len(earlier):
            earlier.append(new)
        return earlier[number]

    def start_again(self) -> None:
        self._asked.clear()
        for node in self._inner.values():
            node.start_again()

    def _count(self, line: bytes) -> int:
        self._asked[line] += 1
        return self._asked[line] - 1


@dataclass
class _Pass:
    node: Node
    frame: Frame
    namespace: str | None
    outer: _Pass | None
    run_id: UUID | None = None
    ended: bool = False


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


def new_graph(frame: Frame) -> Node:
    """One that a node invokes is part of that node, and so is passed through again with it."""
    outer = next(_open_passes(), None)
    return outer.node.next_graph() if outer and outer.frame is frame else Node("", {})


@contextmanager
def passing(graph: Node, frame: Frame, config: RunnableConfig | None) -> Iterator[RunnableConfig]:
    """Around each pass through a graph. Gives the config for it."""
    frame.readdress, config = _readdress, ensure_config(config)
    graph.start_again()
    token = _pass.set(_Pass(graph, frame, config["metadata"].get(_NAMESPACE), _pass.get()))
    try:
        yield merge_configs(config, {"callbacks": [_WATCHER]})
    finally:
        _pass.reset(token)


class _Watcher(BaseCallbackHandler):
    """Being inline, it hears of a node's start in the context that the node then gets."""

    run_inline = raise_error = True

    def on_chain_start(
        self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **_rest: Any
    ) -> None:
        passes = [*_open_passes()]
        if not (passes and metadata and (namespace := metadata.get(_NAMESPACE))):
            return
        # Whatever a node calls inherits its metadata.
        if all(one.namespace != namespace for one in passes):
            outer = _caller_of(namespace) or passes[0]
            _pass.set(_Pass(outer.node.inner(metadata), outer.frame, namespace, outer, run_id))

    def on_chain_end(self, *_: Any, run_id: UUID, **_rest: Any) -> None:
        _end(run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_rest: Any) -> None:
        node = _end(run_id)
        if not (node and isinstance(error, GraphInterrupt)):
            return
        if call := blame.call_of(error):
            raise UsageError(
                f"interrupt() was called inside {call.name}, which records it as a failure. "
                "Call it from the node itself, or use outlast.approval."
            )
        for interrupt in error.args[0]:
            node.places.setdefault(interrupt.id, node.place)  # The innermost node tells first.


_WATCHER = _Watcher()


def _end(run_id: UUID) -> Node | None:
    for one in _open_passes():
        if one.run_id == run_id:
            one.ended = True
            return one.node
    return None


def _indexes(path: Any) -> str:
    """Which of several `Send`s a task is."""
    if isinstance(path, tuple | list):
        return "".join(map(_indexes, path))
    return f"[{path}]" if type(path) is int else ""


def _readdress(line: bytes, new: bytes) -> bytes:
    one = next(_open_passes(), None)
    return one.node.address_for(line, new) if one else new
