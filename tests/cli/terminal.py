"""Types commands, in this process or in a real one."""

import json
import os
import pty
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from outlast.cli import invoke

APP = Path(__file__).with_name("sample_app.py")
OUTLAST = [sys.executable, "-m", "outlast"]


@dataclass
class Result:
    code: int
    stdout: bytes
    stderr: bytes

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def err(self):
        return self.stderr.decode()

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def refused(self, *words, code=2):
        assert (self.code, self.out) == (code, ""), self.err
        assert "Traceback" not in self.err
        for word in words:
            assert word in self.err


class Terminal(ExitStack):
    def __init__(self, directory, capture):
        super().__init__()
        self._directory, self._capture = directory, capture

    def __call__(self, line, *more):
        before = set(sys.modules)
        try:
            code = invoke([*shlex.split(line.removeprefix("outlast ")), *more])
        finally:
            for name in set(sys.modules) - before:
                if str(self._directory) in str(vars(sys.modules[name]).get("__file__")):
                    del sys.modules[name]
        return Result(code, *self._capture.readouterr())

    def state(self, id):
        return self("show --json", id).json

    def start(self, line, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        process = self.enter_context(subprocess.Popen([*OUTLAST, *shlex.split(line)], **options))
        self.callback(process.kill)
        return process

    def in_a_process(self, line, **options):
        return finished(self.start(line, **options))

    def on_a_terminal(self, line):
        """What reaches the screen from stdout."""
        screen, device = pty.openpty()
        process = self.start(line, stdout=device)
        os.close(device)
        shown = b""
        with open(screen, "rb", buffering=0) as reader, suppress(OSError):
            while chunk := reader.read(4096):
                shown += chunk
        assert finished(process).code == 0
        return shown.decode()


def finished(process):
    stdout, stderr = process.communicate(timeout=120)
    return Result(process.returncode, stdout or b"", stderr or b"")


def read_until(stream, text):
    seen = b""
    while text.encode() not in seen:
        chunk = os.read(stream.fileno(), 4096)
        assert chunk, f"{text!r} never came: {seen.decode()}"
        seen += chunk
    return seen.decode()


def wait_for(condition):
    give_up_at = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up_at
        time.sleep(0.02)
