"""One run, with its store, its scripted model, its source tree and an outside world."""

import asyncio
import os
import re
import shutil
import signal
import time

import pytest

import outlast
from tests.agent import app
from tests.agent.forking import Forked
from tests.support.model_server import OPENAI, ModelServer, replies

GOAL = "Repair the project."
_CHECKPOINT = re.compile(r"\n\n\[checkpoint \d+\]$")


class World:
    def __init__(self, directory, server):
        self.directory, self.server = directory, server
        self.source, self.workdir = directory / "source", directory / "work"
        self.source.mkdir()
        (directory / "outside").touch()
        self.kind, self.model = "coding", OPENAI
        self.id, self.worker = "run", None

    @property
    def outside(self):
        return (self.directory / "outside").read_text().splitlines()

    @property
    def results(self):
        """The tool results that the model saw last, without the checkpoints that follow them."""
        return [_CHECKPOINT.sub("", result) for result in self.server.requests[-1].results]

    def script(self, *script):
        self.server.script = replies(*script)

    def in_order(self, *answers):
        """A script that goes by the order of requests, whatever they hold."""
        remaining = iter(answers)
        self.server.script = lambda request: next(remaining)

    def run(self, task=None, **options):
        """Runs or resumes in this process."""
        task = task or getattr(app, self.kind)(self.model)
        return outlast.run(task(goal=GOAL), id=self.id, source=self.source, **options)

    def start(self, **env):
        self.worker = Forked(
            "main", [self.kind, self.model, GOAL, self.source], {**os.environ, **env}
        )

    def crash_at(self, point):
        self.start(CRASH_AT=point)
        self.wait_until_killed()

    def wait_until_killed(self):
        assert self.worker.wait() == -signal.SIGKILL

    def kill_when(self, condition):
        while not condition():
            assert self.worker.poll() is None
            time.sleep(0.01)
        self.worker.kill()
        self.wait_until_killed()

    def on_request(self, turn, action):
        """Does `action` while the worker waits for the reply of this turn, once."""
        script = self.server.script

        def interrupted(request):
            if request.turn == turn:
                self.server.script = script
                action()
            return script(request)

        self.server.script = interrupted

    def lose_working_copy(self):
        shutil.rmtree(self.workdir)

    def ask(self, verb, *arguments, **options):
        async def ask():
            async with outlast.connect() as client:
                return await getattr(await client.get(self.id), verb)(*arguments, **options)

        return asyncio.run(ask())

    def state(self):
        return self.ask("state")

    def log(self, name):
        async def read():
            async with outlast.connect() as client:
                return [line async for line in client.log(self.id) if line.name == name]

        return asyncio.run(read())

    def files(self):
        target = self.directory / "files"
        shutil.rmtree(target, ignore_errors=True)
        self.ask("files", target)
        return {
            str(path.relative_to(target)): path.read_bytes()
            for path in target.rglob("*")
            if not path.is_symlink() and path.is_file()
        }


@pytest.fixture
def world(tmp_path, monkeypatch):
    with ModelServer(replies()) as server:
        world = World(tmp_path, server)
        settings = {
            "OUTLAST_STORE": tmp_path / "store",
            "OUTLAST_WORKDIR": world.workdir,
            "OUTSIDE": tmp_path / "outside",
            "HANG": "",
            "BANK_OPEN": "",
        }
        for name, value in {**server.env, **settings}.items():
            monkeypatch.setenv(name, str(value))
        yield world
        if world.worker:
            world.worker.kill()
            world.worker.wait()
