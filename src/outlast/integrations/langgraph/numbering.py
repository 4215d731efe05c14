"""Tells which recorded invocation of a graph a new one stands for.

An invocation has a number, which names the scope of its nodes. It is recognised by its input. If
no record has that input, which may hold the time or an edited prompt, it is recognised by its
order and its thread.
"""

import logging
import threading
from collections import defaultdict
from typing import NamedTuple

from outlast.integrations.langgraph._compat import GraphLoop
from outlast.integrations.langgraph.writes import fingerprint
from outlast.runtime.integration import calls_in_scope, diverge
from outlast.state.call import Call
from outlast.state.data import thaw

GRAPH = "outlast.graph"

log = logging.getLogger("outlast")

_OTHER_GRAPH = (
    "The task invokes a graph with other input, and on another thread, than it did at this point "
    "before. Put back the input or the thread ID, or accept the change to run the graph afresh."
)
_TAKEN = (
    "The task invokes a graph whose record it has just given to another invocation, with other "
    "input. Give a new invocation its own outlast.scope, or accept the change to run it again."
)
_OTHER_INPUT = (
    "A graph is invoked with other input than it had at this point before. It goes on from its "
    "recorded input. If this is meant as another invocation, give it its own outlast.scope."
)


class Start(NamedTuple):
    """What is recorded as an invocation begins. This order of the fields is stored."""

    number: int
    input: bytes
    """The fingerprint of its input."""
    thread: str
    overlaps: bool
    """Another subgraph was running, so the order in which they began means nothing."""


class Numbering:
    """The invocations of one kind that some code makes in one scope."""

    def __init__(self, scope: tuple[str, ...], kind: str) -> None:
        self._scope, self._kind = scope, kind
        self._lock = threading.Lock()
        self._records: dict[int, tuple[Start, Call]] = {}
        self._by_input: dict[bytes, list[Start]] = defaultdict(list)
        """The records that no invocation with their own input has asked for yet."""
        for call in calls_in_scope(scope):
            if call.name == GRAPH and call.result and call.scope[:-1] == scope:
                start = Start(*thaw(call.result.value))
                if call.scope == self.scope_of(start):
                    self._records[start.number] = start, call
                    self._by_input[start.input].append(start)
        self._is_ordered = not any(start.overlaps for start, _ in self._records.values())
        self._taken: set[int] = set()
        self._next, self._unused = 0, max(self._records, default=-1) + 1
        self._latest: GraphLoop | None = None

    def scope_of(self, start: Start) -> tuple[str, ...]:
        return *self._scope, f"{self._kind} {start.number + 1}"

    def take(self, loop: GraphLoop) -> Start:
        """The record that this invocation stands for, or else a new one to make."""
        input = fingerprint(loop.input)
        thread = "" if loop.is_nested else str(loop.config["configurable"].get("thread_id", ""))
        with self._lock:
            start = self._same_input(input, thread) or self._same_order(thread)
            if start is None:
                overlaps = self._latest is not None and self._latest.status == "pending"
                start = Start(self._unused, input, thread, overlaps)
                self._unused += 1
            self._taken.add(start.number)
            self._next = max(self._next, start.number + 1)
            self._latest = loop if loop.is_nested else None
        return start

    def _same_input(self, input: bytes, thread: str) -> Start | None:
        if not (equals := self._by_input.get(input)):
            return None
        free = [start for start in equals if start.number not in self._taken]
        if not free:
            diverge(self._records[equals.pop(0).number][1], _TAKEN)
            return None
        start = next((start for start in free if start.thread == thread), free[0])
        equals.remove(start)
        return start

    def _same_order(self, thread: str) -> Start | None:
        if not (self._is_ordered and self._next in self._records):
            return None
        start, call = self._records[self._next]
        if start.thread != thread or call.accepted:
            diverge(call, _OTHER_GRAPH)
            return None
        log.warning(_OTHER_INPUT)
        return start
