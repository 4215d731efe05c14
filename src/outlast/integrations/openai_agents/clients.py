"""Finds out how a reply ended, which the SDK's models do not pass on.

Those for Chat Completions drop the finish reason, so half a reply looks whole. The one for the
Responses API raises for an incomplete reply that was not streamed, and drops its text.
"""

from collections.abc import AsyncIterator, Callable
from typing import Any

from agents import Model, OpenAIChatCompletionsModel, OpenAIResponsesModel, OpenAIResponsesWSModel
from openai import APIStatusError, AsyncOpenAI

from outlast.integrations._common.clients import LONG_TIMEOUT, has_default_timeout, is_instance
from outlast.integrations._common.model_errors import objects_to_streaming
from outlast.integrations.openai_agents import _compat
from outlast.integrations.openai_agents.streams import finish_reason_of


class Attempt:
    """Watches one request. Send it through `model`, and then read `finish_reason`, if known."""

    def __init__(self, model: Model) -> None:
        self.finish_reason: str | None = None
        if isinstance(model, OpenAIResponsesModel | OpenAIChatCompletionsModel) and not isinstance(
            model, OpenAIResponsesWSModel
        ):
            model = _compat.with_client(model, self._watched_client)
        elif is_instance(model, "LitellmModel", "AnyLLMModel"):
            model = _compat.with_chat_hook(model, self._see_chat)
        self.model = model

    def _watched_client(self, original: AsyncOpenAI) -> AsyncOpenAI:
        client: Any = original.with_options(max_retries=0)
        chat, respond = client.chat.completions.create, client.responses.create

        def with_long_timeout(request: dict[str, Any]) -> dict[str, Any]:
            slow = has_default_timeout(client) and request.get("stream") is not True
            return {"timeout": LONG_TIMEOUT, **request} if slow else request

        async def create_chat(**request: Any) -> Any:
            if request.get("stream") is True and not request.get("stream_options"):
                with_usage = {**request, "stream_options": {"include_usage": True}}
                try:
                    return self._see_chat(await chat(**with_usage))  # so that it can be charged
                except APIStatusError as error:
                    if not objects_to_streaming(error):
                        raise
            return self._see_chat(await chat(**with_long_timeout(request)))

        async def create_response(**request: Any) -> Any:
            return self._see_response(await respond(**with_long_timeout(request)))

        client.chat.completions.create, client.responses.create = create_chat, create_response
        return client  # type: ignore[no-any-return]

    def _see_response(self, response: Any) -> Any:
        if getattr(response, "status", None) == "incomplete":
            self.finish_reason, response.status = finish_reason_of(response), "completed"
        return response

    def _see_chat(self, answer: Any) -> Any:
        """Notes the finish reason of a completion, or of a stream of chunks as it is read."""
        if not hasattr(answer, "__aiter__"):
            self._see_choices(answer)
            return answer
        self.finish_reason = "error"  # until the stream says otherwise
        return _WatchedStream(answer, self._see_choices)

    def _see_choices(self, chunk: Any) -> None:
        if chunk.choices and (reason := chunk.choices[0].finish_reason):
            self.finish_reason = reason


class _WatchedStream:
    def __init__(self, stream: Any, see: Callable[[Any], None]) -> None:
        self._stream, self._see = stream, see

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            self._see(chunk)
            yield chunk
