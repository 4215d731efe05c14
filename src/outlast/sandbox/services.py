"""Runs a run's services: the processes that live from one call to the next.

They share one sandbox, but for those that have the worker's own network, which share another.
Each service's port is forwarded to the loopback of every other sandbox of the run.
"""

import re
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from functools import partial
from pathlib import Path

from outlast.sandbox.arguments import shell_argv
from outlast.sandbox.host import Host
from outlast.sandbox.memory import out_of_memory_notice
from outlast.sandbox.output import Reader
from outlast.sandbox.relay import Forwarder, forward
from outlast.sandbox.sandbox import Process, Sandbox
from outlast.state.errors import ServiceFailed, UsageError
from outlast.state.sandbox import ServiceSpec
from outlast.workspace.mapped_writes import HeldFiles

KEPT_OUTPUT, LAST_WORDS = 256 << 10, 2000
"""How much of the end of a service's output is kept, and how much a message about it shows."""
STOP_S = 5.0
"""How long a service has between SIGTERM and SIGKILL."""
READY_POLL_S = 0.02

OnExit = Callable[[str, str], None]
"""Takes the name of a service that has ended by itself, and a message that says how."""


class Running:
    """A service that has been started in this execution. It may have ended since."""

    def __init__(self, spec: ServiceSpec, process: Process, host: Host, on_exit: OnExit) -> None:
        self.spec, self.process, self._host, self._on_exit = spec, process, host, on_exit
        self.is_up = not spec.port
        """It has answered, and nobody has stopped it, so its end is news."""
        self._output, self._lock = bytearray(), threading.Lock()
        self._forwarder: Forwarder | None = None
        self._reading = threading.Thread(target=self._read, name="outlast-service", daemon=True)
        self._reading.start()

    @property
    def is_alive(self) -> bool:
        return not self.process.exit.done()

    def connect(self) -> socket.socket:
        assert self.spec.port
        return self.process.sandbox.connect(self.spec.port)

    def port_on_worker(self) -> int:
        assert self.spec.port
        if self.process.sandbox.plan.host_network:
            return self.spec.port
        with self._lock:
            self._forwarder = self._forwarder or Forwarder(self.connect)
            return self._forwarder.port

    def output(self) -> str:
        with self._lock:
            return self._output.decode(errors="replace")

    def last_words(self) -> str:
        text = self.output()[-LAST_WORDS:].rstrip()
        return f" Its output ended:\n{text}" if text else " It wrote no output."

    def ending(self) -> str:
        return f"The service {self.spec.name!r} has exited with code {self.process.exit.result()}."

    def stop(self, grace: float) -> None:
        """Ends all of its processes, and waits until its output has been read."""
        self.is_up = False
        if grace and self.is_alive:
            self.process.signal(signal.SIGTERM)
            futures.wait([self.process.exit], grace)
        if self.is_alive:
            self.process.signal(signal.SIGKILL)
        self.settle()

    def settle(self) -> None:
        """For a service that is ending: waits until all about it has been said."""
        self._reading.join(STOP_S)

    def _read(self) -> None:
        Reader(self.process, self._host.secrets, lambda _, data: self._add(data)).read_to_end()
        self.process.exit.result()
        sandbox = self.process.sandbox
        if sandbox.ran_out_of_memory:
            self._add(
                out_of_memory_notice("the services' sandbox", self._host.limits.memory).encode()
            )
        if self.is_up:
            self._on_exit(self.spec.name, self.ending() + self.last_words())
        if self._forwarder:
            self._forwarder.close()
        if port := self.process.note["proxy"]:
            sandbox.stop_listening(port)

    def _add(self, data: bytes) -> None:
        with self._lock:
            self._output += data
            del self._output[:-KEPT_OUTPUT]


