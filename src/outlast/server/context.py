"""What the routes are given."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Header, Path, Query, Request

from outlast.runtime.client.client import Client
from outlast.runtime.client.handle import Handle
from outlast.server.bodies import LARGEST


async def _client(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


Connected = Annotated[Client, Depends(_client)]


async def _run(
    client: Connected,
    id: Annotated[str, Path(description="A slash in it may be sent as it is, or as %2F.")],
) -> Handle[Any]:
    return await client.get(unquote(id))


Run = Annotated[Handle[Any], Depends(_run)]


async def _run_as_seen(
    run: Run,
    if_match: Annotated[
        str | None, Header(max_length=200, description="A mark from the timeline's `seen`.")
    ] = None,
) -> Handle[Any]:
    run._seen = {"seen": if_match.strip('"')} if if_match else {}
    return run


RunAsSeen = Annotated[Handle[Any], Depends(_run_as_seen)]
Number = Annotated[int, Query(ge=0, le=LARGEST)]
At = Annotated[
    int | None, Query(ge=0, le=LARGEST, description="A checkpoint. By default the last.")
]
