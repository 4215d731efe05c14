"""Runs a run's services: the processes that live from one call to the next.

Services on the worker's own network share one sandbox, and all the others share a second. Each
service's port is forwarded to the loopback of every other sandbox of the run.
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

KEPT_OUTPUT, QUOTED_OUTPUT = 256 << 10, 2000
"""How much of the end of a service's output is kept, and how much an error message quotes."""
STOP_S = 5.0
"""How long a service has between SIGTERM and SIGKILL."""
READY_POLL_S = 0.02

OnExit = Callable[[str, str], None]
"""Takes the name of a service that has ended by itself, and a message that says how."""


class RunningService:
    """A service that has been started in this execution. It may have ended since."""

    def __init__(self, spec: ServiceSpec, process: Process, host: Host, on_exit: OnExit) -> None:
        self.spec, self.process, self._host, self._on_exit = spec, process, host, on_exit
        self.report_exit = not spec.port
        """Whether to call `on_exit`. False until the service is ready, and after `stop`."""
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
        """Returns a port on the worker's loopback that leads to the service's port."""
        assert self.spec.port
        if self.process.sandbox.plan.host_network:
            return self.spec.port
        with self._lock:
            self._forwarder = self._forwarder or Forwarder(self.connect)
            return self._forwarder.port

    def output(self) -> str:
        with self._lock:
            return self._output.decode(errors="replace")

    def describe_output(self) -> str:
        text = self.output()[-QUOTED_OUTPUT:].rstrip()
        return f" Its output ended:\n{text}" if text else " It wrote no output."

    def describe_exit(self) -> str:
        return f"The service {self.spec.name!r} has exited with code {self.process.exit.result()}."

    def stop(self, grace: float) -> None:
        """Ends the service's processes, and waits until their output has been read."""
        self.report_exit = False
        if grace and self.is_alive:
            self.process.signal(signal.SIGTERM)
            futures.wait([self.process.exit], grace)
        if self.is_alive:
            self.process.signal(signal.SIGKILL)
        self.wait_for_output()

    def wait_for_output(self) -> None:
        """Waits until an ending service's output has been read, and its exit reported."""
        self._reading.join(STOP_S)

    def _read(self) -> None:
        Reader(self.process, self._host.secrets, lambda _, data: self._add(data)).read_to_end()
        self.process.exit.result()
        sandbox = self.process.sandbox
        if sandbox.ran_out_of_memory:
            notice = out_of_memory_notice("the services' sandbox", self._host.limits.memory)
            self._add(notice.encode())
        if self.report_exit:
            self._on_exit(self.spec.name, self.describe_exit() + self.describe_output())
        if self._forwarder:
            self._forwarder.close()
        if port := self.process.note["proxy"]:
            sandbox.stop_listening(port)

    def _add(self, data: bytes) -> None:
        with self._lock:
            self._output += data
            del self._output[:-KEPT_OUTPUT]


