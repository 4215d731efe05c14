"""OpenTelemetry spans for an execution. They hold no argument, result or error message.

Nothing here imports OpenTelemetry unless the user's process has done so.
"""

from __future__ import annotations

import concurrent.futures
import sys
from collections.abc import Awaitable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from outlast.runtime.concurrency import threads
from outlast.runtime.encoding.identity import digest
from outlast.runtime.journal import Journal
from outlast.runtime.scheduling.invocation import Invocation, Outcome
from outlast.runtime.scheduling.scheduler import Scheduler
from outlast.state.entries import Queued, call_id
from outlast.state.errors import StoreError
from outlast.store.rows import RunRow
from outlast.store.store import Store

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, TracerProvider

FLUSH_S = 2.0


async def trace_of(journal: Journal) -> Trace | None:
    if journal.dry or (provider := _provider()) is None:
        return None
    return await threads.to_thread(Trace, provider, journal)


def flush() -> None:
    """For a process that will not run its exit handlers. A slow collector does not hold it up."""
    if force_flush := getattr(_provider(), "force_flush", None):
        concurrent.futures.wait([threads.submit(force_flush)], FLUSH_S)


def _provider() -> TracerProvider | None:
    if (api := sys.modules.get("opentelemetry.trace")) is None:
        return None
    provider: TracerProvider = api.get_tracer_provider()
    is_off = isinstance(provider, api.ProxyTracerProvider | api.NoOpTracerProvider)
    return None if is_off else provider


class Trace:
    def __init__(self, provider: TracerProvider, journal: Journal) -> None:
        """Reads from the store."""
        from opentelemetry import trace

        self._api, self._tracer = trace, provider.get_tracer("outlast")
        self._run = journal.lease.run
        self.id = digest(_origin(journal)).hex()

    async def execution(self, task: str, scheduler: Scheduler, work: Awaitable[None]) -> None:
        history, outer = scheduler.history, self._api.get_current_span().get_span_context()
        with self._span(
            f"run {task}",
            {"outlast.task": task, "outlast.checkpoint": history.checkpoint},
            context=self._parent(),
            links=[self._api.Link(outer)] if outer.is_valid else [],
        ) as span:
            if isinstance(history.stop, Queued) and history.stop.cause:
                span.set_attribute("outlast.resumed_after", history.stop.cause)
            await work
            span.set_attribute("outlast.status", history.status)
            if reason := history.reason:
                span.set_attribute("outlast.reason", reason)
            if scheduler.error:
                self._mark_failed(span, scheduler.error)

    async def attempt(self, call: Invocation, work: Awaitable[Outcome]) -> Outcome:
        name = f"{'reconcile' if call.reconciling else call.definition.role} {call.definition.name}"
        with self._span(name, {"outlast.attempt": call.attempt}) as span:
            outcome = Outcome(how="unwound")
            try:
                return (outcome := await work)
            finally:
                if call.stored:  # A quick step gets its number only with its record.
                    span.set_attribute("outlast.call", call_id(call.stored.number))
                if outcome.how in ("cancelled", "unwound"):
                    span.set_attribute("outlast.interrupted", True)
                elif outcome.error:
                    self._mark_failed(span, outcome.error)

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
        api = self._api
        sampled = api.TraceFlags(api.TraceFlags.SAMPLED)
        parent = api.SpanContext(int(self.id, 16), int(self.id[:16], 16), True, sampled)
        context: Context = api.set_span_in_context(api.NonRecordingSpan(parent))
        return context

    def _mark_failed(self, span: Span, error: BaseException) -> None:
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(self._api.StatusCode.ERROR)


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
