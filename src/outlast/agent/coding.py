"""Puts the coding agent together, as a task."""

import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

import pydantic_ai
from pydantic_ai import Agent, Tool
from pydantic_ai.capabilities import Caching
from pydantic_ai.models import Model

import outlast
from outlast.agent import messages, prompts, surroundings
from outlast.agent.access import check_network, network_flags, variables
from outlast.agent.ask_user import ASK_USER
from outlast.agent.boundaries import Boundaries, recorded_network
from outlast.agent.files import edit_file, read_file, write_file
from outlast.agent.loop import NAME, run_agent
from outlast.agent.model import load_model
from outlast.agent.rewind import REWIND
from outlast.agent.services import service_tools
from outlast.agent.shell import shell_tool
from outlast.agent.supervision import Supervision
from outlast.integrations.pydantic_ai import OutlastDurability
from outlast.runtime.integration import let_workers_remake, read_history, sandbox_backend
from outlast.sandbox.allow_list import checked_network
from outlast.state.errors import UsageError
from outlast.state.history import History

_REMADE_BY_WORKERS = "outlast.agent"
_MALFORMED_REPLIES = 10  # in a row, before the run fails

_Tools = Sequence[Callable[..., Any] | Tool[Any]]


def coding_agent(
    model: Model | str,
    tools: Sequence[Callable[..., Any] | Tool[Any]] = (),
    *,
    network: bool | Sequence[str] = False,
    env: Sequence[str] = (),
    name: str | None = None,
) -> outlast.Task[..., str]:
    """The built-in coding agent, as a task that takes a `goal` and returns the model's answer.

    `model` is a Pydantic AI model or its name, and may differ when a run resumes. `tools` are
    further tools: steps, effects, or plain functions, which count as effects. `network` lets
    commands and services reach the network, or only the hosts that it lists. `env` names the
    variables that they may see, whose values are masked in output.

    Given a model's name and neither `tools` nor `name`, it is the task `outlast.agent`, which
    any `outlast worker` can make again. Otherwise it is called `name`, or else `agent`.
    """
    if name == _REMADE_BY_WORKERS:
        raise UsageError(f"The name {name!r} is for the agent that workers make. Choose another.")
    pydantic_ai.BANNER_ENABLED = False  # and with it the check for new versions
    loaded = load_model(model)
    hosts, values = checked_network(network), variables(env)
    own: _Tools = [shell_tool(hosts, values), read_file, write_file, edit_file, REWIND, ASK_USER]
    services = service_tools(hosts, values)
    # A service needs Linux. A program with a tool of one of these names keeps its own.
    if sys.platform != "linux" or _names(services) & _names(tools):
        services = []
    agent = _build(loaded, [*own, *services], tools)

    async def run(goal: str) -> str:
        # Fixed at the run's creation, so reading it needs no record.
        created = read_history(lambda history: history.created)
        opening = prompts.opening(goal, created.constraints)
        facts = surroundings.describe(
            sandbox_backend(), created.sandbox, hosts, values, services=bool(services)
        )
        instructions = prompts.instructions(facts)
        async with agent:
            return await run_agent(agent, loaded, instructions, opening, Boundaries(loaded, hosts))

    plain = isinstance(model, str) and not tools and name is None
    task = outlast.task(run, name=_REMADE_BY_WORKERS if plain else name or NAME)
    task.reopens_on = messages.SIGNAL
    if plain:
        settings = {"model": model, "network": hosts, "env": list(env)}
        flags = network_flags(hosts) + [word for each in env for word in ("--env", each)]
        command = shlex.join(["outlast", "agent", "--model", str(model), *flags])
        let_workers_remake(
            task, settings, command, lambda run: check_network(recorded_network(run), hosts)
        )
    return task


def agent_for_command(
    model: str, network: bool | Sequence[str], env: Sequence[str] | None, run: History | None
) -> outlast.Task[..., str]:
    """The agent that `outlast agent` describes. A flag that is left out stays as `run` has it."""
    if run:
        # The first release let a refused command overwrite the setting, so the record comes first.
        recorded = recorded_network(run)
        network = network or (run.settings.get("network", False) if recorded is None else recorded)
        env = run.settings.get("env") if env is None else env
    return coding_agent(model, network=network, env=[name for name in env or () if name])


def _names(tools: _Tools) -> set[str]:
    return {
        tool.name if isinstance(tool, Tool) else getattr(tool, "__name__", "") for tool in tools
    }


def _build(model: Model, own: _Tools, added: _Tools) -> Agent[Boundaries, str]:
    try:
        return Agent(
            model,
            name=NAME,
            deps_type=Boundaries,
            tools=[*own, *added],
            retries=_MALFORMED_REPLIES,
            capabilities=[Caching(), Supervision(own_tools=_names(own)), OutlastDurability()],
        )
    except pydantic_ai.UserError as error:
        raise UsageError(f"The agent cannot use these tools: {error}") from None
