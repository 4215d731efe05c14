"""Opens the socket that a server listens on."""

import socket

from outlast.state.errors import UsageError


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. Raises `UsageError` if the address cannot be used."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        # Its connections inherit this. asyncio would set it only on a socket of its own making.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, TypeError) as error:
        why = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UsageError(
            f"Cannot listen on {address(host, port)}: {why}. "
            "Choose another --port or --host, then repeat the command."
        ) from None


def address(host: str, port: int) -> str:
    """The host and the port, as a URL has them."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
