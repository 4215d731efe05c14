"""Model calls as steps: what is retried, what is charged, and what is shown."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables import ensure_config
from langchain_core.tracers.context import register_configure_hook

import outlast
from outlast.integrations._common import models
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.integrations._common.sync_async import blocking_if, maybe_await
from outlast.integrations.langgraph.tools import definition_behind
from outlast.integrations.langgraph.turns import from_turn, to_turn
from outlast.runtime.integration import expect
from outlast.state.conversation import ModelTurn


def _is_transient(error: BaseException) -> bool | float:
    # LangChain calls every 429 retryable, also the one that says the account is out of credit.
    spent = getattr(error, "code", None) == "insufficient_quota"
    retryable = getattr(error, "is_retryable", False) is True
    return models.is_transient_client_error(error) or (retryable and not spent)


MODEL_RETRY = models.model_retry(_is_transient)


def model_step_name() -> str:
    """The name of the step that records the current agent's model calls."""
    return f"{ensure_config()['metadata'].get('lc_agent_name') or 'agent'}.model"


async def ask_model(
    request: ModelRequest[Any], handler: Callable[..., Any], retry: outlast.Retry, *, blocks: bool
) -> Any:
    """Calls the model as a step, and returns its reply as a replay would."""

    async def take_turn() -> ModelTurn:
        with metered(shown=True):
            turn = to_turn(request, await maybe_await(handler(request)))
        names = {
            tool.name: definition.name
            for tool in request.tools
            if not isinstance(tool, dict) and (definition := definition_behind(tool, blocks=blocks))
        }
        expect([names.get(call.name, call.name) for call in turn.reply.tool_calls])
        return turn

    # By order alone: a new prompt, model or tool must not strand a run.
    body = blocking_if(take_turn, blocks=blocks)
    step = outlast.step(body, name=model_step_name(), match=(), retry=retry)
    return from_turn(request, await retry_if_interrupted(lambda: maybe_await(step())))


@dataclass(eq=False)
class _Meter(BaseCallbackHandler):
    """Charges every model call inside a step, those of other middleware too."""

    shown: bool
    run_inline = raise_error = True

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        self._show(chunk.text if chunk else token, kwargs)

    def on_stream_event(self, event: Any, **kwargs: Any) -> None:
        delta = event.get("delta") or {}
        if delta.get("type") == "text-delta":
            self._show(delta["text"], kwargs)

    def _show(self, text: object, details: dict[str, Any]) -> None:
        if self.shown and isinstance(text, str) and "nostream" not in (details.get("tags") or ()):
            models.show_token(str(text))

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for choices in response.generations:
            message: Any = getattr(choices[0], "message", None) if choices else None
            if usage := getattr(message, "usage_metadata", None):
                about = {**(response.llm_output or {}), **message.response_metadata}
                model = about.get("model_name") or about.get("model")
                cached = usage.get("input_token_details", {}).get("cache_read") or 0
                usd = models.price_of(model, usage["input_tokens"], usage["output_tokens"], cached)
                models.charge(model, usage["total_tokens"], usd)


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
