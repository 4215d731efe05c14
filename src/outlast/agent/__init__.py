"""The built-in coding agent. Importing it loads Pydantic AI, which takes about a second."""

from outlast.agent.coding import coding_agent

__all__ = ["coding_agent"]
