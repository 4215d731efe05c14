"""Copies of a user's agents whose models, tools and handoffs are recorded."""

import copy
from functools import partial
from typing import Any

from agents import Agent, Handoff, Model, RunContextWrapper, Tool, handoff
from agents.sandbox import SandboxAgent

from outlast.integrations.openai_agents.function_tools import recorded_names
from outlast.integrations.openai_agents.mcp_servers import raising_errors
from outlast.integrations.openai_agents.models import durable_model
from outlast.integrations.openai_agents.progress import Progress
from outlast.integrations.openai_agents.tools import durable_tool
from outlast.state.errors import UsageError

_ORIGINAL = "_outlast_original"


class AgentCopies:
    """The copies for one `Runner.run`. The originals, which other runs share, are never changed."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._made: dict[int, Agent[Any]] = {}

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        """The copy of an agent, which is made on first use."""
        agent = getattr(agent, _ORIGINAL, agent)  # A result's `last_agent` may come back.
        if id(agent) not in self._made:
            self._made[id(agent)] = self._make(agent)
        return self._made[id(agent)]

    def _make(self, agent: Agent[Any]) -> Agent[Any]:
        if isinstance(agent, SandboxAgent):
            raise UsageError(
                f"{agent.name} is a SandboxAgent, whose files no checkpoint would hold. "
                "Use an Agent with ShellTool(executor=Workspace())."
            )
        duplicate = copy.copy(agent)
        if isinstance(agent.model, Model):
            duplicate.model = durable_model(agent.model, self._progress)
        duplicate.handoffs = [self._handoff(target) for target in agent.handoffs]
        vars(duplicate).update({_ORIGINAL: agent, "get_all_tools": partial(self._tools, duplicate)})
        return duplicate

    def _handoff(self, target: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
        original = target if isinstance(target, Handoff) else handoff(target)

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.of(await original.on_invoke_handoff(context, arguments))

        durable = copy.copy(original)
        durable.on_invoke_handoff = invoke
        return durable

    async def _tools(
        self, duplicate: Agent[Any], run_context: RunContextWrapper[Any]
    ) -> list[Tool]:
        """Lists an agent's tools as durable ones. The SDK calls this at the start of each turn."""
        duplicate.mcp_servers = [
            raising_errors(s) for s in getattr(duplicate, _ORIGINAL).mcp_servers
        ]
        tools = await type(duplicate).get_all_tools(duplicate, run_context)
        self._progress.agent, self._progress.recorded_as = duplicate.name, recorded_names(tools)
        return [durable_tool(tool, self._progress) for tool in tools]
