"""Records each node as it finishes, so that a replay does not run it again.

The record, `outlast.node`, holds what the node and its edges wrote. A replay gives LangGraph those
writes, and passes over the calls that the node made. A node that has not finished runs from its
top, and its calls return their own records.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from uuid import uuid4

from langgraph.channels import UntrackedValue
from langgraph.config import get_stream_writer
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Interrupt, Send

from outlast.integrations._common.recorded_values import record_value
from outlast.integrations._common.sync_async import maybe_await, run_blocking
from outlast.integrations.langgraph import _compat, message_ids, mutations, writes
from outlast.integrations.langgraph._compat import GraphLoop, NodeTask, Write
from outlast.integrations.langgraph.places import (
    Graph,
    Node,
    Pass,
    Question,
    Scope,
    graph_of,
    only_call_in,
)
from outlast.integrations.langgraph.questions import (
    question_text,
    refuse_if_inside_call,
    warn_of_rewording,
)
from outlast.integrations.langgraph.reviews import review_each_call
from outlast.integrations.langgraph.writes import Stored
from outlast.runtime.integration import (
    Frame,
    calls_in_scope,
    current_frame,
    diverge,
    park_if_approval_missed,
    pass_over,
)
from outlast.state import failure
from outlast.state.call import Call
from outlast.state.data import thaw

NODE = "outlast.node"

Runner = Callable[[NodeTask], Any]
"""LangGraph's function that runs a task, with its retries."""

log = logging.getLogger("outlast")

_LOST = (
    "The finished node {node} {what}, which the code no longer has. Put that back under its old "
    "name, or accept the change to run {node} again."
)
_CHANGED = (
    "The finished node {node} ran again, since its value for {channel!r} could not be stored, and "
    "that value is different now. Define its class at the top level of a module, or work it out in "
    "an @outlast.step. To go on with the new value, accept the change."
)


class Finished(NamedTuple):
    """The record of a node. This order of the fields is stored."""

    writes: list[tuple[str, Stored | None, bytes]]
    """Each write's channel and value. A value that is not stored has a fingerprint instead."""
    runs_again: bool
    """The node keeps a thread of its own, or changed a value in place that cannot be stored."""
    stops: list[list[Stored | None]]
    """The values of the interrupts that ended each of its earlier passes."""
    chunks: list[Stored]
    """What it gave its stream writer."""
    error: Any
    """The exception that it ended in, if the graph has a handler for that."""
    extra_tools: list[str] | None
    changed: dict[str, Stored]
    """By channel, the values that its step changed in place."""


