"""Charges the requests that LangChain's models make inside a step, and shows their tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from outlast.integrations._common.models import show_token
from outlast.integrations._common.spending import charge, price_of


@dataclass(eq=False)
class _Meter(BaseCallbackHandler):
    """Charges every model call inside a step, those of other middleware too."""

    shown: bool
    run_inline = raise_error = True
    _caches_for_an_hour = False

    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        contents = [message.content for batch in messages for message in batch]
        self._caches_for_an_hour = _asks_for_an_hour([kwargs.get("invocation_params"), contents])

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        self._show(chunk.text if chunk else token, kwargs)

    def on_stream_event(self, event: Any, **kwargs: Any) -> None:
        delta = event.get("delta") or {}
        if delta.get("type") == "text-delta":
            self._show(delta["text"], kwargs)

    def _show(self, text: object, details: dict[str, Any]) -> None:
        if self.shown and isinstance(text, str) and "nostream" not in (details.get("tags") or ()):
            show_token(str(text))

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for choices in response.generations:
            message: Any = getattr(choices[0], "message", None) if choices else None
            if usage := getattr(message, "usage_metadata", None):
                about = {**(response.llm_output or {}), **message.response_metadata}
                model = about.get("model_name") or about.get("model")
                counts = usage["input_tokens"], usage["output_tokens"]
                usd = price_of(model, *counts, **_cache_counts(usage, self._caches_for_an_hour))
                charge(model, usage["total_tokens"], usd)


def _asks_for_an_hour(request: object) -> bool:
    """Whether any part of a request asks Anthropic to cache it for an hour, which costs more."""
    if isinstance(request, dict):
        return request.get("ttl") == "1h" or any(map(_asks_for_an_hour, request.values()))
    return isinstance(request, list) and any(map(_asks_for_an_hour, request))


def _cache_counts(usage: dict[str, Any], for_an_hour: bool) -> dict[str, int]:
    """The tokens that were read from the provider's cache, and written to it."""

    def count(*endings: str) -> int:  # OpenAI's names begin with the service tier.
        details = usage.get("input_token_details", {})
        return sum(tokens or 0 for name, tokens in details.items() if name.endswith(endings))

    hourly = count("ephemeral_1h_input_tokens")
    if not (writes := hourly + count("ephemeral_5m_input_tokens")):
        # Only Anthropic splits its writes by lifetime, and LangChain drops that from a stream.
        writes = count("cache_creation")
        hourly = writes if for_an_hour else 0
    return {
        "cache_read_tokens": count("cache_read"),
        "cache_write_tokens": writes,
        "cache_write_1h_tokens": hourly,
    }


_meter: ContextVar[_Meter | None] = ContextVar("outlast_meter", default=None)
register_configure_hook(_meter, inheritable=False)


@contextmanager
def metered(*, shown: bool) -> Iterator[None]:
    """Charges a step's model calls to the budget, and logs their tokens if `shown`."""
    token = _meter.set(_Meter(shown))
    try:
        yield
    finally:
        _meter.reset(token)
