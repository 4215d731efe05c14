"""Translates Pydantic AI's responses and errors for the rules that all frameworks share."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from pydantic_ai import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelSettings,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    exceptions,
)
from pydantic_ai.models import ModelRequestParameters

from outlast.integrations._common.model_errors import Fault, classify
from outlast.integrations._common.replies import Ending, Piece, WholeReply, ending_of, whole_reply
from outlast.integrations._common.spending import charge
from outlast.integrations.pydantic_ai import _compat
from outlast.integrations.pydantic_ai.refusals import with_cut_call_refused
from outlast.state.conversation import Message

Send = Callable[[list[ModelMessage], ModelSettings], Awaitable[ModelResponse]]

_CONTEXT_KEY = "outlast_context_tokens"


class RequestOverRateLimit(
    exceptions.ModelHTTPError,
    exceptions.ModelRateLimitError,
    exceptions.ModelContextWindowExceededError,
):
    """One request has more tokens than the account may send in a minute."""


async def whole_response(
    send: Send,
    messages: list[ModelMessage],
    settings: ModelSettings,
    parameters: ModelRequestParameters,
) -> ModelResponse:
    """Sends and charges for a request, and any more that its reply needs. Call it in a step."""
    functions = {tool.name for tool in parameters.function_tools}

    async def ask(added: list[Message]) -> Piece[ModelResponse]:
        with _clearer_errors(), _compat.no_warning_of("max_retries"):
            response = await send([*messages, *map(_native, added)], {**settings, "max_retries": 0})
        charge(response.model_name, response.usage.total_tokens, _price(response))
        last = response.parts[-1] if response.parts else None
        if isinstance(last, ToolCallPart) and last.tool_name in functions:
            response = with_cut_call_refused(response)  # The calls before it can still run.
        return _piece(response)

    can_continue = parameters.output_mode != "native" and "openai_conversation_id" not in settings
    return _joined(await whole_reply(ask, _error_for, can_continue=can_continue))


def _native(message: Message) -> ModelMessage:
    if message.role == "assistant":
        return ModelResponse([TextPart(message.text)])
    return ModelRequest.user_text_prompt(message.text)


def _piece(response: ModelResponse) -> Piece[ModelResponse]:
    ending = ending_of(response.finish_reason)
    if response.state == "incomplete" and response.finish_reason is None:
        ending = Ending.BROKEN
    text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
    refusal = (response.provider_details or {}).get("refusal") or ""
    return Piece(response, ending, text, bool(response.tool_calls), refusal)


def _error_for(piece: Piece[ModelResponse], problem: str) -> Exception:
    if piece.ending is Ending.BROKEN:
        return exceptions.ModelConnectionError(piece.native.model_name or "", problem, phase="read")
    if piece.ending is Ending.REFUSED:
        body = ModelMessagesTypeAdapter.dump_json([piece.native]).decode()
        return exceptions.ContentFilterError(problem, body=body)
    return exceptions.OutputTokenLimitExceeded(problem)


def _joined(reply: WholeReply[ModelResponse]) -> ModelResponse:
    *earlier, last = reply.pieces
    parts = [*last.parts]
    if reply.earlier_text:
        start = next(
            (n for n, p in enumerate(parts) if not isinstance(p, ThinkingPart)), len(parts)
        )
        match parts[start : start + 1]:
            case [TextPart() as part]:
                parts[start] = replace(part, content=reply.earlier_text + part.content)
            case _:
                parts.insert(start, TextPart(reply.earlier_text))
    if earlier:
        metadata = {**(last.metadata or {}), _CONTEXT_KEY: last.usage.total_tokens}
        last = replace(last, metadata=metadata)
    return replace(last, parts=parts, usage=sum((piece.usage for piece in earlier), last.usage))


def context_tokens(reply: ModelResponse) -> int:
    """The size of the conversation up to a reply's end.

    The usage of a reply that was continued counts that conversation once for each request.
    """
    tokens: int = (reply.metadata or {}).get(_CONTEXT_KEY, reply.usage.total_tokens)
    return tokens


def _price(response: ModelResponse) -> float | None:
    reported = response.usage.cost
    with contextlib.suppress(LookupError, ValueError):
        return float(response.cost().total_price if reported is None else reported)
    return None


@contextlib.contextmanager
def _clearer_errors() -> Iterator[None]:
    """Says what is behind a bare "Connection error", and which errors compaction can cure."""
    try:
        yield
    except exceptions.ModelConnectionError as error:
        if causes := list(_causes(error)):
            # Only the system's own words are safe: an HTTP library may quote the key's header.
            system = [f"{type(c).__name__}: {c}" for c in causes if isinstance(c, OSError)]
            cause = system[-1] if system else type(causes[-1]).__name__
            error.message = f"{error.message.rstrip('.')} ({cause})"
            error.args = (error.message,)
        raise
    except exceptions.ModelHTTPError as error:
        if error.status_code != 429 or classify(error) is not Fault.TOO_LONG:
            raise
        raise RequestOverRateLimit(
            error.status_code, error.model_name, error.body, headers=error.headers
        ) from error


def _causes(error: BaseException) -> Iterator[BaseException]:
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
    if cause := inner or error.__cause__ or error.__context__:
        yield cause
        yield from _causes(cause)
