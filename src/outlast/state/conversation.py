"""A conversation with a model, in a form that belongs to no framework.

Each model step records one `ModelTurn`. A turn holds only what is new, so the store grows with
the conversation and not with its square.
"""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel

MODEL_TURN = "ModelTurn"
"""The `type` in the record of a model's step."""


class ToolCall(BaseModel, defer_build=True):
    """A model's request for a tool. `id` is the model's own, and may repeat between turns."""

    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, which need not be well formed."""


class Message(BaseModel, defer_build=True):
    """A message. `tool_name` and `tool_call_id` say which call a `tool` message answers."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    tool_name: str | None = None
    tool_call_id: str | None = None


class ModelTurn(BaseModel, defer_build=True):
    """What a model step returns."""

    added: list[Message]
    """The messages added since the previous reply."""
    reply: Message
    native: dict[str, Any] = {}
    """What the framework needs, besides `reply`, to rebuild its own reply exactly."""


def conversation(turns: Iterable[ModelTurn]) -> list[Message]:
    """Every message of these turns, in order."""
    return [message for turn in turns for message in (*turn.added, turn.reply)]
