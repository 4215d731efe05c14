"""Deep Agents that survive crashes, with the run's workspace as their sandbox."""

from outlast._extras import needing_extra

with needing_extra("deepagents"):
    from outlast.integrations.deepagents.agent import create_deep_agent
    from outlast.integrations.deepagents.sandbox import Workspace

__all__ = ["Workspace", "create_deep_agent"]
