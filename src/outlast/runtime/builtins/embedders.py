"""Turns what `memory` was given as `embed` into one kind of object, and checks its answers."""

import asyncio
import importlib
import inspect
import math
import os
import reprlib
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from outlast.runtime.concurrency.waiting import blocking, off_loop
from outlast.runtime.declaring.retry import ONCE, Retry
from outlast.state.errors import BadValue, UsageError
from outlast.store.vectors import unit_vector

T = TypeVar("T")

MAX_TEXT_BYTES = 8000
"""Within the 8,191 tokens at which hosted models refuse a text, in any language."""
MAX_DIMENSIONS = 16_000
"""The most that pgvector compares."""
SAMPLE_TEXT = "The quick brown fox jumps over the lazy dog."


class Embedded(NamedTuple):
    model: str
    sample: bytes
    """The vector of `SAMPLE_TEXT`, or nothing if the name says which model it is."""
    vectors: list[bytes]


@dataclass(frozen=True)
class Embedder:
    """An embedding model, or a user's function."""

    name: str
    request: Callable[[list[str], bool], Any]
    """Given texts and whether they are queries, returns their vectors or an awaitable of them."""
    retry: Retry = ONCE
    is_function: bool = False
    """A function may keep its name and change its model, so every call also embeds a sample."""

    async def embed(self, texts: list[str], *, is_query: bool = False) -> Embedded:
        texts = [*map(_sendable, texts), *[SAMPLE_TEXT] * self.is_function]
        answer = await off_loop(partial(self.request, [*texts], is_query))
        if inspect.isawaitable(answer):
            answer = _wait_on_shared_loop(answer) if blocking.get() else await answer
        vectors = _checked(self.name, answer, len(texts))
        packed = [*map(unit_vector, vectors)]
        sample = packed.pop() if self.is_function else b""
        return Embedded(f"{self.name}/{len(vectors[0])}", sample, packed)


def embedder_for(embed: Any) -> Embedder:
    if callable(embed) and not isinstance(embed, type):
        name = getattr(embed, "__name__", type(embed).__name__)
        return Embedder(name, lambda texts, _: embed(texts), is_function=True)
    # Loaded by name, as a plug-in is: the runtime itself depends on no framework.
    models = importlib.import_module("outlast.integrations.pydantic_ai.embeddings")
    if not models.is_model(embed):
        raise UsageError(
            "embed is a Pydantic AI embedding model, a name such as "
            "'openai:text-embedding-3-small', or a function from texts to vectors, "
            f"not {reprlib.repr(embed)}."
        )
    return Embedder(models.name_of(embed), partial(models.embed, embed), models.RETRY)


def _sendable(text: str) -> str:
    return text.encode(errors="replace")[:MAX_TEXT_BYTES].decode(errors="ignore")


def _checked(name: str, answer: Any, count: int) -> list[list[float]]:
    try:
        vectors = [[*map(float, vector)] for vector in answer]
    except (TypeError, ValueError, OverflowError):
        problem = reprlib.repr(answer)
    else:
        sizes = {*map(len, vectors)}
        if len(vectors) != count:
            problem = f"{len(vectors)} vectors for {count} texts"
        elif len(sizes) > 1 or not 0 < max(sizes) <= MAX_DIMENSIONS:
            problem = f"vectors of {' and '.join(map(str, sorted(sizes)))} numbers"
        elif not all(math.isfinite(math.hypot(*vector)) for vector in vectors):
            problem = "a number that is not finite"
        else:
            return vectors
    raise BadValue(
        f"embed={name} returned {problem}. It must return one vector for each text, "
        f"all with the same count of finite numbers, from 1 to {MAX_DIMENSIONS:,}."
    )


def _wait_on_shared_loop(awaitable: Awaitable[T]) -> T:
    """For `def` callers. The loop lasts, since a client's open connections are tied to it."""

    async def wait() -> T:
        blocking.set(False)
        return await awaitable

    return asyncio.run_coroutine_threadsafe(wait(), _shared_loop(os.getpid())).result()


@cache
def _shared_loop(_process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="outlast-embed", daemon=True).start()
    return loop
