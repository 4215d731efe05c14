"""Pydantic AI's own conformance suites, for durable engines and for workspace backends."""

import functools
import itertools
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from mcp.server.mcpserver import MCPServer
from pydantic_ai.capabilities import MCP
from pydantic_ai.capabilities.conformance import CALLS
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

import outlast
from outlast.integrations.pydantic_ai import OutlastDurability
from outlast.integrations.pydantic_ai.workspace import Sandbox
from tests.support.world import needs_sandbox


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _scratch_store(tmp_path, monkeypatch, _no_outside_settings):
    monkeypatch.setenv("OUTLAST_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("OUTLAST_WORKDIR", str(tmp_path / "work"))


class Engine:
    """Recovers a run by forking it at a checkpoint, which replays the calls up to there."""

    name = "outlast"

    def __init__(self):
        self.forks = itertools.count()

    def durability(self):
        return OutlastDurability()

    async def run(self, agent, prompt):
        @outlast.task(name="suite")
        async def task():
            return (await agent.run(prompt)).output

        self.task = task
        return await self.finish("first")

    async def recover(self, run, *, after=None):
        id = f"fork-{next(self.forks)}"
        async with outlast.connect() as client:
            first = await client.get(run.id)
            last_kept = (await first.state()).outputs[:after][-1]
            await first.fork(last_kept.checkpoint, id)
        return await self.finish(id)

    async def finish(self, id):
        async with outlast.connect() as client:
            try:
                output = await client.run(self.task(), id=id)
            except Exception as error:
                output = error
            state = await (await client.get(id)).state()
        return EngineRun(id, output, units=[output.name for output in state.outputs])


def on_the_official_server(directory):
    """The suite builds its MCP case on FastMCP's server, which is not installed."""
    server = MCPServer("extra", instructions="Extra server instructions.")
    server.add_tool(lambda: "extra", name="extra_tool")
    return [MCP(local=MCPToolset(server, id="extra"))]


class TestDurableEngine(DurableEngineSuite):
    cases = CALLS | {"MCP": replace(CALLS["MCP"], build=on_the_official_server)}

    @pytest.fixture
    def engine(self):
        return Engine()


NOT_FOR_A_RUN = {
    # Every process that a command started is gone before its snapshot.
    "test_a_backend_attached_by_ref_reaches_a_detached_process",
    # It reads what a cancelled command wrote, and that is rolled back.
    "test_cancellation_stops_foreground_work",
    # Optional: they are for an environment that is made on first use, and can be destroyed.
    "test_concurrent_first_use_shares_one_environment",
    "test_destroying_environment_during_command_raises_unavailable",
    "test_attaching_to_a_destroyed_environment_raises_unavailable",
}
PERMISSIONS = "test_permission_denied_uses_builtin_error"


def in_a_run(test):
    @functools.wraps(test)
    async def as_a_task(self, **fixtures):
        @outlast.task(name="suite")
        async def task():
            await test(self, **fixtures)

        async with outlast.connect() as client:
            await client.run(task(), id="run")

    return as_a_task


def as_an_ordinary_user(self, request):
    """No permission binds root, so the same test runs again under another ID."""
    unshare = ["unshare", "--map-user=1000", "--map-group=1000"]
    command = [*unshare, sys.executable, "-m", "pytest", "-q", request.node.nodeid]
    temporary = f"--basetemp={request.getfixturevalue('tmp_path') / 'inner'}"
    ran = subprocess.run([*command, temporary], cwd=request.config.rootpath, capture_output=True)
    assert b"1 passed" in ran.stdout, ran.stdout


def each_in_a_run(suite):
    for name, test in vars(WorkspaceBackendSuite).items():
        if name.startswith("test_"):
            setattr(suite, name, None if name in NOT_FOR_A_RUN else in_a_run(test))
    if os.geteuid() == 0:
        setattr(suite, PERMISSIONS, as_an_ordinary_user)
    return suite


@pytest.mark.long
@needs_sandbox
@each_in_a_run
class TestWorkspaceBackend(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self):
        return Sandbox()

    @pytest.fixture
    def attach_backend(self):
        return lambda ref: Sandbox()
