"""The `worker` verb, and the worker process that `serve` shares with it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from outlast.cli import output
from outlast.cli.options import App, text_flag
from outlast.cli.reloading import Reloader
from outlast.runtime.settings import Settings
from outlast.state.errors import UsageError

if TYPE_CHECKING:
    from outlast.runtime.service import Service, TaskRegistry
    from outlast.runtime.service.endpoints import Endpoints

Concurrency = Annotated[
    int | None,
    Option("--concurrency", metavar="N", min=1, help="How many runs at a time. [32]"),
]
Port = Annotated[
    int | None,
    Option("--port", metavar="N", min=0, max=65535, help="Serve /healthz, /readyz and /metrics."),
]
Host = Annotated[str | None, text_flag("--host", "ADDR", "Where --port listens. [127.0.0.1]")]


def worker(
    settings: Settings,
    app: App = None,
    concurrency: Concurrency = None,
    port: Port = None,
    host: Host = None,
) -> None:
    """Execute queued runs. SIGTERM drains; SIGHUP reloads the code."""
    run_worker(settings, app, concurrency, partial(_endpoints_if_asked, host, port))


def run_worker(
    settings: Settings,
    app: str | None,
    concurrency: int | None,
    serve_http: Callable[[], AbstractContextManager["Endpoints | None"]],
    *,
    load_first: bool = False,
    execute: bool = True,
) -> None:
    """Loads the app, serves HTTP and executes runs, until a signal stops or reloads the process.

    HTTP is served while the app loads, unless `load_first` is set.
    """
    reloader = Reloader(app)  # First, since the imports below take a while.

    import asyncio

    from outlast.cli.json_log import configured_log_format
    from outlast.cli.loading import load_registry
    from outlast.runtime.service import CONCURRENCY, Stopper, flush_traces, run_as_main

    async def main(service: "Service") -> None:
        log.worker = service.worker_id
        reloader.watch(stopper.hand_over)
        if not execute:
            await asyncio.Event().wait()
        on_ready = partial(_announce, settings, registry)
        await service.work_on(registry, concurrency or CONCURRENCY, endpoints, on_ready)

    stopper = Stopper()
    try:
        with configured_log_format() as log:
            loaded = load_registry(app) if load_first else None
            with serve_http() as endpoints:
                registry = loaded or load_registry(app)
                with output.printing_logs(logging.INFO):
                    run_as_main(settings, main, stopper)
    except SystemExit:
        flush_traces()
        if stopper.is_handing_over:
            reloader.restart()
        raise


def _endpoints_if_asked(
    host: str | None, port: int | None
) -> AbstractContextManager["Endpoints | None"]:
    if port is None:
        if host is not None:
            raise UsageError("--host says where --port listens. Add --port, or leave out --host.")
        return nullcontext()
    return _serving_endpoints(host or "127.0.0.1", port)


@contextmanager
def _serving_endpoints(host: str, port: int) -> Iterator["Endpoints"]:
    from outlast.runtime.service.endpoints import Endpoints
    from outlast.server.listener import address, bind
    from outlast.server.probes import probes_app
    from outlast.server.serving import serving

    endpoints = Endpoints()
    with bind(host, port) as listener, serving(listener, nullcontext(probes_app(endpoints.routes))):
        url = f"http://{address(host, listener.getsockname()[1])}"
        output.tell(f"Serving {', '.join(endpoints.routes)} at {url}")
        yield endpoints


def _announce(settings: Settings, registry: "TaskRegistry") -> None:
    tasks = ", ".join(sorted(registry.names))
    output.tell(f"The worker is ready, on the store at {settings.store}. Tasks: {tasks}")
