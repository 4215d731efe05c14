"""A real `outlast serve` process, on a loopback port."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import httpx

from tests.support.worker import PATIENCE_S, wait_until


def route(id, verb=""):
    return f"/v1/runs/{quote(id, safe='')}{verb and f'/{verb}'}"


class Served:
    """With `token=None` the server makes one. `environment` may be added to before it starts."""

    def __init__(
        self, directory, app_path, store=None, *flags, token="test-token", read_token="read-token"
    ):
        self.directory = Path(directory)
        self.store, self.workdir = store or self.directory / "store", self.directory / "work"
        self.token, self.read_token = token, read_token
        self.environment = {"OUTLAST_TOKEN": token or "", "OUTLAST_READ_TOKEN": read_token or ""}
        self.port, self.url, self.process = 0, None, None
        self._arguments = [*([app_path] if app_path else []), *flags]
        self._stderr = self.directory / f"serve-{id(self)}.txt"
        self.environment["PYTHONFAULTHANDLER"] = "1"
        self.http = httpx.Client(trust_env=False, timeout=PATIENCE_S)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, kind=None, *_):
        if kind and issubclass(kind, httpx.TimeoutException):
            self.process.send_signal(signal.SIGABRT)  # It prints where each of its threads is.
            self.process.wait()
            print(self.stderr)
        self.kill()
        self.http.close()

    @property
    def stderr(self):
        """Of the latest start."""
        return self._stderr.read_text(errors="replace")

    def start(self):
        """Returns once it listens: on the same port as before, if it has had one."""
        places = ["--store", self.store, "--workdir", self.workdir, "--port", self.port]
        command = [sys.executable, "-m", "outlast", "serve", *self._arguments, *places]
        # A fixture that outlives one test starts before the settings are cleared for it.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OUTLAST_", "PG"))}
        with self._stderr.open("wb") as stderr:
            self.process = subprocess.Popen(
                [*map(str, command)],
                cwd=self.directory,
                env=inherited | self.environment,
                stdin=subprocess.DEVNULL,
                stderr=stderr,
            )
        return self.follow_link()

    def follow_link(self):
        """The latest that it has printed: with port 0, a reload picks another port."""
        link = r"The console is at (http://[^/]+:(\d+))/(?:\S*token=(\S+))?.*\n"
        url, port, token = self.wait_until(lambda: re.findall(link, self.stderr), "it listened")[-1]
        self.url, self.port, self.token = url, int(port), token or self.token
        self.http.base_url = self.url
        self.http.headers["Authorization"] = f"Bearer {self.token}"
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def wait_for(self, id, status):
        """Gives the state that had this status."""

        def reached():
            state = self.http.get(route(id)).json()
            return state.get("status") == status and state

        return self.wait_until(reached, f"{id} was {status}")

    def wait_until(self, condition, what="the condition held"):
        def held():
            found = condition()
            assert found or self.process.poll() is None, f"It ended before {what}."
            return found

        try:
            return wait_until(held, f"the moment when {what}")
        except AssertionError as error:
            error.add_note(self.stderr)
            raise
