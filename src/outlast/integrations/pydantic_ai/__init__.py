"""Pydantic AI agents that survive crashes: add `OutlastDurability()` to their capabilities."""

from outlast.integrations.pydantic_ai.capability import OutlastDurability

__all__ = ["OutlastDurability"]
