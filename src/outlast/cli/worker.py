"""`worker`."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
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
    work(settings, app, concurrency, partial(_listening, host, port))


def work(
    settings: Settings,
    app: str | None,
    concurrency: int | None,
    listening: Callable[[], AbstractContextManager["Endpoints | None"]],
    *,
    loads_first: bool = False,
    executes: bool = True,
) -> None:
    """The life of a worker's process. It listens while the app loads, unless it `loads_first`."""
    reloader = Reloader(app)  # First, since the imports below take a while.

    import asyncio

    from outlast.cli.json_log import log_as_asked
    from outlast.cli.loading import load_roster
    from outlast.runtime.service import CONCURRENCY, Stopper, flush_traces, run_as_main

    async def main(service: "Service") -> None:
        log.worker = service.worker_id
        reloader.watch(stopper.hand_over)
        if not executes:
            await asyncio.Event().wait()
        on_ready = partial(_announce, settings, roster)
        await service.work_on(roster, concurrency or CONCURRENCY, endpoints, on_ready)

    stopper = Stopper()
    try:
        with log_as_asked() as log:
            loaded = load_roster(app) if loads_first else None
            with listening() as endpoints:
                roster = loaded or load_roster(app)
                with output.telling(logging.INFO):
                    run_as_main(settings, main, stopper)
    except SystemExit:
        flush_traces()
        if stopper.is_handing_over:
            reloader.start_again()
        raise


def _listening(host: str | None, port: int | None) -> AbstractContextManager["Endpoints | None"]:
    if port is None:
        if host is not None:
            raise UsageError("--host says where --port listens. Add --port, or leave out --host.")
        return nullcontext()
    from outlast.cli.listening import listening

    return listening(host or "127.0.0.1", port)


def _announce(settings: Settings, roster: "TaskRegistry") -> None:
    tasks = ", ".join(sorted(roster.names))
    output.tell(f"The worker is ready, on the store at {settings.store}. Tasks: {tasks}")
