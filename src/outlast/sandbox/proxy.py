"""The HTTP proxy in the worker, through which a sandbox reaches the hosts on its allow-list."""

import socket
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import SplitResult, urlsplit

import h11

from outlast.sandbox.allow_list import AllowList, NotAllowed, is_loopback
from outlast.sandbox.relay import relay

CONNECT_S = 30.0
HEAD_S = 60.0
"""How long a client may be silent while it sends a request's head."""
OWN_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
"""The headers that are for the proxy, or that the proxy writes itself."""


def variables(port: int) -> dict[str, str]:
    """The environment variables that tell programs to use the proxy on this loopback port."""
    names = "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"
    return dict.fromkeys(names, f"http://127.0.0.1:{port}")


def serve(
    allowed: AllowList, own_loopback: Callable[[int], socket.socket], client: socket.socket
) -> None:
    """Serves one connection from the sandbox, by relaying it to one host.

    Programs also send their requests for `localhost` to the proxy. Those go to the sandbox's own
    loopback, through `own_loopback`, unless the allow-list explicitly names that address.
    """
    try:
        request, rest = _read_head(client)
        is_tunnel = request.method == b"CONNECT"
        url = urlsplit(("//" if is_tunnel else "") + request.target.decode())
        if not url.hostname or not (url.port if is_tunnel else url.scheme == "http"):
            raise ValueError("it takes CONNECT HOST:PORT, or a request for a whole http:// URL")
        server = _connect(allowed, own_loopback, url.hostname, url.port or 80)
    except NotAllowed as why:
        return _refuse(client, HTTPStatus.FORBIDDEN, why)
    except (h11.ProtocolError, ValueError) as why:
        return _refuse(client, HTTPStatus.BAD_REQUEST, why)
    except OSError as why:
        return _refuse(client, HTTPStatus.BAD_GATEWAY, why)
    with server:
        if is_tunnel:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        server.sendall(rest if is_tunnel else _head_for_server(request, url) + rest)
        return relay(client, server)


def _read_head(client: socket.socket) -> tuple[h11.Request, bytes]:
    """Returns a request's head, and the bytes that came after it."""
    parser = h11.Connection(h11.SERVER)
    client.settimeout(HEAD_S)
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(client.recv(1 << 16))
    client.settimeout(None)
    if not isinstance(event, h11.Request):
        raise ValueError("no request came")
    return event, parser.trailing_data[0]


def _connect(
    allowed: AllowList, own_loopback: Callable[[int], socket.socket], host: str, port: int
) -> socket.socket:
    if is_loopback(host) and not allowed.allows_explicitly(host, port):
        try:
            return own_loopback(port)
        except OSError:
            raise NotAllowed(
                f"nothing in the sandbox answers on {host}:{port}, and the worker's own is not "
                "among the hosts that this command may reach"
            ) from None
    errors = []
    for address in allowed.addresses(host, port):
        try:
            server = socket.create_connection((address, port), CONNECT_S)
        except OSError as error:
            errors.append(error)
        else:
            server.settimeout(None)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            return server
    raise errors[-1]


def _head_for_server(request: h11.Request, url: SplitResult) -> bytes:
    """Rewrites a proxy request's head as an ordinary request's.

    The head asks the server to close, since the client's next request may be for another host.
    """
    headers = [pair for pair in request.headers.raw_items() if pair[0].lower() not in OWN_HEADERS]
    upgrades = any(name.lower() == b"upgrade" for name, _ in headers)
    headers.insert(0, (b"Host", url.netloc.rpartition("@")[2].encode()))
    headers.append((b"Connection", b"upgrade, close" if upgrades else b"close"))
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    first = b"%s %s HTTP/%s" % (request.method, target.encode(), request.http_version)
    return b"\r\n".join([first, *map(b": ".join, headers), b"", b""])


def _refuse(client: socket.socket, status: HTTPStatus, why: Exception) -> None:
    body = f"outlast's proxy: {why}.\n".encode(errors="replace")
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: {len(body)}\r\n"
    client.sendall(f"{head}Content-Type: text/plain\r\nConnection: close\r\n\r\n".encode() + body)
