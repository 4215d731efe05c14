"""Puts the coding agent together, as a task."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

import pydantic_ai
from pydantic_ai import Agent, Tool
from pydantic_ai.capabilities import Caching
from pydantic_ai.models import Model

import outlast
from outlast.agent import messages, prompts
from outlast.agent.ask_user import ASK_USER
from outlast.agent.boundaries import Boundaries, check_network, recorded_network
from outlast.agent.files import edit_file, read_file, write_file
from outlast.agent.loop import NAME, run_agent
from outlast.agent.model import load_model
from outlast.agent.rewind import REWIND
from outlast.agent.shell import shell_tool
from outlast.agent.supervision import Supervision
from outlast.integrations.pydantic_ai import OutlastDurability
from outlast.runtime.integration import let_workers_remake, read_history
from outlast.state.errors import UsageError
from outlast.state.history import History

_REMADE_BY_WORKERS = "outlast.agent"
_MALFORMED_REPLIES = 10  # in a row, before the run fails


def coding_agent(
    model: Model | str,
    tools: Sequence[Callable[..., Any] | Tool[Any]] = (),
    *,
    network: bool = False,
    env: Sequence[str] = (),
    name: str | None = None,
) -> outlast.Task[..., str]:
    """The built-in coding agent, as a task that takes a `goal` and returns the model's answer.

    `model` is a Pydantic AI model or its name, and may differ when a run resumes. `tools` are
    further tools: steps, effects, or plain functions, which count as effects. `network` lets
    shell commands reach the network, and `env` names the variables that they may see.

    Given a model's name and neither `tools` nor `name`, it is the task `outlast.agent`, which
    any `outlast worker` can make again. Otherwise it is called `name`, or else `agent`.
    """
    if name == _REMADE_BY_WORKERS:
        raise UsageError(f"The name {name!r} is for the agent that workers make. Choose another.")
    pydantic_ai.BANNER_ENABLED = False  # and with it the check for new versions
    loaded = load_model(model)
    own = (shell_tool(network, env), read_file, write_file, edit_file, REWIND, ASK_USER)
    agent = _build(loaded, [*own, *tools], network)

    async def run(goal: str) -> str:
        # Fixed at the run's creation, so reading them needs no record.
        constraints = read_history(lambda history: history.created.constraints)
        opening = prompts.opening(goal, constraints)
        async with agent:
            return await run_agent(agent, loaded, opening, Boundaries(loaded, network))

    plain = isinstance(model, str) and not tools and name is None
    task = outlast.task(run, name=_REMADE_BY_WORKERS if plain else name or NAME)
    task.reopens_on = messages.SIGNAL
    if plain:
        settings = {"model": model, "network": network, "env": list(env)}
        flags = ["--network"] * network + [word for each in env for word in ("--env", each)]
        command = shlex.join(["outlast", "agent", "--model", str(model), *flags])
        let_workers_remake(
            task, settings, command, lambda run: check_network(recorded_network(run), network)
        )
    return task


def agent_for_command(
    model: str, network: bool, env: Sequence[str] | None, run: History | None
) -> outlast.Task[..., str]:
    """The agent that `outlast agent` describes. A flag that is left out stays as `run` has it."""
    if run:
        # The first release let a refused command overwrite the setting, so the record comes first.
        recorded = recorded_network(run)
        network = network or (run.settings.get("network", False) if recorded is None else recorded)
        env = run.settings.get("env") if env is None else env
    return coding_agent(model, network=network, env=[name for name in env or () if name])


def _build(
    model: Model, tools: Sequence[Callable[..., Any] | Tool[Any]], network: bool
) -> Agent[Boundaries, str]:
    try:
        return Agent(
            model,
            name=NAME,
            deps_type=Boundaries,
            instructions=prompts.instructions(network),
            tools=tools,
            retries=_MALFORMED_REPLIES,
            capabilities=[Caching(), Supervision(), OutlastDurability()],
        )
    except pydantic_ai.UserError as error:
        raise UsageError(f"The agent cannot use these tools: {error}") from None
