"""Decides whether a request may reach the routes, and what a browser may do with the reply."""

import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outlast.server.replies import Json, refusal

MAX_BODY_MIB = 8
HEALTH = ("/healthz", "/readyz")

_TOO_LARGE = f"A body is at most {MAX_BODY_MIB} MiB. Send less"
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    b" base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    b" require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


@dataclass(frozen=True)
class Access:
    """Who may use the server: its tokens, and the host names that it answers to."""

    token: str = field(repr=False)
    read_token: str | None = field(default=None, repr=False)
    host: str = "localhost"
    """Where the server listens. `localhost` and any IP address are accepted too."""
    proxies: Collection[str] = ()
    """Other host names. These pass as origins too, since a proxy may rewrite the Host header."""


class Guard:
    """ASGI middleware that checks host, origin, token and size, and adds security headers."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._proxies = {*map(str.lower, access.proxies)}
        self._hosts = {"localhost", access.host.lower(), *self._proxies}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        # Routed as it was sent, so that %2F in an ID is never taken for the start of a verb.
        scope = {**scope, "path": scope["raw_path"].decode("latin-1")}
        app = self._app if scope["path"] in HEALTH else self._refusal(scope) or self._app
        await app(scope, limit_body(receive), with_headers)

    def _refusal(self, scope: Scope) -> Json | None:
        """The error response for a request that may not go on, or None."""
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._is_own_host(name := _hostname(f"//{host}")):
            advice = "If that name is meant, start the server with --allow-host and the name."
            return refusal(403, "UnknownHost", f"This server is not {name!r}. {advice}")
        if origin and origin.partition("://")[2] != host and _hostname(origin) not in self._proxies:
            return refusal(403, "OtherOrigin", f"A page from {origin!r} may not use this server.")
        if scope["path"] == "/" or scope["path"].startswith("/console/"):
            return None  # The console's own files hold no data, and a browser sends them no token.
        return self._token_refusal(scope, headers) or _size_refusal(headers)

    def _is_own_host(self, name: str) -> bool:
        """Any IP address passes: another site can point its name here, but not its address."""
        try:
            return name in self._hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def _token_refusal(self, scope: Scope, headers: Headers) -> Json | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        writes, reads = (
            known is not None and secrets.compare_digest(token.encode(), known.encode())
            for known in (self._access.token, self._access.read_token)
        )
        if scheme.lower() != "bearer" or not (writes or reads):
            message = "Send the server's token as the header Authorization: Bearer TOKEN."
            return refusal(401, "NoToken", message, {"WWW-Authenticate": "Bearer"})
        scope["read_only"] = not writes
        if not writes and scope["method"] not in ("GET", "HEAD"):
            return refusal(403, "ReadOnly", "This token may only read. Use OUTLAST_TOKEN.")
        return None


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _size_refusal(headers: Headers) -> Json | None:
    over = int(headers.get("content-length", 0)) > MAX_BODY_MIB << 20
    return refusal(413, "TooLarge", f"{_TOO_LARGE}.") if over else None


def limit_body(receive: Receive) -> Receive:
    """Enforces the size limit as the body arrives, since a chunked body states no length."""
    left = MAX_BODY_MIB << 20

    async def counting() -> Message:
        nonlocal left
        message = await receive()
        if (left := left - len(message.get("body", b""))) < 0:
            raise HTTPException(413, _TOO_LARGE)
        return message

    return counting
