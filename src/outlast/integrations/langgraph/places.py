"""Where code is in a graph, in terms that are the same on every replay.

Each turn of a node has a scope of its own, such as `graph 1`, `confirm#2`. Its calls, its questions
and its subgraphs are all inside that scope, so nodes never take each other's records, and a
finished node can be passed over together with everything in it.

After `interrupt()`, LangGraph starts a node again from its top. Each such start is a *pass*.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langgraph.types import Interrupt

from outlast.integrations.langgraph import _compat
from outlast.integrations.langgraph._compat import GraphLoop, NodeTask
from outlast.integrations.langgraph.numbering import Numbering, Start
from outlast.runtime.integration import Frame, addressing, current_frame, current_scope, in_scope

Scope = tuple[str, ...]

INVOCATION = "__outlast_invocation"
"""The key under which a config holds the `Invocation` that it was made for."""


class Question(NamedTuple):
    """An interrupt that is to be put to a person."""

    scope: Scope
    """The scope of the node that called `interrupt()`."""
    number: int
    """How many of that node's interrupts came before it."""


@dataclass
class Shared:
    """What a graph and all the graphs inside it remember from one pass to the next."""

    addresses: dict[bytes, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    """The addresses that equal calls have had, in order."""
    stops: dict[Scope, list[list[Any]]] = field(default_factory=lambda: defaultdict(list))
    """For each node, the values of the interrupts that ended each of its passes."""
    questions: dict[str, Question | None] = field(default_factory=dict)
    """By an interrupt's ID. None if its node has finished, and needs the answer no more."""
    asked: dict[Question, str] = field(default_factory=dict)
    """The words in which each question was put."""


@dataclass(eq=False)
class Graph:
    """An invocation of a graph, with all of its resumes."""

    scope: Scope
    start: Start | None
    """What is to be recorded about it, until its first task has done that."""
    caller: Node | None
    shared: Shared
    interrupts: list[Interrupt] = field(default_factory=list)
    """Those that have stopped its latest pass."""
    extra_tools: list[str] | None = None
    """For an agent with `Durability`: the tools that its model was offered and its node lacks."""
    _nodes: dict[tuple[int, Any], Node] = field(default_factory=dict)
    _turns: Counter[str] = field(default_factory=Counter)

    def node_for(self, loop: GraphLoop, task: NodeTask) -> Node:
        """The turn of a node that this task is a pass through."""
        with _lock:
            if (key := (loop.step, task.path)) not in self._nodes:
                label = _compat.label_of(task)
                if path := _compat.caller_of(task):
                    caller = self._nodes[loop.step, path]
                    self._nodes[key] = Node((*caller.scope, label), self, caller)
                else:
                    self._turns[label] += 1
                    scope = *self.scope, f"{label}#{self._turns[label]}"
                    self._nodes[key] = Node(scope, self, self.caller)
            return self._nodes[key]

    def take_start(self) -> Start | None:
        with _lock:
            start, self.start = self.start, None
        return start


@dataclass(eq=False)
class Node:
    """A turn of a node, a `Send` or a `@task`, with all of its passes."""

    scope: Scope
    graph: Graph
    caller: Node | None
    uses_thread: bool = False
    """The node keeps state in a thread, apart from what it writes to its graph."""
    subgraphs: dict[str, Graph] = field(default_factory=dict)
    """By namespace, the subgraphs that LangGraph resumes on a later pass."""
    numberings: dict[Scope, Numbering] = field(default_factory=dict)


@dataclass(eq=False)
class Pass:
    """One start of a node."""

    node: Node
    frame: Frame
    numberings: dict[Scope, Numbering] = field(default_factory=dict)
    """For the graphs that start afresh on each pass."""
    _counts: Counter[bytes] = field(default_factory=Counter)

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _pass.set(self)
        try:
            with in_scope(self.node.scope), addressing(self.frame, self._address_for):
                yield
        finally:
            _pass.reset(token)

    def _address_for(self, line: bytes, new: bytes, takes: bool) -> bytes:
        """The address that this call had on an earlier pass, or else `new`."""
        earlier, number = self.node.graph.shared.addresses[line], self._counts[line]
        address = earlier[number] if number < len(earlier) else new
        if takes:
            earlier[number : number + 1] = [address]
            self._counts[line] += 1
        return address


@dataclass(eq=False)
class Invocation:
    """A call to outlast's `invoke`, `ainvoke`, `stream` or `astream`."""

    frame: Frame
    caller: Pass | None
    graph: Graph | None = None


_lock = threading.RLock()
# Not in the config, which a node may replace for whatever it calls.
_pass: ContextVar[Pass | None] = ContextVar("outlast_pass", default=None)
_numberings: WeakKeyDictionary[Frame, dict[Scope, Numbering]] = WeakKeyDictionary()


def current_pass() -> Pass | None:
    """The pass that the calling code is in. The body of a step or an effect is in none."""
    found = _pass.get()
    return found if found and found.frame is current_frame() else None


def note_use_of_thread() -> None:
    """Notes that the current node, and those around it, must run again on every replay."""
    found = current_pass()
    node = found.node if found else None
    while node:
        node.uses_thread, node = True, node.caller


def graph_of(loop: GraphLoop, frame: Frame) -> Graph | None:
    """The invocation that a loop is a pass through, or None if its nodes are not recorded."""
    with _lock:
        if INVOCATION not in vars(loop):
            vars(loop)[INVOCATION] = _find_graph(loop, frame)
        graph: Graph | None = vars(loop)[INVOCATION]
    return graph


def is_recorded(loop: GraphLoop, frame: Frame) -> bool:
    """Whether a loop was started by an `Invocation`, or by a recorded node."""
    return bool(current_pass() or _invocation_of(loop, frame))


def _invocation_of(loop: GraphLoop, frame: Frame) -> Invocation | None:
    found: Invocation | None = loop.config["configurable"].get(INVOCATION)
    # Whatever a node calls inherits its config.
    return found if found and found.frame is frame and found.caller is current_pass() else None


def _find_graph(loop: GraphLoop, frame: Frame) -> Graph | None:
    if not is_recorded(loop, frame):
        return None
    caller, invocation = current_pass(), _invocation_of(loop, frame)
    _compat.stop_reading_cache(loop)
    namespace = loop.config["configurable"].get("checkpoint_ns", "")
    if loop.checkpointer and ":" not in namespace:  # Otherwise it holds the ID of one task.
        note_use_of_thread()
    if caller and loop.is_nested and loop.checkpointer:
        node = caller.node
        if namespace not in node.subgraphs:
            node.subgraphs[namespace] = _new_graph(loop, node.numberings, "subgraph", node)
        return node.subgraphs[namespace]
    numberings = caller.numberings if caller else _numberings.setdefault(frame, {})
    graph = invocation.graph if invocation else None
    graph = graph or _new_graph(loop, numberings, "graph", caller.node if caller else None)
    if invocation:
        invocation.graph = graph
    return graph


def _new_graph(
    loop: GraphLoop, numberings: dict[Scope, Numbering], kind: str, caller: Node | None
) -> Graph:
    if (scope := current_scope()) not in numberings:
        numberings[scope] = Numbering(scope, kind)
    start = numberings[scope].take(loop)
    shared = caller.graph.shared if caller else Shared()
    return Graph(numberings[scope].scope_of(start), start, caller, shared)


@contextmanager
def only_call_in(frame: Frame, scope: Scope) -> Iterator[None]:
    """For a call that its scope, name and arguments identify, however often it is asked for."""
    with in_scope(scope), addressing(frame, lambda line, *_: line):
        yield
