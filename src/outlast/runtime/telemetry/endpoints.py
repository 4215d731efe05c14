"""The answers to `/healthz`, `/readyz` and `/metrics`, for any HTTP server to send."""

from collections.abc import Callable
from typing import NamedTuple

from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.telemetry import health
from outlast.runtime.telemetry.metrics import CONTENT_TYPE, Metrics
from outlast.runtime.worker.worker import Worker


class Reply(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class Endpoints:
    """The health and metrics routes, safe from any thread.

    They answer before there is a worker, since an app may load slowly.
    """

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._metrics: Metrics | None = None
        self.routes: dict[str, Callable[[], Reply]] = {
            "/healthz": lambda: _verdict(health.why_not_alive(self._worker)),
            "/readyz": lambda: _verdict(health.why_not_ready(self._worker)),
            "/metrics": self._scrape,
        }

    def without_worker(self) -> dict[str, Callable[[], Reply]]:
        """The routes of a process that executes no runs. If it answers, it is ready."""
        return dict.fromkeys(("/healthz", "/readyz"), self.routes["/healthz"])

    def watch(self, worker: Worker, tasks: TaskRegistry) -> None:
        """Starts reporting on a worker. Call this before the worker takes a run."""
        self._worker, self._metrics = worker, Metrics(worker, tasks)

    def _scrape(self) -> Reply:
        if self._metrics is None:
            return Reply(200, b"# TYPE outlast_store_up gauge\noutlast_store_up 0\n", CONTENT_TYPE)
        return Reply(200, self._metrics.scrape(), CONTENT_TYPE)


def _verdict(problem: str | None) -> Reply:
    return Reply(503 if problem else 200, f"{problem or 'ok'}\n".encode())
