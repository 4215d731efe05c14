"""The parameters that routes share, as FastAPI dependencies."""

from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Header, Path, Query, Request

from outlast.runtime.service import RunService, Service
from outlast.server.bodies import LARGEST

READS_AT_ONCE = 6
"""Reading a long history keeps a thread busy, and many such threads would starve the worker's."""


async def _read_slot(request: Request) -> AsyncIterator[None]:
    async with request.app.state.read_slots:
        yield


READ_SLOT = Depends(_read_slot, scope="function")
"""Has a route wait its turn. The slot is free again before the response is sent."""


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]


async def _run(
    service: CurrentService,
    id: Annotated[str, Path(description="A slash in it may be sent as it is, or as %2F.")],
) -> RunService:
    return await service.get(unquote(id))


Run = Annotated[RunService, Depends(_run)]


async def _mark(
    if_match: Annotated[
        str | None, Header(max_length=200, description="A timeline's or a preview's `seen`.")
    ] = None,
) -> str | None:
    return if_match.strip('"') if if_match else None


Mark = Annotated[str | None, Depends(_mark)]


async def _run_if_match(run: Run, mark: Mark) -> RunService:
    """The run, set to refuse a decision whose subject has changed since the `If-Match` mark."""
    if mark is not None:
        run.require_unchanged(mark)
    return run


RunIfMatch = Annotated[RunService, Depends(_run_if_match)]
Number = Annotated[int, Query(ge=0, le=LARGEST)]
At = Annotated[
    int | None, Query(ge=0, le=LARGEST, description="A checkpoint. By default the last.")
]
