"""Records every `Runner.run` of a task, the SDK's own nested ones too."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agents import Agent, Model, RunConfig, RunResult, RunResultStreaming, RunState

import outlast
from outlast.integrations._common.models import MODEL_RETRY
from outlast.integrations._common.options import Options
from outlast.integrations._common.tools import UNMARKED, Mark
from outlast.integrations.openai_agents._compat import (
    AgentRunner,
    get_default_agent_runner,
    set_default_agent_runner,
)
from outlast.integrations.openai_agents.agent_copies import AgentCopies
from outlast.integrations.openai_agents.models import DurableProvider, durable_model
from outlast.integrations.openai_agents.progress import Progress
from outlast.integrations.openai_agents.sessions import RecordedSession
from outlast.runtime.integration import Limited, in_run
from outlast.state.errors import UsageError

_options: ContextVar[Options | None] = ContextVar("outlast_openai_agents", default=None)
_installing = threading.Lock()


@contextmanager
def durable(
    *, unmarked: Mark = UNMARKED, retry: outlast.Retry = MODEL_RETRY, limit: Limited = None
) -> Iterator[None]:
    """Records the agents that start in this block. Outside a run it does nothing.

    A model call is a step, budgeted, held to `limit` and retried by `retry`. A tool marked with
    `outlast.step` or `outlast.effect` keeps that mark. Any other tool is marked with `unmarked`.
    """
    if not in_run():
        yield
        return
    # `Agent.as_tool` calls `Runner` itself, so only the SDK's default runner sees every agent.
    with _installing:
        if not isinstance(runner := get_default_agent_runner(), _Runner):
            set_default_agent_runner(_Runner(runner))
    token = _options.set(Options(unmarked, retry, limit))
    try:
        yield
    finally:
        _options.reset(token)


class _Runner(AgentRunner):
    """Gives the usual runner durable agents inside `durable`, and passes other calls on.

    The inherited `run_sync` calls `run`.
    """

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **kwargs: Any) -> RunResult:
        agent, kwargs = _prepared(starting_agent, input, kwargs)
        return await self._inner.run(agent, input, **kwargs)

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **kwargs: Any
    ) -> RunResultStreaming:
        agent, kwargs = _prepared(starting_agent, input, kwargs)
        return self._inner.run_streamed(agent, input, **kwargs)


def _prepared(
    agent: Agent[Any], input: object, kwargs: dict[str, Any]
) -> tuple[Agent[Any], dict[str, Any]]:
    """The agent and the arguments to run with: durable copies inside `durable`."""
    if (options := _options.get()) is None:
        return agent, kwargs
    if isinstance(input, RunState):
        raise UsageError(
            "A RunState cannot be resumed inside durable(): its tools would bypass the ledger. "
            "Pass the input itself. The run resumes, and waits for approvals, without one."
        )
    progress = Progress(options, "model_refusal" in (kwargs.get("error_handlers") or {}))
    kwargs = {**kwargs, "run_config": _config(kwargs.get("run_config"), progress)}
    if (session := kwargs.get("session")) is not None:
        kwargs["session"] = RecordedSession(session)
    return AgentCopies(progress).of(agent), kwargs


def _config(given: RunConfig | dict[str, Any] | None, progress: Progress) -> RunConfig:
    config = copy.copy(given) if isinstance(given, RunConfig) else RunConfig(**given or {})
    config.model_provider = DurableProvider(config.model_provider, progress)
    if isinstance(config.model, Model):
        config.model = durable_model(config.model, progress)
    return config
