"""Streams the replies of OpenAI's APIs, where a long one would outlast the client's timeout."""

from pydantic_ai import ModelMessage, ModelResponse, ModelSettings
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models import Model, ModelRequestParameters

from outlast.integrations._common.model_errors import objects_to_streaming
from outlast.integrations.pydantic_ai.clients import StrictStreams, is_openai


def streaming(model: Model) -> Model:
    """The model, made to stream if it would not. Those for Anthropic's API do so by themselves."""
    return _Streaming(model) if is_openai(model) else model


class _Streaming(StrictStreams):
    """Reads a stream to its end, and returns the reply as if it had come in one piece."""

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = messages, model_settings, model_request_parameters
        try:
            async with self.request_stream(*request) as stream:
                async for _ in stream:
                    pass
        except ModelHTTPError as error:
            if not objects_to_streaming(error):
                raise
            return await self.wrapped.request(*request)
        return stream.get()