@dataclass
class _NodeRun:
    """One pass through a node: runs it and records it, or replays its record."""

    loop: GraphLoop
    task: NodeTask
    run: Runner
    blocks: bool
    frame: Frame
    graph: Graph
    node: Node
    _chunks: list[Any] = field(default_factory=list)

    async def outcome(self) -> Any:
        if start := self.graph.take_start():
            await self._record("graph", self.graph.scope, list(start))
        if self.graph.extra_tools is not None:
            review_each_call(self.loop, self.graph.extra_tools)
        calls = calls_in_scope(self.node.scope)
        record = next((c for c in calls if (c.name, c.scope) == (NODE, self.node.scope)), None)
        try:
            if record and record.result and not record.cancellation:
                return await self._replay(record, Finished(*thaw(record.result.value)), calls)
            return await self._first_run()
        except GraphInterrupt as stop:
            self._note(stop)
            raise

    async def _record(self, name: str, scope: Scope, value: list[Any]) -> None:
        """Records a value as the call `outlast.NAME`, or takes that call's turn in a replay."""
        with only_call_in(self.frame, scope):
            await record_value(name, value, blocks=self.blocks)

    # Running a node.

    async def _first_run(self) -> Any:
        mutations.watch(self.loop)
        try:
            result = await self._run_node()
        except GraphBubbleUp:
            raise
        except Exception as error:
            # Any other node that fails has not finished, and runs again when the run is resumed.
            if self._has_error_handler():
                await self._finish([], failure.describe(error))
            raise
        output = _compat.output_of(self.loop, self.task)
        _compat.set_output(self.task, output)
        await self._finish(output)
        return result

    async def _run_node(self) -> Any:
        task = self.task
        cached = await maybe_await(_compat.cached_output(self.loop, task, blocks=self.blocks))
        if cached:
            return _compat.set_output(task, [*next(iter(cached.values()))])
        _compat.watch_interrupts(task, self._check_wording)
        if "custom" in self.loop.stream.modes:
            _compat.watch_custom_stream(task, self._chunks.append)
        with Pass(self.node, self.frame).entered():
            return await self._await(self.run(task))

    async def _await(self, running: Any) -> Any:
        return running if self.blocks else await running

    def _has_error_handler(self) -> bool:
        node = None if _compat.caller_of(self.task) else self.loop.nodes.get(self.task.name)
        return bool(node and node.error_handler_node)

    def _check_wording(self, number: int, value: Any) -> None:
        asked = self.graph.shared.asked.get(Question(self.node.scope, number))
        warn_of_rewording(self.task.name, asked, question_text(value))

    def _note(self, stop: GraphInterrupt) -> None:
        refuse_if_inside_call(stop)
        interrupts, shared = stop.args[0], self.graph.shared
        shared.stops[self.node.scope].append([interrupt.value for interrupt in interrupts])
        question = Question(self.node.scope, _compat.answers_given(self.task))
        for interrupt in interrupts:
            shared.questions.setdefault(interrupt.id, question)  # The innermost node tells first.
        if not _compat.caller_of(self.task):
            self.graph.interrupts += interrupts

    async def _finish(self, output: list[Write], error: Any = None) -> None:
        # Before the record: with one, the node would not run again once the code is corrected.
        park_if_approval_missed(self.node.scope)
        stops = self.graph.shared.stops.get(self.node.scope, [])
        changed = self._changed_in_place(output)
        finished = Finished(
            [self._stored(*write) for write in output],
            self.node.uses_thread or not all(changed.values()),
            [[*map(writes.store, values)] for values in stops],
            [*filter(None, map(writes.store, self._chunks))],
            error,
            self.graph.extra_tools,
            {channel: stored for channel, stored in changed.items() if stored},
        )
        await self._record("node", self.node.scope, list(finished))

    def _changed_in_place(self, output: list[Write]) -> dict[str, Stored | None]:
        if _compat.caller_of(self.task) or not mutations.note_finished(self.loop, self.task):
            return {}
        changed = {c: writes.store(v) for c, v in mutations.changed(self.loop, output).items()}
        for channel, stored in changed.items():
            if not stored:
                _warn_of_unstored(self.task.name, channel)
        return changed

    def _stored(self, channel: str, value: Any) -> tuple[str, Stored | None, bytes]:
        sent = value.arg if isinstance(value, Send) and isinstance(value.arg, dict) else ()
        if any(isinstance(self.loop.specs.get(c), UntrackedValue) for c in (channel, *sent)):
            return channel, None, b""
        if stored := writes.store(value):
            return channel, stored, b""
        _warn_of_unstored(self.task.name, channel)
        return channel, None, writes.fingerprint(value)

    # Replaying a finished node.

    async def _replay(self, record: Call, finished: Finished, calls: list[Call]) -> Any:
        if finished.extra_tools is not None:
            self.graph.extra_tools = finished.extra_tools
            review_each_call(self.loop, finished.extra_tools)
        output, lost = self._load(record, finished)
        if lost or finished.runs_again:
            return await self._run_again(record, finished, output, lost)
        pass_over([call for call in calls if call is not record])
        self._stop_as_before(finished)
        await self._record("node", self.node.scope, [])

        def write() -> dict[str, Any]:
            for chunk in filter(writes.can_load, finished.chunks):
                get_stream_writer()(writes.load(chunk))
            if finished.error:
                raise failure.rebuild(finished.error)
            return dict(output)  # LangGraph streams the messages in this.

        self._change_in_place(record, finished)
        await self._await(self.run(_compat.with_body(self.task, write)))
        return _compat.set_output(self.task, output)

    def _change_in_place(self, record: Call, finished: Finished) -> None:
        mutations.note_finished(self.loop, self.task)
        for channel, stored in finished.changed.items():
            if self._can_load(record, stored):
                mutations.repeat(self.loop, channel, writes.load(stored))

    def _can_load(self, record: Call, stored: Stored) -> bool:
        """Parks the run if a class is gone, unless a person has accepted that."""
        if writes.can_load(stored):
            return True
        classes = " or ".join(cls for _, cls in stored[2])
        diverge(record, _LOST.format(node=self.task.name, what=f"wrote an instance of {classes}"))
        return False

    def _load(self, record: Call, finished: Finished) -> tuple[list[Write], set[str]]:
        """The recorded writes that can be used, and the channels of the rest."""
        output, lost, name = [], set(), self.task.name
        for channel, stored, _ in finished.writes:
            if not (stored and self._can_load(record, stored)):
                lost.add(channel)
                continue
            value = writes.load(stored)
            if _compat.leads_nowhere(self.loop, channel, value):
                to = value.node if isinstance(value, Send) else channel.rpartition(":")[2]
                diverge(record, _LOST.format(node=name, what=f"took a way to {to!r}"))
                lost |= {channel, _ANY_ROUTE}
            output.append((channel, value))
        return [write for write in output if not _is_among(write[0], lost)], lost

    def _stop_as_before(self, finished: Finished) -> None:
        """Ends as many passes in an interrupt as the node did, so that its neighbours keep step."""
        shared = self.graph.shared
        if (passes := len(shared.stops.get(self.node.scope, []))) < len(finished.stops):
            values = (v and writes.can_load(v) and writes.load(v) for v in finished.stops[passes])
            interrupts = tuple(Interrupt(value, uuid4().hex) for value in values)
            shared.questions |= {interrupt.id: None for interrupt in interrupts}
            raise GraphInterrupt(interrupts)

    async def _run_again(
        self, record: Call, finished: Finished, output: list[Write], lost: set[str]
    ) -> Any:
        """Runs a finished node for what its record lacks. Its recorded writes still stand."""
        try:
            await self._run_node()
        except Exception as error:
            if isinstance(error, GraphBubbleUp) or not finished.error:
                raise
        await self._record("node", self.node.scope, [])
        self._change_in_place(record, finished)
        if finished.error:
            raise failure.rebuild(finished.error)
        fresh = [w for w in _compat.output_of(self.loop, self.task) if _is_among(w[0], lost)]
        found = {(channel, writes.fingerprint(value)) for channel, value in fresh}
        for channel, _, fingerprint in finished.writes:
            if fingerprint and (channel, fingerprint) not in found:
                diverge(record, _CHANGED.format(node=self.task.name, channel=channel))
        return _compat.set_output(self.task, [*output, *fresh])


