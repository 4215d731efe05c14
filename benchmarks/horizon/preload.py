"""Imported by the fork server, so that no attempt spends seconds on imports."""

import gc

import anyio._backends._asyncio  # noqa: F401
import genai_prices.data  # noqa: F401
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import benchmarks.horizon.ways  # noqa: F401

# The framework imports much of the SDK only when a model is made. This one is never called.
OpenAIChatModel("unused", provider=OpenAIProvider(base_url="http://127.0.0.1", api_key="unused"))
gc.freeze()
