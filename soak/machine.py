"""A machine of a fleet: one `outlast worker` process at a time, and a disk of its own."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROCESS = "SOAK_PROCESS"
"""The variable that tells a task where it is, as `machine.life`."""


def use_only(variables: Mapping[str, str]) -> None:
    """So that neither this process nor its workers pick up the user's store, cloud or proxy."""
    for name in list(os.environ):
        if name.startswith(("OUTLAST_", "AWS_", "PG", "OTEL_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(variables)


def machine_of(process: str) -> str:
    return process.partition(".")[0]


class Machine:
    def __init__(
        self, name: str, top: Path, logs: Path, arguments: Sequence[str], prefix: Sequence[str] = ()
    ) -> None:
        """`arguments` follow `outlast worker`. `prefix` is a command that must exec the rest."""
        self.name, self.disk, self._logs, self._life = name, top / name, logs, 0
        worker = [sys.executable, "-m", "outlast", "worker", *arguments]
        self._command = [*prefix, *worker, "--workdir", str(self.disk)]
        self._worker: subprocess.Popen[bytes] | None = None

    @property
    def process(self) -> str:
        return f"{self.name}.{self._life}"

    @property
    def log(self) -> Path:
        return self._logs / f"{self.process}.log"

    @property
    def exit_code(self) -> int | None:
        return self._worker.poll() if self._worker else None

    def start(self) -> None:
        self._life += 1
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
        environment = {**os.environ, "PYTHONPATH": path, PROCESS: self.process}
        with self.log.open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._worker = subprocess.Popen(self._command, env=environment, cwd=ROOT, **streams)

    def is_ready(self) -> bool:
        return "The worker is ready" in self.log.read_text(errors="replace")

    def send(self, number: signal.Signals) -> None:
        assert self._worker
        self._worker.send_signal(number)

    def kill(self) -> None:
        if self._worker:
            self._worker.kill()
            self._worker.wait()

    def wipe(self) -> None:
        if self.disk.exists():
            shutil.rmtree(self.disk)