class Services:
    def __init__(self, host: Host, on_exit: OnExit = lambda _name, _message: None) -> None:
        self._host, self._on_exit = host, on_exit
        self._sandboxes: dict[bool, Sandbox] = {}
        """By whether it has the worker's network."""
        self._started: dict[str, Running] = {}
        self._lock = threading.RLock()

    def get(self, name: str) -> Running | None:
        return self._started.get(name)

    def alive(self) -> list[Running]:
        """In the order in which they were started."""
        return [service for service in [*self._started.values()] if service.is_alive]

    def specs(self) -> tuple[ServiceSpec, ...]:
        for service in [*self._started.values()]:
            if not service.is_alive:
                service.settle()  # Its end is then in the log before the checkpoint that lacks it.
        return tuple(service.spec for service in self.alive())

    def start(self, spec: ServiceSpec, env: Mapping[str, str], stop: threading.Event) -> None:
        """Returns once its port answers or `stop` is set. It replaces a service of its name."""
        argv, host = shell_argv(spec.command), self._host
        host_network = host.shares_network(spec.network)
        with self._lock:
            self.stop(spec.name)
            sandbox = self._sandbox(host_network)
            self._claim_port(spec, sandbox)
            note = {"name": spec.name, "proxy": host.open_proxy(sandbox, spec.network)}
            env = host.environment(note["proxy"]) | self.reach_from(sandbox) | {**env}  # type: ignore[arg-type]
            process = sandbox.start(argv, env, host.workspace, lasting=True, note=note)
            self._started.pop(spec.name, None)
            service = self._started[spec.name] = Running(spec, process, host, self._on_exit)
            for other in self._live_sandboxes():
                self.reach_from(other)
        if spec.port:
            service.is_up = _wait_until_ready(service, stop)

    def stop(self, name: str) -> None:
        if service := self._started.get(name):
            service.stop(STOP_S)

    def kill_all(self) -> None:
        """Kills them as a crash would, so that they write nothing more."""
        with self._lock:
            for service in self._started.values():
                service.is_up = False
            while self._sandboxes:
                self._sandboxes.popitem()[1].close()
            self._started.clear()

    def reach_from(self, sandbox: Sandbox) -> dict[str, str]:
        """Lets a sandbox reach the services' ports. Returns the variables that say where."""
        addresses = {}
        for service in self.alive():
            if port := service.spec.port:
                if sandbox.plan.host_network:
                    port = service.port_on_worker()
                elif sandbox is not service.process.sandbox:
                    with suppress(OSError):  # Another service there has taken it for its own use.
                        sandbox.listen(port, partial(forward, service.connect))
                addresses[variable_of(service.spec.name)] = f"127.0.0.1:{port}"
        return addresses

    def freeze(self) -> HeldFiles:
        return self._host.freeze(self._live_sandboxes())

    @property
    def is_frozen(self) -> bool:
        return any(sandbox.is_frozen for sandbox in self._live_sandboxes())

    def thaw(self) -> None:
        for sandbox in self._live_sandboxes():
            sandbox.thaw()

    def save_memory(self, directory: Path) -> None:
        """For frozen services under gVisor, which has one sandbox for all. May raise `OSError`."""
        self._sandboxes[False].backend.save_memory(directory)

    def restore(self, specs: Sequence[ServiceSpec], memory_image: Path) -> None:
        """Goes on from `save_memory`, or raises `SandboxError`."""
        self.kill_all()
        sandbox = self._sandboxes[False] = self._host.open(memory_image=memory_image)
        processes = {process.note.get("name"): process for process in sandbox.restored}
        for spec in specs:
            if process := processes.get(spec.name):
                self._host.open_proxy(sandbox, spec.network, process.note["proxy"])
                self._started[spec.name] = Running(spec, process, self._host, self._on_exit)
                self._started[spec.name].is_up = True

    def shared_sandbox(self) -> Sandbox:
        """The one that has a network of its own. It is started if it is not there."""
        with self._lock:
            return self._sandbox(host_network=False)

    def _live_sandboxes(self) -> list[Sandbox]:
        return [sandbox for sandbox in [*self._sandboxes.values()] if not sandbox.ended.done()]

    def _sandbox(self, host_network: bool) -> Sandbox:
        sandbox = self._sandboxes.get(host_network)
        if not (sandbox and self._host.is_usable(sandbox)):
            if sandbox:
                sandbox.close()
            sandbox = self._sandboxes[host_network] = self._host.open(host_network=host_network)
        return sandbox

    def _claim_port(self, spec: ServiceSpec, sandbox: Sandbox) -> None:
        """Makes sure that whatever answers on the port from now on is this service."""
        if not spec.port:
            return
        for other in self.alive():
            if other.spec.port == spec.port:
                raise UsageError(
                    f"The service {other.spec.name!r} has port {spec.port}. Stop it, or give "
                    f"{spec.name!r} another port."
                )
        for any_sandbox in self._live_sandboxes():
            any_sandbox.stop_listening(spec.port)
        if _answers(partial(sandbox.connect, spec.port)):
            raise ServiceFailed(
                f"Something else answers on port {spec.port}, so the service {spec.name!r} was "
                "not started. Give it another port."
            )


def variable_of(name: str) -> str:
    """The variable that has a service's address."""
    return "OUTLAST_SERVICE_" + re.sub(r"\W", "_", name, flags=re.ASCII).upper()


def _wait_until_ready(service: Running, stop: threading.Event) -> bool:
    spec = service.spec
    deadline = time.monotonic() + spec.ready_timeout
    while not _answers(service.connect):
        if service.is_alive and time.monotonic() < deadline and not stop.wait(READY_POLL_S):
            continue
        late = f"The service {spec.name!r} did not answer on port {spec.port} in time."
        why = late if service.is_alive else service.ending()
        service.stop(grace=0)
        if stop.is_set():
            return False
        raise ServiceFailed(why + service.last_words())
    return True


def _answers(connect: Callable[[], socket.socket]) -> bool:
    try:
        connect().close()
    except OSError:
        return False
    return True