class Services:
    """Starts, stops and freezes the services of one execution."""

    def __init__(self, host: Host, on_exit: OnExit = lambda _name, _message: None) -> None:
        self._host, self._on_exit = host, on_exit
        self._sandboxes: dict[bool, Sandbox] = {}
        """The services' sandboxes, keyed by whether they are on the worker's network."""
        self._started: dict[str, RunningService] = {}
        self._lock = threading.RLock()

    def get(self, name: str) -> RunningService | None:
        return self._started.get(name)

    def alive(self) -> list[RunningService]:
        """The services that are still running, in the order in which they were started."""
        return [service for service in [*self._started.values()] if service.is_alive]

    def specs(self) -> tuple[ServiceSpec, ...]:
        """Describes the running services, for a checkpoint."""
        for service in [*self._started.values()]:
            if not service.is_alive:
                # Its exit must be in the log before the checkpoint that leaves it out.
                service.wait_for_output()
        return tuple(service.spec for service in self.alive())

    def start(self, spec: ServiceSpec, env: Mapping[str, str], stop: threading.Event) -> None:
        """Starts a service, in place of any with the same name.

        Returns once the service's port answers, or `stop` is set.
        """
        argv, host = shell_argv(spec.command), self._host
        host_network = host.shares_network(spec.network)
        with self._lock:
            self.stop(spec.name)
            sandbox = self._sandbox(host_network)
            self._claim_port(spec, sandbox)
            proxy_port = host.open_proxy(sandbox, spec.network)
            env = host.environment(proxy_port) | self.expose_ports_to(sandbox) | {**env}
            note = {"name": spec.name, "proxy": proxy_port}
            process = sandbox.start(argv, env, host.workspace, lasting=True, note=note)
            self._started.pop(spec.name, None)
            service = self._started[spec.name] = RunningService(spec, process, host, self._on_exit)
            for other in self._live_sandboxes():
                self.expose_ports_to(other)
        if spec.port:
            service.report_exit = _wait_until_ready(service, stop)

    def stop(self, name: str) -> None:
        if service := self._started.get(name):
            service.stop(STOP_S)

    def kill_all(self) -> None:
        """Kills every service as a crash would, so that none writes anything more."""
        with self._lock:
            for service in self._started.values():
                service.report_exit = False
            while self._sandboxes:
                self._sandboxes.popitem()[1].close()
            self._started.clear()

    def expose_ports_to(self, sandbox: Sandbox) -> dict[str, str]:
        """Lets a sandbox reach the services' ports. Returns the variables with their addresses."""
        addresses = {}
        for service in self.alive():
            if port := service.spec.port:
                if sandbox.plan.host_network:
                    port = service.port_on_worker()
                elif sandbox is not service.process.sandbox:
                    with suppress(OSError):  # A process in that sandbox is using the port itself.
                        sandbox.listen(port, partial(forward, service.connect))
                addresses[_address_variable(service.spec.name)] = f"127.0.0.1:{port}"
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
        """Saves the memory of the frozen services, or raises `OSError`.

        Only gVisor can do this, and under gVisor all services share one sandbox.
        """
        self._sandboxes[False].backend.save_memory(directory)

    def restore(self, specs: Sequence[ServiceSpec], memory_image: Path) -> None:
        """Restores the services from what `save_memory` wrote, or raises `SandboxError`."""
        self.kill_all()
        sandbox = self._sandboxes[False] = self._host.open(memory_image=memory_image)
        processes = {process.note.get("name"): process for process in sandbox.restored}
        for spec in specs:
            if process := processes.get(spec.name):
                self._host.open_proxy(sandbox, spec.network, process.note["proxy"])
                self._started[spec.name] = RunningService(spec, process, self._host, self._on_exit)
                self._started[spec.name].report_exit = True

    def shared_sandbox(self) -> Sandbox:
        """Returns the services' sandbox that has its own network, and starts it if need be."""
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


def _address_variable(name: str) -> str:
    """The name of the environment variable that holds a service's address."""
    return "OUTLAST_SERVICE_" + re.sub(r"\W", "_", name, flags=re.ASCII).upper()


def _wait_until_ready(service: RunningService, stop: threading.Event) -> bool:
    """Waits until a service's port answers. Returns False if `stop` is set first."""
    spec = service.spec
    deadline = time.monotonic() + spec.ready_timeout
    while not _answers(service.connect):
        if service.is_alive and time.monotonic() < deadline and not stop.wait(READY_POLL_S):
            continue
        late = f"The service {spec.name!r} did not answer on port {spec.port} in time."
        why = late if service.is_alive else service.describe_exit()
        service.stop(grace=0)
        if stop.is_set():
            return False
        raise ServiceFailed(why + service.describe_output())
    return True


def _answers(connect: Callable[[], socket.socket]) -> bool:
    try:
        connect().close()
    except OSError:
        return False
    return True
