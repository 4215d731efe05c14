"""The calls with which `memory` embeds texts, and searches by meaning."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from outlast.runtime.builtins.embedders import Embedder
from outlast.runtime.calls.current import required_frame
from outlast.runtime.calls.decorators import step
from outlast.state.errors import BadValue
from outlast.store.facts import Facts
from outlast.store.vectors import Embedding

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

BATCH = 32
"""The most facts that one call embeds."""


def retrying(fn: F, name: str, match: tuple[str, ...], embedder: Embedder) -> F:
    """Makes `fn` a step with the embedder's rule for retries."""
    return step(fn, name=name, match=match, retry=embedder.retry)


async def embed(
    namespace: str, texts: list[str], embedder: Embedder, *, is_query: bool = False
) -> list[Embedding]:
    """Call it in a step. Nothing is paid for unless the store can use it."""
    await _with_facts(lambda facts: facts.vectors.enable())
    model, sample, vectors = await embedder.embed(texts, is_query=is_query)
    space = await _with_facts(lambda facts: facts.vectors.space(namespace, model, sample))
    return [Embedding(space, vector) for vector in vectors]


async def search(
    namespace: str, query: str, limit: int, embedder: Embedder
) -> list[tuple[str, bytes]]:
    """Embeds the query, and any facts that this model has not seen, and then ranks them."""
    if not (query.strip() and limit):
        return []
    embed_query = retrying(_embed_query, "memory.embed_query", ("namespace", "query"), embedder)
    # The first vector may be replayed from before a deploy that changed the model.
    for _ in range(2):
        embedding = Embedding(*await embed_query(namespace, query, embedder))
        if await _fill_space(namespace, embedding.space, embedder):
            break
    else:
        raise BadValue(
            f"embed={embedder.name} gives different vectors for one text, so they cannot be "
            "compared. Have it use one model, and embed each text by itself."
        )
    return await _with_facts(lambda f: f.search_by_meaning(namespace, query, embedding, limit))


async def _embed_query(namespace: str, query: str, embedder: Embedder) -> tuple[int, bytes]:
    [(space, vector)] = await embed(namespace, [query], embedder, is_query=True)
    return space, vector


async def _fill_space(namespace: str, space: int, embedder: Embedder) -> bool:
    """Gives every fact a vector in the space. False if the embedder's vectors belong to another."""
    embed_facts = retrying(_embed_facts, "memory.embed_facts", ("namespace",), embedder)
    count: int | None = BATCH
    while count == BATCH:
        count = await embed_facts(namespace, space, embedder)
    return count is not None


async def _embed_facts(namespace: str, space: int, embedder: Embedder) -> int | None:
    """Returns how many facts it embedded, or None if their vectors are not of this space."""
    lacking = await _with_facts(
        lambda facts: [(f.key, f.value, f.text()) for f in facts.to_embed(namespace, space, BATCH)]
    )
    if not lacking:
        return 0
    keys, values, texts = zip(*lacking, strict=True)
    embeddings = await embed(namespace, [*texts], embedder)
    embedded = [*zip(keys, values, embeddings, strict=True)]
    # These change no fact, so they need not wait for a workspace step around them to commit.
    await _with_facts(lambda facts: facts.vectors.add(namespace, embedded))
    return len(embedded) if embeddings[0].space == space else None


async def _with_facts(work: Callable[[Facts], T]) -> T:
    execution = required_frame("memory()").execution
    return await execution.use_store(partial(work, execution.store.facts), slow=True)
