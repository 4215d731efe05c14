"""Tells E2B's requests from the server's others, and sends each to where it is answered."""

import asyncio
import json
import logging
import os
import re
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outlast.e2b import code, control, files, rpc, users
from outlast.e2b.errors import EXPECTED, Refusal, as_refusal
from outlast.e2b.relay import relay
from outlast.e2b.sandboxes import PAUSED, RUNNING, Sandboxes
from outlast.e2b.session import Session
from outlast.e2b.spec import SANDBOX
from outlast.e2b.tokens import TOKEN_HEADERS, Tokens
from outlast.runtime.service import Service, to_thread
from outlast.server.guard import limit_body
from outlast.server.replies import describe_faults
from outlast.server.templates import Templates

ENVD_PORT = 49983
"""Where the SDKs expect commands and files to be served, in each sandbox."""
ID_HEADER, PORT_HEADER = "e2b-sandbox-id", "e2b-sandbox-port"
FORWARDED_HEADER = "x-outlast-forwarded"
"""Marks a request that another server has passed on, so that it is not passed on again."""
CONTROL_PATH = re.compile(
    r"(?:/v[23])?(/(?:sandboxes|snapshots|templates|volume\w*|secrets)\b.*)", re.DOTALL
)
NOT_FOR_THE_SANDBOX = {name.encode() for name in (*TOKEN_HEADERS, FORWARDED_HEADER, "x-api-key")}

log = logging.getLogger("outlast")


@asynccontextmanager
async def sandbox_service(
    service: Service, others: ASGIApp, templates: Templates, key: str, address: str
) -> AsyncIterator[ASGIApp]:
    """Yields an app that answers E2B's requests, and passes the rest to `others`.

    Executes sandboxes until the block ends, and then releases them for another server to take.
    """
    sandboxes = Sandboxes(service)
    await sandboxes.runs.check_worker()
    working = asyncio.create_task(sandboxes.work(address))
    working.add_done_callback(_stop_if_failed)
    try:
        yield Router(sandboxes, templates, Tokens(key), others)
    finally:
        working.cancel()
        await asyncio.wait([working])


def _stop_if_failed(working: "asyncio.Task[None]") -> None:
    """Stops the server, which would otherwise look healthy while it can take no sandbox."""
    if not working.cancelled():
        log.error("The sandbox service has stopped: %s", working.exception())
        os.kill(os.getpid(), signal.SIGTERM)


class Router:
    """The ASGI app that sends a request to a sandbox, to the control routes, or to `others`."""

    def __init__(
        self, sandboxes: Sandboxes, templates: Templates, tokens: Tokens, others: ASGIApp
    ) -> None:
        self._sandboxes, self._tokens, self._others = sandboxes, tokens, others
        self._control = _control_app(
            control.Control(sandboxes, templates, tokens, self._get_from_sandbox)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, has_answered = Request(scope, receive), False

        async def answer(message: Message) -> None:
            nonlocal has_answered
            has_answered = True
            await send(message)

        try:
            if ID_HEADER in request.headers or scope["path"] == "/files":
                await self._to_sandbox(request, answer)
            elif found := CONTROL_PATH.fullmatch(scope["path"]):
                self._tokens.require_key(request)
                await self._control({**scope, "path": found[1]}, limit_body(receive), answer)
            else:
                await self._others(scope, receive, send)
        except ClientDisconnect:
            pass
        except EXPECTED as error:
            # A response that has begun cannot become an error, so uvicorn just cuts it short.
            if not has_answered:
                await as_refusal(error).response()(scope, receive, send)

    async def _to_sandbox(self, request: Request, send: Send) -> None:
        id, port = await self._authorize(request)
        may_forward, wake = (
            FORWARDED_HEADER not in request.headers,
            request.scope["path"] != "/health",
        )
        found = await self._sandboxes.find(id, may_forward=may_forward, wake=wake)
        if isinstance(found, socket.socket):
            headers = [*request.headers.raw, (FORWARDED_HEADER.encode(), b"1")]
            await relay(request.scope, request.receive, send, found, headers)
        elif port == ENVD_PORT:
            await (await _envd_app(found, request))(request.scope, request.receive, send)
        else:
            await _to_port(found, port, request, send)

    async def _authorize(self, request: Request) -> tuple[str, int]:
        """Returns the sandbox and the port that the request may use."""
        if ID_HEADER not in request.headers:
            rows = (
                await self._sandboxes.runs.rows(SANDBOX, RUNNING + PAUSED)
                if "signature" in request.query_params
                else []
            )
            return self._tokens.signer(request, (row.id for row in rows)), ENVD_PORT
        self._tokens.require_token(request, id := request.headers[ID_HEADER])
        port = request.headers.get(PORT_HEADER, str(ENVD_PORT))
        if not (port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536):
            raise Refusal(400, "The header E2b-Sandbox-Port is a number from 1 to 65535.")
        return id, int(port)

    async def _get_from_sandbox(self, id: str, path: str) -> None:
        """Sends a GET to a sandbox as a client would, so that it is relayed to any server."""
        headers = {"host": "outlast", ID_HEADER: id, TOKEN_HEADERS[0]: self._tokens.of(id)}
        scope = {
            "type": "http",
            "method": "GET",
            "path": path,
            "raw_path": path.encode(),
            "query_string": b"",
        }
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        incoming, answer = asyncio.Queue[Message](), list[Message]()
        incoming.put_nowait({"type": "http.request"})

        async def collect(message: Message) -> None:
            answer.append(message)

        await self._to_sandbox(Request({**scope, "headers": pairs}, incoming.get), collect)
        if (status := answer[0]["status"]) >= 400:
            raise Refusal(
                status, json.loads(b"".join(part.get("body", b"") for part in answer))["message"]
            )


async def _envd_app(session: Session, request: Request) -> ASGIApp:
    """Stands in for envd, the daemon that serves commands and files in E2B's own sandboxes."""
    path = request.scope["path"]
    if path.startswith(rpc.PATHS):
        return rpc.Application(
            path, session, users.from_authorization(request.headers.get("authorization"))
        )
    if path == "/files" and request.method in ("GET", "POST"):
        return await (files.download if request.method == "GET" else files.upload)(session, request)
    if path == "/save":  # Outlast's own: a fork or a snapshot asks for this first.
        await session.save()
    elif path != "/health":
        raise Refusal(404, f"A sandbox has nothing at {path} on port {ENVD_PORT}.")
    return Response(status_code=204)


async def _to_port(session: Session, port: int, request: Request, send: Send) -> None:
    headers = [pair for pair in request.headers.raw if pair[0] not in NOT_FOR_THE_SANDBOX]
    pass_on = partial(relay, request.scope, request.receive, send)
    if port == code.PORT:
        return await pass_on(
            await code.connect(session), headers, partial(session.save, "run_code")
        )
    try:
        connection = await to_thread(session.sandbox.connect, port)
    except OSError:
        raise Refusal(502, f"The sandbox is running, but its port is not open: {port}") from None
    return await pass_on(connection, headers)


def _control_app(shared: control.Control) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.control = shared
    app.include_router(control.router)

    async def refuse(_: Request, error: Exception) -> Response:
        if isinstance(error, RequestValidationError):
            error = Refusal(400, describe_faults(error))
        elif isinstance(error, HTTPException):
            error = Refusal(error.status_code, error.detail)
        return as_refusal(error).response()

    for kind in (*EXPECTED, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, refuse)
    return app
