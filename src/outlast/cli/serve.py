"""The `serve` verb."""

import os
import re
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from typer import Option

from outlast._extras import how_to_install
from outlast.cli import output
from outlast.cli.options import App, text_flag
from outlast.cli.worker import Concurrency, run_worker
from outlast.runtime.settings import Settings
from outlast.server.kept_token import kept_token
from outlast.server.listener import address, bind
from outlast.server.templates import Templates
from outlast.state.errors import UsageError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from outlast.runtime.service.endpoints import Endpoints
    from outlast.server.probes import Probes

PORT = 7878
SHORTEST_TOKEN = 8
TOKEN, READ_TOKEN = "OUTLAST_TOKEN", "OUTLAST_READ_TOKEN"
OWN_HOST = "OUTLAST_OWN_HOST"
MADE_TOKEN = "_OUTLAST_MADE_TOKEN"
"""The variable that carries a token that the server made across a reload."""


def serve(
    settings: Settings,
    app: App = None,
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="0 picks one.")
    ] = PORT,
    host: Annotated[
        str, text_flag("--host", "ADDR", "Where it listens. [127.0.0.1]")
    ] = "127.0.0.1",
    names: Annotated[
        list[str] | None, text_flag("--allow-host", "NAME", "A name for it. May be repeated.")
    ] = None,
    no_worker: Annotated[bool, Option("--no-worker", help="Execute no runs here.")] = False,
    concurrency: Concurrency = None,
    show: Annotated[str | None, text_flag("--show", "RUN", "Print the link to this run.")] = None,
    template: Annotated[
        list[str] | None,
        text_flag("--template", "NAME=IMAGE", "An image that requests may name. May be repeated."),
    ] = None,
    e2b: Annotated[bool, Option("--e2b", help="Also serve sandboxes to E2B's SDKs.")] = False,
) -> None:
    """Serve the HTTP API and the console, with a worker."""
    from outlast.runtime.service import check_image_name

    templates = Templates(template or ())
    given, read_token = _token_in(TOKEN), _token_in(READ_TOKEN)
    if given and given == read_token:
        raise UsageError(f"{READ_TOKEN} is the same as {TOKEN}, so it could write. Change one.")
    if e2b and not given:
        raise UsageError(f"--e2b needs a key. Type: export {TOKEN}=e2b_$(openssl rand -hex 20)")
    if e2b and not templates.images:
        raise UsageError("--e2b needs an image. Add: --template base=python:3.12")
    for name, image in templates.images.items():
        try:
            check_image_name(image)
        except UsageError as problem:  # What exists already can be served all the same.
            output.tell(f"Nothing can start from the template {name} yet. {problem}")
    candidate = given or os.environ.setdefault(MADE_TOKEN, secrets.token_urlsafe(24))

    @cache
    def token() -> str:
        """Call this only once the store is open, since the store must make its own directory."""
        return given or kept_token(settings.workdir, candidate)

    @asynccontextmanager
    async def open_app(probes: "Probes", own_address: str) -> AsyncIterator["ASGIApp"]:
        """The server's app, with a connection of its own to the store."""
        from outlast.runtime.service import defined_tasks, open_service
        from outlast.server.app import make_app
        from outlast.server.guard import Access

        with_sandboxes = _import_sandbox_service() if e2b else None
        tasks = {task.name: task for task in defined_tasks()}
        async with open_service(settings) as service:
            access = Access(token(), read_token, host, names or ())
            api = make_app(service, tasks, templates, access, probes)
            if with_sandboxes is None:
                yield api
            else:
                async with with_sandboxes(service, api, templates, token(), own_address) as both:
                    yield both

    @contextmanager
    def serve_http() -> Iterator["Endpoints"]:
        from outlast.runtime.service.endpoints import Endpoints
        from outlast.server.serving import serving

        os.environ.pop(MADE_TOKEN, None)  # The reloader has its copy, and no step needs one.
        endpoints = Endpoints()
        probes = endpoints.without_worker() if no_worker else endpoints.routes
        with bind(host, port) as listener:
            bound = listener.getsockname()[1]
            url = f"http://{address(_reachable(host), bound)}"
            handing_on_s = settings.grace if e2b else 0  # Sandboxes are drained as runs are.
            with serving(listener, open_app(probes, _own_address(host, bound)), handing_on_s):
                if e2b:
                    output.tell(f"For E2B's SDKs: E2B_API_URL={url} E2B_SANDBOX_URL={url}")
                output.tell(_link(f"{url}/", show, None if given else token()))
                yield endpoints

    run_worker(settings, app, concurrency, serve_http, load_first=True, execute=not no_worker)


def _import_sandbox_service() -> Callable[..., AbstractAsyncContextManager["ASGIApp"]]:
    try:
        from outlast.e2b.app import sandbox_service
    except ModuleNotFoundError as error:
        raise UsageError(f"--e2b needs {error.name}. {how_to_install('e2b')}") from None
    return sandbox_service


def _own_address(host: str, port: int) -> str:
    """Where the store's other servers reach this one."""
    name = os.environ.get(OWN_HOST) or (socket.gethostname() if host != _reachable(host) else host)
    return address(name, port)


def _token_in(variable: str) -> str | None:
    token = os.environ.get(variable, "").strip()
    if token and not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},}}", token):
        raise UsageError(
            f"{variable} must be {SHORTEST_TOKEN} or more ASCII characters, with no spaces. "
            "Make one with: openssl rand -hex 24"
        )
    return token or None


def _reachable(host: str) -> str:
    """The address to connect to, for a server that may listen on all of them."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def _link(url: str, run: str | None, token: str | None) -> str:
    """The line that links to the console. A browser never sends the fragment, with its token."""
    page = "" if run is None else f"/runs/{quote(run, safe='', errors='replace')}"
    if token:
        return f"The console is at {url}#{page}?token={token}"
    return f"The console is at {url}{page and f'#{page}'} and takes the token in {TOKEN}."
