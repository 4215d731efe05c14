"""The HTTP routes for a worker's health and metrics, which `worker --port` and `serve` share.

This module does not import FastAPI, which would delay a worker's start.
"""

from collections.abc import Callable, Mapping

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from outlast.runtime.service import to_thread
from outlast.runtime.service.endpoints import Reply

Probes = Mapping[str, Callable[[], Reply]]
"""For each path, the function that answers it. The function may block."""


def probes_app(probes: Probes) -> ASGIApp:
    """An app that has only these routes."""
    not_found = PlainTextResponse(f"There are {', '.join(probes)}.\n", 404)
    return Router(probe_routes(probes), redirect_slashes=False, default=not_found)


def probe_routes(probes: Probes) -> list[Route]:
    return [_route(path, probe) for path, probe in probes.items()]


def _route(path: str, probe: Callable[[], Reply]) -> Route:
    async def respond(_: Request) -> Response:
        # Starlette's own pool has a limit, so scrapes of a frozen store could hold up /healthz.
        reply = await to_thread(probe)
        return Response(reply.body, reply.status, media_type=reply.content_type)

    return Route(path, respond, include_in_schema=False)