_ANY_ROUTE = ""
"""Among lost channels: the node's edges have changed, so none of its recorded routes count."""


def _is_among(channel: str, lost: set[str]) -> bool:
    return channel in lost or (_ANY_ROUTE in lost and _compat.is_route(channel))


@cache
def _warn_of_unstored(node: str, channel: str) -> None:
    log.warning(
        "The node %s runs again on every replay, since its value for %r cannot be stored. Give "
        "that value a dataclass or a pydantic model at the top level of a module, or pass it as "
        "the graph's context.",
        node,
        channel,
    )


async def _outcome(loop: GraphLoop, task: NodeTask, run: Runner, frame: Frame, blocks: bool) -> Any:
    if graph := graph_of(loop, frame):
        node = graph.node_for(loop, task)
        return await _NodeRun(loop, task, run, blocks, frame, graph, node).outcome()
    result = run(task) if blocks else await run(task)
    message_ids.give_to_output(loop, task, frame)
    return result


def run_task(loop: GraphLoop, task: NodeTask, run: Runner) -> Any:
    """Takes a task of any graph. Outside a run, it is run as it always is."""
    frame = current_frame()
    return run_blocking(_outcome(loop, task, run, frame, blocks=True)) if frame else run(task)


async def arun_task(loop: GraphLoop, task: NodeTask, run: Runner) -> Any:
    """As `run_task`, for a graph that is awaited."""
    frame = current_frame()
    return await (_outcome(loop, task, run, frame, blocks=False) if frame else run(task))
