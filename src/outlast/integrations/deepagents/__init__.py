"""Deep Agents that survive crashes, with the run's workspace as their sandbox."""

from outlast.integrations.deepagents.agent import create_deep_agent
from outlast.integrations.deepagents.sandbox import Workspace

__all__ = ["Workspace", "create_deep_agent"]
