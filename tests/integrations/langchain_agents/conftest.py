import contextlib
import functools
import multiprocessing.forkserver

import pytest

from tests.integrations.langchain_agents import app
from tests.support.fixtures import world as world
from tests.support.model_server import ModelServer, replies


@functools.cache
def _warm_server(root):
    server = multiprocessing.forkserver.ForkServer()
    server.set_forkserver_preload(["tests.integrations.langchain_agents.warm"])
    with contextlib.chdir(root):
        server.ensure_running()
    return server


@pytest.fixture
def model(monkeypatch):
    with ModelServer(replies()) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def work(world, model, monkeypatch, pytestconfig):
    """Starts a worker, forked warm. Options in capitals become its variables."""
    connect = _warm_server(pytestconfig.rootpath).connect_to_new_process
    monkeypatch.setattr(multiprocessing.forkserver, "connect_to_new_process", connect)

    def work(run, kill_at=None, hold_at=None, **variables):
        prepare = functools.partial(app.configure, model.env | variables)
        return world.worker(run, kill_at=kill_at, hold_at=hold_at, prepare=prepare)

    return work
