"""A worker's Prometheus metrics, in a registry apart from any that the user's code fills."""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from outlast.runtime.concurrency.waiting import in_thread
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.execution.execution import Probe
from outlast.runtime.telemetry.health import is_heard
from outlast.runtime.worker.worker import Worker
from outlast.state.entries import Reason, Recovery
from outlast.state.errors import StoreError
from outlast.store.queue import RunCounts
from outlast.store.store import Store

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

COUNT_TIMEOUT_S = 2.0
"""How long a scrape waits for the store: well inside Prometheus's own limit of 10 s."""

COMMIT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
CAUSES = ("crash", "lease_expired", "drain")


class Metrics:
    def __init__(self, worker: Worker, tasks: TaskRegistry) -> None:
        """Counts what the worker does from now on."""
        self._registry = CollectorRegistry()
        self._registry.register(_Gauges(worker, tasks))
        worker.probe = _Recoveries(self._registry)
        worker.store.writer.on_commit = Histogram(
            "outlast_commit_seconds",
            "From a write's submission until it is on stable storage.",
            buckets=COMMIT_BUCKETS,
            registry=self._registry,
        ).observe

    def scrape(self) -> bytes:
        """Renders the metrics, waiting up to `COUNT_TIMEOUT_S` for the store."""
        return generate_latest(self._registry)


class _Recoveries(Probe):
    def __init__(self, registry: CollectorRegistry) -> None:
        counter = partial(Counter, registry=registry)
        self._takeovers = counter(
            "outlast_takeovers", "Runs resumed here, by how their last worker left.", ["cause"]
        )
        self._seconds = counter("outlast_redone_seconds", "Work that those runs had lost.")
        self._calls = counter("outlast_redone_calls", "Calls that were cut short in those runs.")
        for cause in CAUSES:  # `rate` would miss the first step of a series that began at 1.
            self._takeovers.labels(cause)

    def recovered(self, recovery: Recovery) -> None:
        self._takeovers.labels(recovery.cause).inc()
        self._seconds.inc(recovery.redone_s)
        self._calls.inc(len(recovery.interrupted))


class _Gauges:
    """Gauges that are read at each scrape, and so cost nothing in between."""

    def __init__(self, worker: Worker, tasks: TaskRegistry) -> None:
        self._worker, self._tasks = worker, tasks
        self._lock = threading.Lock()
        self._asking: Future[RunCounts] | None = None

    def collect(self) -> Iterator[Metric]:
        worker, counts = self._worker, self._count_runs(self._worker.store)
        executing, is_up = len(worker.executions), counts is not None and is_heard(worker)
        yield GaugeMetricFamily("outlast_runs_executing", "Runs on this worker.", executing)
        yield GaugeMetricFamily("outlast_store_up", "1 if it takes reads and writes.", is_up)
        if counts is None:
            return
        due = dict.fromkeys(self._tasks.names, 0) | counts.due
        yield _by("task", due, "outlast_queue_depth", "Runs that are due and have no worker.")
        parked = dict.fromkeys(get_args(Reason), 0) | counts.parked
        yield _by("reason", parked, "outlast_parked_runs", "Runs that wait for a person.")

    def _count_runs(self, store: Store) -> RunCounts | None:
        with self._lock:  # One at a time, or a frozen store would cost a thread for each scrape.
            if self._asking is None or self._asking.done():
                self._asking = in_thread(store.queue.count)
            asking = self._asking
        try:
            return asking.result(COUNT_TIMEOUT_S)
        except (StoreError, TimeoutError):
            return None


def _by(label: str, counts: Mapping[str, int], name: str, help: str) -> Metric:
    family = GaugeMetricFamily(name, help, labels=[label])
    for value, count in sorted(counts.items()):
        family.add_metric([value], count)
    return family
