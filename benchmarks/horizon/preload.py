"""Imported by the fork server, so that no attempt spends seconds on imports."""

import gc

import pydantic_ai.models.openai  # noqa: F401

import benchmarks.horizon.ways  # noqa: F401
import outlast.store.sqlite  # noqa: F401

gc.freeze()
