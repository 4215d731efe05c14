"""The frameworks' workspaces pass a list of hosts and secrets on to `outlast.shell`."""

from types import SimpleNamespace

import pytest
from pydantic import SecretStr

import outlast
from outlast.integrations import deepagents, openai_agents
from outlast.integrations.pydantic_ai.workspace import Sandbox
from tests.support.world import needs_sandbox

OPTIONS = {"network": ["a.test"], "env": {"KEY": SecretStr("hunter2")}}
COMMAND = "echo $KEY ${http_proxy:+proxied}"


async def in_pydantic_ai():
    return (await Sandbox(**OPTIONS).run(COMMAND, shell=True)).stdout


async def in_deep_agents():
    return (await deepagents.Workspace(**OPTIONS).aexecute(COMMAND)).output


async def in_openai_agents():
    action = SimpleNamespace(commands=[COMMAND], timeout_ms=None, max_output_length=None)
    request = SimpleNamespace(data=SimpleNamespace(action=action))
    return (await openai_agents.Workspace(**OPTIONS)(request)).output[0].stdout


@needs_sandbox
@pytest.mark.parametrize("command", [in_pydantic_ai, in_deep_agents, in_openai_agents])
def test_a_command_gets_the_proxy_and_its_secret_is_masked(command, tmp_path):
    @outlast.task
    async def work():
        return await command()

    assert outlast.run(work(), id="r", store=tmp_path) == "********** proxied\n"
