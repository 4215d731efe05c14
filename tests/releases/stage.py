"""A store in the current directory, with the programs that use it and their scripted model."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from shutil import copy

import apsw
import psycopg

import outlast
import tests.conftest  # noqa: F401  It keeps the frameworks from reporting to anyone.
from tests.releases.fixture import HERE
from tests.support.model_server import ModelServer
from tests.support.worker import wait_until

CWD = "/proc/self/cwd"
"""For where outlast stores an absolute path. This path is right on every machine."""


def run(target, id, /, *flags, **input):
    """The words of the command."""
    return "run", target, "--id", id, "--input", json.dumps(input), *flags


@contextlib.contextmanager
def stage_for(subject, store):
    for app in HERE.glob("apps/*.py"):
        copy(app, ".")
    with (
        ModelServer(getattr(subject, "script", None)) as model,
        outlast.sync.connect(store, workdir="work") as client,
    ):
        yield Stage(store, client, os.environ | model.env)


class Stage:
    def __init__(self, store, client, env):
        self.store, self.client, self._env = store, client, env
        self.is_imported = store == "imported"

    def _start(self, words, **options):
        (verb, *rest), flags = words, ("--store", self.store, "--workdir", "work")
        command = sys.executable, "-m", "outlast", verb, *flags, *rest
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=self._env, **options)

    def do(self, *words, exits=0):
        """Gives what the command printed."""
        with self._start(words, stdout=subprocess.PIPE) as process:
            printed = process.stdout.read()
        assert process.returncode == exits, (words, printed.decode())
        return printed

    @contextlib.contextmanager
    def running(self, *words):
        """The command gets SIGKILL at the end of the block."""
        with self._start(words) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def held_at(self, gate, words):
        Path(f"gate-{gate}").touch()
        with self.running(*words) as process:
            wait_until((reached := Path(f"at-{gate}")).exists, f"the gate {gate}")
            yield process
        reached.unlink()

    def kill_at(self, gate, words):
        with self.held_at(gate, words):
            pass

    def wait_for(self, status, *ids):
        wait_until(lambda: {*ids} <= {run.id for run in self.client.list(status)}, (status, ids))

    def until_waiting(self, words, *ids):
        with self.running(*words):
            self.wait_for("waiting", *ids)

    def tell(self, id, until="waiting"):
        """Sends the signal `word`, and waits until the run has gone on to this status."""
        handle = self.client.get(id)
        before = handle.state().checkpoint
        handle.signal("word")

        def has_gone_on():
            state = handle.state()
            return state.status == until and state.checkpoint > before

        wait_until(has_gone_on, (id, until))

    def sql(self, statement):
        """Changes the store behind outlast's back."""
        if "://" in self.store:
            connection = psycopg.connect(self.store, autocommit=True)
        else:
            connection = apsw.Connection(f"{self.store}/store.db")
        with contextlib.closing(connection):
            connection.execute(statement)

    def pending(self, id, name=None):
        """The ID of the run's last pending call, or of its last with this name."""
        calls = self.client.get(id).state().pending
        return [call.call for call in calls if name in (None, call.name)][-1]

    def states(self):
        """As `show --json` gives them, without what depends on when and where it is asked."""
        found = [self.client.get(run.id).state() for run in self.client.list()]
        varying = {"next": True, "pending": {"__all__": {"age_s"}}}
        return {state.id: state.model_dump(mode="json", exclude=varying) for state in found}
