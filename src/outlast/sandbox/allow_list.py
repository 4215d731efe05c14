"""The hosts that a command or a service may reach."""

import ipaddress
import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from outlast.state.errors import UsageError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Range = ipaddress.IPv4Network | ipaddress.IPv6Network

ENTRY = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
NAME = re.compile(r"\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")
NAT64 = ipaddress.ip_network("64:ff9b::/96")


class NotAllowed(Exception):
    """A connection is refused. The proxy sends the message to the program that asked."""


class _Entry(NamedTuple):
    host: str | Range
    port: int | None

    @property
    def is_wildcard(self) -> bool:
        return self.host.startswith("*") if isinstance(self.host, str) else not self.host.prefixlen

    def matches(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if not isinstance(self.host, str):
            return (address := _as_address(host)) is not None and address in self.host
        return host.endswith(self.host[1:]) if self.is_wildcard else host == self.host


class AllowList:
    """The parsed entries of `network=`. An entry that is not a host raises `UsageError`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = [_parse(entry) for entry in entries]

    def allows_explicitly(self, host: str, port: int) -> bool:
        """Whether an entry other than a wildcard allows this host and port."""
        return any(not entry.is_wildcard for entry in self._matching(host, port))

    def addresses(self, host: str, port: int) -> list[str]:
        """Resolves a host to the addresses that may be used, or raises `NotAllowed`.

        Connect to these addresses and not to the name, since a second lookup may give others.
        """
        if not self._matching(host, port):  # Before the lookup, which could carry data out.
            raise NotAllowed(f"{host}:{port} is not among the hosts that this command may reach")
        found = [
            str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        ]
        if self.allows_explicitly(host, port):
            return found
        if not (public := [*filter(_is_public, found)]):
            raise NotAllowed(f"{host} is a private address, which no wildcard allows")
        return public

    def _matching(self, host: str, port: int) -> list[_Entry]:
        return [entry for entry in self._entries if entry.matches(_normalized(host), port)]


def checked_network(network: bool | Sequence[str] | None) -> bool | list[str]:
    """Checks the argument `network`, and returns it as it is recorded. `[]` becomes False."""
    if isinstance(network, str):
        raise UsageError(f"`network` is True, False or a list of hosts, as in [{network!r}].")
    if not isinstance(network, Iterable):
        return network  # type: ignore[return-value]
    AllowList(hosts := [*network])
    return sorted(set(hosts)) or False


def is_loopback(host: str) -> bool:
    if address := _as_address(host):
        return address.is_loopback or address.is_unspecified
    return _normalized(host) == "localhost"


def _parse(text: str) -> _Entry:
    with suppress(ValueError, TypeError):
        if isinstance(text, str) and (not (found := ENTRY.fullmatch(text)) or "/" in text):
            return _Entry(ipaddress.ip_network(text), None)
        if found := ENTRY.fullmatch(text):
            host, port = (
                found["v6"] or _normalized(found["host"]),
                found["port"] and int(found["port"]),
            )
            if port is None or 0 < int(port) < 65536:
                if found["v6"] or _as_address(host):
                    return _Entry(ipaddress.ip_network(host), port or None)
                if NAME.fullmatch(name := host.encode("idna").decode()):
                    return _Entry(name, port or None)
    raise UsageError(
        f"{text!r} is not a host to allow. Give a name or an address, with no scheme or path, "
        'such as "pypi.org", "*.pythonhosted.org" or "10.0.0.7:8080".'
    )


def _normalized(host: str) -> str:
    return host.lower().removesuffix(".")


def _as_address(host: str) -> Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        # These forms carry an IPv4 address, which is where they lead.
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not address.is_multicast
