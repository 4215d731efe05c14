"""Types commands, in this process or in a real one."""

import json
import os
import pty
import select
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
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"stdin": subprocess.DEVNULL, **pipes, **options}
        process = self.enter_context(subprocess.Popen([*OUTLAST, *shlex.split(line)], **options))
        self.callback(process.kill)
        return process

    def worker(self, line="waits.py"):
        process = self.start(f"worker {line}")
        read_until(process.stderr, "is ready")
        return process

    def until(self, id, status):
        wait_for(lambda: self.state(id)["status"] == status)
        return self.state(id)

    def leave_waiting(self, task, id, *more):
        """Runs a task of waits.py up to its wait, and leaves no worker."""
        self(f"run waits.py:{task} --id {id} --detach", *more)
        worker = self.worker()
        state = self.until(id, "waiting")
        worker.terminate()
        assert finished(worker).code == 143
        return state

    def at_a_keyboard(self, line):
        """The process, and the terminal that is its stdin and stderr."""
        screen, device = pty.openpty()
        process = self.start(line, stdin=device, stderr=device)
        os.close(device)
        return process, self.enter_context(open(screen, "r+b", buffering=0))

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
        assert select.select([stream], [], [], 60)[0], f"{text!r} never came: {seen.decode()}"
        chunk = os.read(stream.fileno(), 1)
        assert chunk, f"{text!r} never came: {seen.decode()}"
        seen += chunk
    return seen.decode()


def wait_for(condition):
    give_up_at = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up_at
        time.sleep(0.02)


def edit(old, new):
    text = Path("waits.py").read_text()
    assert old in text
    Path("waits.py").write_text(text.replace(old, new))


def calls():
    path = Path("calls.txt")
    return path.read_text().split() if path.exists() else []
