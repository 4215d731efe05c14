"""Workers that fork from a process which has the OpenAI and MCP SDKs loaded already."""

import contextlib
import functools
import multiprocessing.forkserver
from pathlib import Path

import pytest

_LOADED = [
    "agents",
    "agents.mcp",
    "mcp.server",
    "openai.resources",
    "genai_prices.data",
    "tests.support.fork_server",
]


@functools.cache
def _server():
    server = multiprocessing.forkserver.ForkServer()
    server.set_forkserver_preload(_LOADED)
    with contextlib.chdir(Path(__file__).parents[2]):  # It finds `tests` only in its directory.
        server.ensure_running()
    return server


@pytest.fixture(autouse=True)
def warm_workers(monkeypatch):
    connect = _server().connect_to_new_process
    monkeypatch.setattr(multiprocessing.forkserver, "connect_to_new_process", connect)
