"""Changes to how Pydantic AI's models for OpenAI's APIs make a request inside a run."""

import copy
import operator
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai import ModelSettings
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from outlast.integrations._common.clients import LONG_TIMEOUT, has_default_timeout, is_instance
from outlast.integrations.pydantic_ai import _compat

_REQUIRES_FINISH_REASON = "openai_chat_streaming_requires_finish_reason"


def is_openai(model: object) -> bool:
    """Whether the model speaks one of OpenAI's APIs, whoever serves it."""
    return is_instance(model, "OpenAIChatModel", "OpenAIResponsesModel")


class StrictStreams(WrapperModel):
    """Raises if a Chat Completions stream has no finish reason.

    The framework would take the fragment for the reply. A profile that sets the option keeps it.
    """

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamedResponse]:
        async with _strict(self.wrapped).request_stream(*args, **kwargs) as stream:
            yield stream


def with_strict_streams(model: Model) -> Model | None:
    """The model in `StrictStreams`, or None if that would change nothing."""
    return None if _strict(model) is model else StrictStreams(model)


def _strict(model: Model) -> Model:
    """A copy of the model in which each chat model needs a finish reason, or else the model."""
    if isinstance(model, WrapperModel):
        inner = _strict(model.wrapped)
        return model if inner is model.wrapped else _copy(model, wrapped=inner)
    if isinstance(model, FallbackModel):
        models = [_strict(each) for each in model.models]
        return (
            model if all(map(operator.is_, models, model.models)) else _copy(model, models=models)
        )
    if is_instance(model, "OpenAIChatModel") and _compat.sends_finish_reason(model):
        return _copy(model, profile={_REQUIRES_FINISH_REASON: True, **model.profile})
    return model


def _copy(model: Model, **attributes: object) -> Model:
    duplicate = copy.copy(model)
    vars(duplicate).update(attributes)
    return duplicate


def with_long_timeout(settings: ModelSettings, model: object) -> ModelSettings:
    """Settings that give a reply which is not streamed enough time, unless a timeout was chosen.

    Models for Anthropic's API stream a long reply by themselves.
    """
    if not is_openai(model) or "timeout" in (getattr(model, "settings", None) or {}):
        return settings
    is_default = has_default_timeout(getattr(model, "client", None))
    return {"timeout": LONG_TIMEOUT, **settings} if is_default else settings
