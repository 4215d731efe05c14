"""The spans of one execution. They hold no argument, result or error message."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanContext, StatusCode, TraceFlags

from outlast.runtime.declaring.definition import digest
from outlast.runtime.execution.journal import Journal
from outlast.state.entries import Queued, call_id
from outlast.state.errors import StoreError
from outlast.store.rows import RunRow
from outlast.store.store import Store

if TYPE_CHECKING:
    from outlast.runtime.calls.body import Attempt
    from outlast.runtime.calls.invocation import Invocation
    from outlast.runtime.execution.execution import Execution


class Trace:
    def __init__(self, provider: trace.TracerProvider, journal: Journal) -> None:
        """Reads from the store."""
        self._tracer = provider.get_tracer("outlast")
        self._run = journal.lease.run
        self.id = digest(_origin(journal)).hex()

    async def execution(self, execution: Execution, work: Callable[[], Awaitable[None]]) -> None:
        history, outer = execution.history, trace.get_current_span().get_span_context()
        with self._span(
            f"run {execution.task.name}",
            {"outlast.task": execution.task.name, "outlast.checkpoint": history.checkpoint},
            context=self._parent(),
            links=[trace.Link(outer)] if outer.is_valid else [],
        ) as span:
            if isinstance(history.stop, Queued) and history.stop.cause:
                span.set_attribute("outlast.resumed_after", history.stop.cause)
            await work()
            span.set_attribute("outlast.status", history.status)
            if reason := history.reason:
                span.set_attribute("outlast.reason", reason)
            if execution.error:
                _mark_failed(span, execution.error)

    async def attempt(
        self, invocation: Invocation, work: Callable[[], Awaitable[Attempt]], is_hook: bool
    ) -> Attempt:
        definition = invocation.definition
        name = f"{'reconcile' if is_hook else definition.role} {definition.name}"
        with self._span(name, {"outlast.attempt": invocation.attempt}) as span:
            try:
                outcome = await work()
            except BaseException:
                span.set_attribute("outlast.interrupted", True)
                raise
            finally:
                if invocation.call:  # A quick step gets its number only with its record.
                    span.set_attribute("outlast.call", call_id(invocation.call.number))
            if outcome.error:
                _mark_failed(span, outcome.error)
            return outcome

    def _span(
        self, name: str, attributes: dict[str, Any], **options: Any
    ) -> AbstractContextManager[Span]:
        return self._tracer.start_as_current_span(
            name,
            attributes={"outlast.run": self._run.id, **attributes},
            record_exception=False,
            set_status_on_exception=False,
            **options,
        )

    def _parent(self) -> Context:
        """Only a parent can choose a span's trace. No process outlives the run to send this one."""
        sampled = TraceFlags(TraceFlags.SAMPLED)
        parent = SpanContext(int(self.id, 16), int(self.id[:16], 16), True, sampled)
        return trace.set_span_in_context(trace.NonRecordingSpan(parent))


def _origin(journal: Journal) -> list[object]:
    """What names the run's family on every worker, and after an import, which renews `uid`."""
    with suppress(StoreError):  # A trace that splits is better than a run that stops.
        root = _root(journal.store, journal.lease.run)
        for created in journal.store.entries(root, 0, 1):
            return [root.id, created.time]
    return [journal.lease.run.id, journal.history.uid]


def _root(store: Store, run: RunRow) -> RunRow:
    while run.parent and (parent := store.run(run.parent)):
        run = parent
    return run


def _mark_failed(span: Span, error: BaseException) -> None:
    span.set_attribute("error.type", type(error).__qualname__)
    span.set_status(StatusCode.ERROR)
