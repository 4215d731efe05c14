"""Runs shell commands. Each command has a clean sandbox to itself."""

import math
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Literal

from outlast.sandbox.arguments import shell_argv
from outlast.sandbox.host import Host, Network
from outlast.sandbox.memory import out_of_memory_notice
from outlast.sandbox.output import Output, Reader
from outlast.sandbox.sandbox import KILLED, Process, Sandbox
from outlast.sandbox.secrets import Environment
from outlast.sandbox.services import Services
from outlast.state.errors import SandboxError
from outlast.state.shell import ShellResult

POLL_S = 0.02
LOG_EVERY_S = 0.2
"""How often a running command's output is logged. A quicker command logs nothing."""

Stop = threading.Event
"""An event that another thread sets to kill a command, even one that has yet to start."""

Ending = Literal["exited", "stopped", "timed_out"]
Log = Callable[[str, str], None]
"""Takes "stdout" or "stderr", and the text that has arrived on that stream since the last call."""


class Commands:
    """Runs one run's commands.

    A sandbox takes far longer to start than a command. So if a command leaves its sandbox
    unchanged, that sandbox is kept for the next command.
    """

    def __init__(self, host: Host, services: Services) -> None:
        self._host, self._services = host, services
        self._idle: list[Sandbox] = []

    def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        network: Network = False,
        env: Environment | None = None,
        stop: Stop | None = None,
        log: Log = lambda _stream, _text: None,
    ) -> ShellResult:
        """Blocks until the command, and every process that it started, is gone."""
        argv, variables = shell_argv(command), self._host.secrets.reveal(env or {})
        host_network, stop = self._host.shares_network(network), stop or Stop()
        if stop.is_set():
            return ShellResult(exit_code=KILLED, stdout="", stderr="", interrupted=True)
        sandbox, is_clean = self._take_sandbox(host_network), False
        try:
            process = self._start(sandbox, argv, network, variables)
            result, is_clean = self._run_to_end(process, timeout, stop, log)
        finally:
            if is_clean and self._may_reuse(host_network):
                self._idle.append(sandbox)
            else:
                sandbox.close()
        return result

    def close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _may_reuse(self, host_network: bool) -> bool:
        """A sandbox on the host's network mounts the resolver's files, and those can go stale."""
        return not (host_network and self._host.backend.isolates)

    def _take_sandbox(self, host_network: bool) -> Sandbox:
        if self._may_reuse(host_network):
            # Commands inside one step can overlap, so only `pop` can tell that the list is empty.
            with suppress(IndexError):
                while not self._host.is_usable(sandbox := self._idle.pop()):
                    sandbox.close()
                return sandbox
        return self._host.open(host_network=host_network)

    def _start(
        self, sandbox: Sandbox, argv: list[str], network: Network, variables: dict[str, str]
    ) -> Process:
        host = self._host
        try:
            addresses = self._services.expose_ports_to(sandbox)
            usual = host.environment(host.open_proxy(sandbox, network))
            return sandbox.start(argv, usual | addresses | variables, host.workspace)
        except OSError as error:
            raise SandboxError(host.backend.explain(str(error))) from error

    def _run_to_end(
        self, process: Process, timeout: float | None, stop: Stop, log: Log
    ) -> tuple[ShellResult, bool]:
        """Returns the command's result, and whether its sandbox is clean enough to reuse."""
        sandbox, outputs = process.sandbox, (Output(), Output())
        reader = Reader(process, self._host.secrets, lambda n, data: outputs[n].add(data))

        def log_new_output() -> None:
            for name, output in zip(("stdout", "stderr"), outputs, strict=True):
                if text := output.take_for_log():
                    log(name, text)

        began = time.monotonic()
        end = _wait(process, reader, timeout, stop, log_new_output)
        is_clean = sandbox.finish(process) and not sandbox.ran_out_of_memory
        reader.read_to_end()
        if time.monotonic() - began >= LOG_EVERY_S:
            log_new_output()
        stdout, stderr = (output.text() for output in outputs)
        if sandbox.ran_out_of_memory:
            stderr += out_of_memory_notice("this command", self._host.limits.memory)
        result = ShellResult(
            exit_code=process.exit.result() if end == "exited" else KILLED,
            stdout=stdout,
            stderr=stderr,
            timed_out=end == "timed_out",
            interrupted=end == "stopped",
        )
        return result, is_clean


def _wait(
    process: Process, reader: Reader, timeout: float | None, stop: Stop, log: Callable[[], None]
) -> Ending:
    """Reads the command's output until it has exited, or must be killed."""
    now = time.monotonic()
    deadline, log_at = now + (math.inf if timeout is None else timeout), now + LOG_EVERY_S
    while not process.exit.done():
        if stop.is_set():
            return "stopped"
        if (now := time.monotonic()) >= deadline:
            return "timed_out"
        if now >= log_at:
            log_at = now + LOG_EVERY_S
            log()
        if reader.is_open:
            reader.read(POLL_S)
        else:
            futures.wait([process.exit], POLL_S)
    return "exited"
