"""Workers that fork from a process which has the OpenAI and MCP SDKs loaded already."""

import pytest

from tests.support.worker import fork_with

_LOADED = [
    "agents",
    "agents.mcp",
    "mcp.server",
    "openai.resources",
    "genai_prices.data",
    "tests.support.fork_server",
]


@pytest.fixture(autouse=True)
def warm_workers(monkeypatch):
    fork_with(monkeypatch, *_LOADED)
