"""Continues or rejects a partial reply, so that a model step records only a whole one.

An integration sends the requests and translates each answer into a `Piece`. `whole_reply` decides
what comes of it. All of that is inside the model's step, so a replay never judges a reply again.
The text before each continuation is recorded too, so a later attempt does not pay for it again.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from outlast.integrations._common.model_errors import Fault, mark
from outlast.integrations._common.recorded_values import record_value
from outlast.runtime.integration import next_is_recorded
from outlast.state.conversation import Message

T = TypeVar("T")

MAX_CONTINUATIONS = 5

_CONTINUE = (
    "Your reply reached the output limit. Continue it from the exact character where it stopped. "
    "Repeat nothing, and add no preface: the two parts will be joined."
)
_ASK_FOR_LESS = (
    "Your last try at this reply reached the output limit in a tool call, so none of its calls "
    "was run. Ask for less at a time: write a long file in several parts, for example."
)


class Ending(Enum):
    """How one answer from a model ended."""

    COMPLETE = auto()
    BROKEN = auto()
    """Its stream closed before the model had finished."""
    TRUNCATED = auto()
    """It reached the limit on output tokens."""
    REFUSED = auto()
    """The model, or the provider's filter, stopped it."""


_TRUNCATED = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_REFUSED = {"refusal", "content_filter", "guardrail_intervened"}


def ending_of(reason: str | None) -> Ending:
    """The ending that a provider's or a framework's finish reason stands for."""
    word = (reason or "").lower().partition(":")[0]
    if word in _REFUSED:
        return Ending.REFUSED
    if word in _TRUNCATED:
        return Ending.TRUNCATED
    return Ending.BROKEN if word in ("error", "failed") else Ending.COMPLETE


@dataclass
class Piece(Generic[T]):
    """The answer to one request, which has been charged for. `native` is the framework's form."""

    native: T
    ending: Ending
    text: str
    calls_tools: bool
    refusal: str = ""
    """The reason for a refusal, if one was given."""


@dataclass
class WholeReply(Generic[T]):
    """A reply, which is the last of `pieces` with `earlier_text` before its own text."""

    pieces: list[T]
    earlier_text: str
    began_earlier: bool
    """An earlier attempt got the reply's first pieces, and only their text is left."""


async def whole_reply(
    ask: Callable[[list[Message]], Awaitable[Piece[T]]],
    error_for: Callable[[Piece[T], str], Exception],
    *,
    can_continue: bool = True,
    blocks: bool = False,
) -> WholeReply[T]:
    """Asks a model until its reply is whole, or raises.

    `ask` sends the request with these messages added. `error_for` makes the framework's own error
    for a piece that cannot be used. `can_continue` is false where a second request would not go on
    from the first: if the provider enforces a schema, or keeps the conversation itself.
    `blocks` says that the step is a `def` one.
    """
    kept = await _text_from_earlier_attempts(blocks) if can_continue else ""
    reply = WholeReply[T]([], kept, began_earlier=bool(kept))
    added = _continuation(kept, call_was_cut=False) if kept else []
    while True:
        piece = await ask(added)
        reply.pieces.append(piece.native)
        if piece.ending is Ending.COMPLETE:
            return reply
        if problem := _why_to_stop(piece, len(reply.pieces), can_continue):
            fault = Fault.TRANSIENT if piece.ending is Ending.BROKEN else Fault.PERMANENT
            raise mark(error_for(piece, problem), fault)
        # What is left of a call's arguments may be valid, and yet hold only half of a file.
        if not piece.calls_tools:
            text = reply.earlier_text + piece.text
            reply.earlier_text = await record_value("reply_so_far", text, blocks=blocks)
        added = _continuation(reply.earlier_text, piece.calls_tools)


async def _text_from_earlier_attempts(blocks: bool) -> str:
    text = ""
    while next_is_recorded("outlast.reply_so_far"):
        text = await record_value("reply_so_far", "", blocks=blocks)
    return text


def _why_to_stop(piece: Piece[T], requests: int, can_continue: bool) -> str | None:
    """Why a piece that is not complete cannot be continued, or None if it can."""
    if piece.ending is Ending.BROKEN:
        return "The model's reply broke off before its end: it has no finish reason, or an error."
    if piece.ending is Ending.REFUSED:
        return f"The reply was refused, so none of it was used. {piece.refusal}".strip()
    if not (piece.text.strip() or piece.calls_tools):
        when = "before it said anything"
    elif not can_continue:
        when = "in a reply that cannot be continued"
    elif requests > MAX_CONTINUATIONS:
        when = f"{requests} times in one reply"
    else:
        return None
    return f"The model reached its output token limit {when}. Raise its max_tokens."


def _continuation(text: str, call_was_cut: bool) -> list[Message]:
    """The messages that ask for the rest. Newer models refuse a request that ends in their text."""
    so_far = [Message(role="assistant", text=text)] if text else []
    requests = [_ASK_FOR_LESS] * call_was_cut + [_CONTINUE] * bool(text)
    return [*so_far, Message(role="user", text="\n\n".join(requests))]
