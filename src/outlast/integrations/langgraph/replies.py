"""Translates LangChain's replies for the rules that all frameworks share."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core import exceptions
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.messages.ai import add_usage

from outlast.integrations._common.model_errors import classify, mark, objects_to_streaming
from outlast.integrations._common.replies import Ending, Piece, WholeReply, ending_of, whole_reply
from outlast.integrations._common.sync_async import maybe_await
from outlast.integrations.langgraph.clients import for_one_attempt
from outlast.state.conversation import Message

Reply = ModelResponse[Any]

_THINKING = "thinking", "redacted_thinking", "reasoning"


async def whole_response(
    request: ModelRequest[Any], handler: Callable[..., Any], *, blocks: bool
) -> Reply:
    """Sends a request, and any more that its reply needs. Call it in a step."""

    async def send(messages: list[AnyMessage], *, stream_usage: bool = True) -> Any:
        model = for_one_attempt(request.model, stream_usage=stream_usage)
        try:
            return await maybe_await(handler(request.override(model=model, messages=messages)))
        except Exception as error:
            if stream_usage and objects_to_streaming(error):
                return await send(messages, stream_usage=False)
            mark(error, classify(error))  # for middleware that can shorten a conversation
            raise

    async def ask(added: list[Message]) -> Piece[Reply]:
        return _piece(await send([*request.messages, *map(_native, added)]))

    return _joined(await whole_reply(ask, _error_for, blocks=blocks))


def _native(message: Message) -> AnyMessage:
    return AIMessage(message.text) if message.role == "assistant" else HumanMessage(message.text)


def reply_in(response: Reply) -> AIMessage:
    return next(message for message in response.result if isinstance(message, AIMessage))


def _piece(response: Reply) -> Piece[Reply]:
    message = reply_in(response)
    about = message.response_metadata
    # The first of these that says anything other than "complete".
    reasons = (about.get(f"{key}_reason") for key in ("normalized_finish", "finish", "stop"))
    endings = (ending_of(reason) for reason in reasons if isinstance(reason, str))
    ending = next((each for each in endings if each is not Ending.COMPLETE), Ending.COMPLETE)
    calls_tools = bool(message.tool_calls or message.invalid_tool_calls)
    refusal = "".join(
        b.get("refusal") or "" for b in message.content_blocks if b["type"] == "refusal"
    )
    return Piece(response, ending, str(message.text), calls_tools, refusal)


def _error_for(piece: Piece[Reply], problem: str) -> Exception:
    if piece.ending is Ending.BROKEN:
        return exceptions.IncompleteStreamError(problem, raw_message=reply_in(piece.native))
    if piece.ending is Ending.REFUSED:
        return exceptions.ModelRefusalError(problem, raw_message=reply_in(piece.native))
    return exceptions.ModelError(problem)


def _joined(reply: WholeReply[Reply]) -> Reply:
    response, pieces = reply.pieces[-1], [reply_in(piece) for piece in reply.pieces]
    first, last = pieces[0], pieces[-1]
    if len(pieces) == 1 and not reply.began_earlier:
        return response
    content = _with_text_in_front(last.content, reply.earlier_text)
    if last.response_metadata.get("model_provider") == "anthropic":
        # Claude rejects thinking that followed other messages than those now before it.
        thinking = [] if reply.began_earlier else [*filter(_is_thinking, _blocks(first.content))]
        content = [*thinking, *(block for block in _blocks(content) if not _is_thinking(block))]
    usage = reduce(add_usage, (piece.usage_metadata for piece in pieces))
    whole = last.model_copy(update={"content": content, "usage_metadata": usage})
    result = [whole if message is last else message for message in response.result]
    return ModelResponse(result, response.structured_response)


def _with_text_in_front(content: str | list[Any], text: str) -> str | list[Any]:
    if isinstance(content, str) or not text:
        return text + content if isinstance(content, str) else content
    blocks = _blocks(content)
    start = next((n for n, block in enumerate(blocks) if not _is_thinking(block)), len(blocks))
    match blocks[start : start + 1]:
        case [{"type": "text"} as block]:
            blocks[start] = {**block, "text": text + block["text"]}
        case _:
            blocks.insert(start, {"type": "text", "text": text})
    return blocks


def _blocks(content: str | list[Any]) -> list[dict[str, Any]]:
    items = [content] if isinstance(content, str) else content
    return [
        {"type": "text", "text": item} if isinstance(item, str) else item for item in items if item
    ]


def _is_thinking(block: dict[str, Any]) -> bool:
    return block.get("type") in _THINKING
