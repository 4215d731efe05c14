"""Durability for the OpenAI Agents SDK."""

from outlast._extras import needing_extra

with needing_extra("openai-agents"):
    from outlast.integrations.openai_agents.runner import durable
    from outlast.integrations.openai_agents.workspace import Workspace

__all__ = ["Workspace", "durable"]
