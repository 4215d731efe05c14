"""Builds the ASGI application from the routes, the console and the guard."""

import asyncio
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Security
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from outlast.runtime.service import Service, Task
from outlast.server import control_routes, read_routes, schedule_routes
from outlast.server.bodies import Refusal
from outlast.server.dependencies import READS_AT_ONCE
from outlast.server.guard import Access, Guard
from outlast.server.probes import Probes, probe_routes
from outlast.server.replies import add_error_handlers
from outlast.server.templates import Templates

CONSOLE = Path(__file__).with_name("console")
ROUTERS = (
    control_routes.signals,
    control_routes.router,
    read_routes.streams,
    read_routes.router,
    schedule_routes.router,
)
"""In the order of matching. An ID may hold slashes, so the more specific paths come first."""


def make_app(
    service: Service,
    tasks: Mapping[str, Task[..., Any]],
    templates: Templates,
    access: Access,
    probes: Probes,
) -> ASGIApp:
    """Builds the app. `tasks` may be started over HTTP; `probes` serve health and metrics."""
    app = FastAPI(
        title="outlast",
        version=version("outlast"),
        openapi_url="/v1/openapi.json",
        docs_url=None,  # Those pages would load their scripts from another site.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.tasks, app.state.templates = service, tasks, templates
    app.state.read_slots = asyncio.Semaphore(READS_AT_ONCE)
    add_error_handlers(app)
    for router in ROUTERS:
        app.include_router(
            router,
            prefix="/v1",
            dependencies=[Security(HTTPBearer(auto_error=False))],  # The guard checks it.
            responses={"4XX": {"model": Refusal}, "5XX": {"model": Refusal}},
        )
    app.router.routes += probe_routes(probes)
    app.router.add_route(
        "/", lambda _: FileResponse(CONSOLE / "index.html"), include_in_schema=False
    )
    app.mount("/console", StaticFiles(directory=CONSOLE))
    return Guard(app, access)
