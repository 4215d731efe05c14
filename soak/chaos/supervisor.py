"""Starts a machine's worker again when it exits, as systemd or Kubernetes would."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from soak.machine import Machine


class Supervisor:
    def __init__(self, machines: Sequence[Machine]) -> None:
        self.machines = machines
        self.trouble: list[str] = []
        self._left_alone: set[Machine] = set()
        self._lock = threading.Lock()

    def look(self) -> None:
        with self._lock:
            for machine in self.machines:
                if machine not in self._left_alone and machine.exit_code is not None:
                    self._note_exit(machine)
                    machine.start()

    def _note_exit(self, machine: Machine) -> None:
        """Only a worker that cannot reach the store as it starts may give up."""
        if machine.is_ready():
            last = machine.log.read_text(errors="replace").strip().splitlines()[-1]
            self.trouble.append(f"{machine.process} exited with {machine.exit_code}: {last}")

    @contextmanager
    def replacing(self, machine: Machine) -> Iterator[None]:
        """The block ends the machine's worker, and then it gets a new one."""
        with self._lock:
            self._left_alone.add(machine)
        yield
        with self._lock:
            machine.start()
            self._left_alone.remove(machine)
