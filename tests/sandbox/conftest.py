import fcntl
from contextlib import ExitStack

import pytest

from outlast.sandbox import Commands, Host, Services, Stop
from outlast.state.sandbox import ServiceSpec
from tests.support.sandboxes import require
from tests.workspace.bench import Bench

either = pytest.mark.parametrize("backend", ["bubblewrap", "gvisor", "none"])
isolated = pytest.mark.parametrize("backend", ["bubblewrap", "gvisor"])
WEB = "exec python3 -u -m http.server --bind 127.0.0.1 {}"


class Machine:
    """The sandboxes of one working copy, with no runtime above them."""

    def __init__(self, backend, copy, **options):
        self.copy, self.exits = copy, []
        self.host = Host(backend, copy, **options)
        self.services = Services(self.host, lambda _, message: self.exits.append(message))
        self.run = Commands(self.host, self.services).run

    def start(self, name, command, port=None, env=None, **options):
        env = self.host.secrets.reveal(env or {})
        self.services.start(ServiceSpec(name, command, port, **options), env, Stop())
        return self.services.get(name)

    def close(self):
        self.services.kill_all()
        self.host.close()


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as bench:
        yield bench


@pytest.fixture
def backend():
    return "bubblewrap"


@pytest.fixture
def machines(bench, backend):
    with ExitStack() as cleanup:

        def make(copy=None, **options):
            machine = Machine(require(backend), copy or bench.open(), **options)
            cleanup.callback(machine.close)
            return machine

        yield make


@pytest.fixture
def machine(machines):
    return machines()
