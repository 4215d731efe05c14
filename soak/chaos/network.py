"""A bridge with the servers' address on it, and a network namespace for each machine."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from soak.chaos import isolation

HUB = "10.77.0.1"


def _run(command: str, stdin: str = "") -> None:
    subprocess.run(command.split(), input=stdin, text=True, check=True)


class Network:
    def __init__(self, machines: Sequence[str]) -> None:
        assert isolation.directory(), "This would change the host's own network."
        _run("mount --no-mtab -t tmpfs chaos /run")  # `ip netns` keeps its names there.
        _run("ip link set lo up")
        _run("ip link add hub up type bridge")
        _run(f"ip address add {HUB}/24 dev hub")
        for number, machine in enumerate(machines, start=2):
            self._plug_in(machine, f"10.77.0.{number}")

    def _plug_in(self, machine: str, address: str) -> None:
        _run(f"ip netns add {machine}")
        _run(f"ip link add to-{machine} up master hub type veth peer name wire netns {machine}")
        _run(f"ip -n {machine} address add {address}/24 dev wire")
        _run(f"ip -n {machine} link set wire up")
        _run(f"ip -n {machine} link set lo up")

    def prefix(self, machine: str) -> list[str]:
        return ["ip", "netns", "exec", machine]

    @contextmanager
    def cut(self, machine: str, port: int | None = None) -> Iterator[None]:
        """Drops its packets, to one port or to all. On the bridge, so that no sender is told."""
        to, back = (f"tcp dport {port}", f"tcp sport {port}") if port else ("ip protocol tcp",) * 2
        _run(
            "nft -f -",
            f"""table bridge {machine} {{
                chain up {{ type filter hook input priority 0; iifname to-{machine} {to} drop; }}
                chain down {{
                    type filter hook output priority 0; oifname to-{machine} {back} drop;
                }}
            }}""",
        )
        try:
            yield
        finally:
            _run(f"nft delete table bridge {machine}")
