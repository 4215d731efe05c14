"""Decorators, replay, effects, the worker and the client."""
