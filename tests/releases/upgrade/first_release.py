"""Runs the real code of 0.1.0 on a test's store."""

import os
import subprocess
import sys
from contextlib import contextmanager

from benchmarks import baseline
from tests.support.worker import PATIENCE_S, wait_until

APP = "tests.releases.upgrade.tasks"
LEASE_S = 1


class FirstRelease:
    def __init__(self, world):
        source = baseline.environment()["PYTHONPATH"]
        self._world = world
        self._variables = os.environ | {
            "PYTHONPATH": os.pathsep.join([source, str(baseline.ROOT)]),
            "OUTLAST_STORE": str(world.store),
            "OUTLAST_WORKDIR": str(world.workdir),
            "OUTLAST_LEASE": str(LEASE_S),
        }

    def command(self, *words):
        """Gives the finished process."""
        command = [sys.executable, "-m", "outlast", *words]
        options = {"cwd": self._world.directory, "env": self._variables, "timeout": PATIENCE_S}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def queue(self, task):
        """Makes the store too, in format 1."""
        done = self.command("run", f"{APP}:{task.name}", "--id", "run", "--detach")
        assert done.returncode == 0, done.stderr

    def worker(self, hold_at=""):
        """It is worker 0 on the world's trace, and is killed at the end of the block."""
        return self._process("-m", "outlast", "worker", APP, OLD_WORKER_HOLDS_AT=hold_at)

    @contextmanager
    def client(self):
        """Gives a function that evaluates an expression in a process that has a `client` open."""
        with self._process("-c", _CLIENT) as process:

            def evaluate(expression):
                print(expression, file=process.popen.stdin, flush=True)
                return process.popen.stdout.readline().strip()

            assert evaluate("1") == "1", process.log
            yield evaluate

    @contextmanager
    def _process(self, *arguments, **variables):
        directory = self._world.directory
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        options = {"cwd": directory, "env": self._variables | variables, "text": True, **pipes}
        with (
            open(directory / "0.stderr", "w") as log,
            subprocess.Popen([sys.executable, *arguments], stderr=log, **options) as popen,
        ):
            process = OldProcess(popen, self._world)
            try:
                yield process
            finally:
                popen.kill()
                print(f"--- stderr of 0.1.0\n{process.log}")


_CLIENT = """
import sys, outlast
from tests.releases.upgrade import tasks

with outlast.sync.connect() as client:
    for expression in sys.stdin:
        try:
            print(eval(expression), flush=True)
        except outlast.OutlastError as error:
            print(repr(error), flush=True)
"""


class OldProcess:
    def __init__(self, popen, world):
        self.popen, self._world = popen, world

    @property
    def log(self):
        return (self._world.directory / "0.stderr").read_text()

    @property
    def points(self):
        return [line.what for line in self._world.trace.lines() if line.worker == 0]

    def wait_at(self, point):
        self._wait_until(lambda: point in self.points, point)

    def wait_for_log(self, words):
        self._wait_until(lambda: words in self.log, words)

    def release(self):
        (self._world.directory / "0.released").touch()

    def _wait_until(self, condition, what):
        wait_until(lambda: condition() or self.popen.poll() is not None, repr(what))
        assert self.popen.poll() is None, self.log
