"""Durability for the OpenAI Agents SDK."""

from outlast.integrations.openai_agents.runner import durable
from outlast.integrations.openai_agents.workspace import Workspace

__all__ = ["Workspace", "durable"]
