"""Pydantic AI agents that survive crashes: add `OutlastDurability()` to their capabilities."""

from outlast.integrations.pydantic_ai.capability import OutlastDurability
from outlast.integrations.pydantic_ai.workspace import OutlastWorkspace

__all__ = ["OutlastDurability", "OutlastWorkspace"]
