"""Durability for agent frameworks, one module or folder a framework."""
