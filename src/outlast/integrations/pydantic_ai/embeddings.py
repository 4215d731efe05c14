"""Pydantic AI's embedding models, for `memory`. `runtime/builtins/embedders.py` loads this."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from pydantic_ai.embeddings import Embedder, EmbeddingModel, infer_embedding_model

from outlast.integrations._common.models import MODEL_RETRY
from outlast.integrations._common.spending import charge

Model = Embedder | EmbeddingModel | str

RETRY = MODEL_RETRY


def is_model(value: object) -> bool:
    return ":" in value if isinstance(value, str) else isinstance(value, Embedder | EmbeddingModel)


def name_of(model: Model) -> str:
    if isinstance(model, Embedder):
        return name_of(model.model)
    return model if isinstance(model, str) else f"{model.system}:{model.model_name}"


async def embed(model: Model, texts: list[str], is_query: bool) -> Sequence[Sequence[float]]:
    """Sends and charges for one request. Call it in a step."""
    if isinstance(model, str):
        model = _named(model, asyncio.get_running_loop())
    embedder = model if isinstance(model, Embedder) else Embedder(model)
    result = await embedder.embed(texts, input_type="query" if is_query else "document")
    if tokens := result.usage.total_tokens:
        usd = None
        with suppress(LookupError, ValueError):
            usd = float(result.cost().total_price)
        charge(result.model_name, tokens, usd)
    return result.embeddings


@lru_cache(maxsize=16)
def _named(name: str, _loop: asyncio.AbstractEventLoop) -> EmbeddingModel:
    """A model is slow to load, and its connections belong to one event loop."""
    return infer_embedding_model(name)
