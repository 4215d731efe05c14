"""A real worker process, seen from the test that started it."""

import contextlib
import functools
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import signal
import time
from pathlib import Path

from tests.support import worker_main
from tests.support.outside import POLL_S

PATIENCE_S = 150
"""Only a test that is going to fail waits this long."""


def wait_until(condition, what):
    deadline, cpu = time.monotonic() + PATIENCE_S, time.thread_time()
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(max(POLL_S, 3 * (time.thread_time() - cpu)))  # Leave the cores to the workers.
        cpu = time.thread_time()
    return found


@functools.cache
def _fork_server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.fork_server"])
    with contextlib.chdir(Path(__file__).parents[2]):  # It finds `tests` only in its directory.
        multiprocessing.forkserver.ensure_running()
    return context


@functools.cache
def _warm_server(modules):
    server = multiprocessing.forkserver.ForkServer()
    server.set_forkserver_preload(list(modules))
    with contextlib.chdir(Path(__file__).parents[2]):
        server.ensure_running()
    return server


def fork_with(monkeypatch, *modules):
    """This test's workers have these loaded already, since a framework takes seconds to load."""
    connect = _warm_server(modules).connect_to_new_process
    monkeypatch.setattr(multiprocessing.forkserver, "connect_to_new_process", connect)


class Worker:
    def __init__(self, trace, directory, number, *arguments):
        self.number, self._trace, self._stem = number, trace, directory / str(number)
        self._process = _fork_server().Process(
            target=worker_main.main, args=(directory, number, *arguments)
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def points(self):
        """Those that it has reached, in order."""
        return [line.what for line in self._trace.lines() if line.worker == self.number]

    @property
    def stderr(self):
        path = self._stem.with_suffix(".stderr")
        return path.read_text(errors="replace") if path.exists() else ""

    def is_alive(self):
        return self._process.is_alive()

    def wait_until(self, condition, what):
        """Fails at once if the worker exits first."""
        wait_until(lambda: condition() or not self._process.is_alive(), what)
        assert condition(), f"Worker {self.number} exited before {what}.\n{self.stderr}"
        return self

    def wait_at(self, point):
        return self.wait_until(lambda: point in self.points, repr(point))

    def release(self):
        """Lets it go on from its `hold_at`."""
        self._stem.with_suffix(".released").touch()

    def signal(self, number):
        assert self._process.is_alive(), f"Worker {self.number} has exited.\n{self.stderr}"
        os.kill(self.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.work_until_killed()

    def is_frozen(self):
        states = []
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with contextlib.suppress(OSError):
                states.append((thread / "stat").read_text().rpartition(")")[2].split()[0])
        return set(states) == {"T"}

    def thaw(self):
        self.signal(signal.SIGCONT)

    def exit_code(self):
        self._process.join(PATIENCE_S)
        assert self._process.exitcode is not None, f"Worker {self.number} did not exit."
        return self._process.exitcode

    def work_until_killed(self):
        assert self.exit_code() == -signal.SIGKILL, f"It was not killed.\n{self.stderr}"

    def result(self):
        """Waits for it to exit, then returns or raises what `outlast.run` did there."""
        assert self.exit_code() == 0, f"It exited with {self.exit_code()}.\n{self.stderr}"
        value, error = pickle.loads(self._stem.with_suffix(".outcome").read_bytes())
        if error:
            raise error
        return value

    def close(self):
        if self._process.is_alive():
            self._process.kill()
        self._process.join()
        self._process.close()
