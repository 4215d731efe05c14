"""A worker's side of all that outlives it: the model, the forge and the referee that counts."""

import json
import threading
from multiprocessing.connection import Connection
from typing import Any

from pydantic_ai import ModelResponse, ToolFailed
from pydantic_ai.models.wrapper import WrapperModel

import outlast
from outlast.agent.model import load_model
from outlast.integrations._common.files import host_path
from outlast.sandbox import Commands

_referee: Connection
_turn_to_speak = threading.Lock()


def connect(referee: Connection) -> None:
    """From now on this process reports to the referee, and counts its commands there."""
    global _referee
    _referee, run = referee, Commands.run

    def counted(*arguments: Any, **options: Any) -> outlast.ShellResult:
        tell("command")
        return run(*arguments, **options)

    Commands.run = counted


def tell(event: str, *details: object) -> None:
    """Returns once the referee has taken note, unless it kills this process instead."""
    with _turn_to_speak:
        _referee.send((event, *details))
        _referee.recv()


def call_text(tool: str, arguments: dict[str, Any]) -> str:
    return json.dumps([tool, arguments], sort_keys=True)


class MeteredModel(WrapperModel):
    """Any model, whose turns the referee counts before the agent has their replies."""

    def __init__(self, name: str) -> None:
        super().__init__(load_model(name))

    async def request(self, *arguments: Any) -> ModelResponse:
        tell("request")
        reply = await super().request(*arguments)
        calls = [call_text(call.tool_name, call.args_as_dict()) for call in reply.tool_calls]
        tell("reply", reply.usage.total_tokens, " ".join(calls))
        return reply


async def comment(text: str) -> str:
    """Post a comment on the project's ticket. Everyone who follows it is notified."""
    tell("effect", outlast.idempotency_key(), "comment", text)
    return "Commented."


async def publish(path: str) -> str:
    """Upload a file of the workspace to the project's downloads."""
    try:
        with host_path(path) as file:
            size = len(file.read_bytes())
    except OSError as error:
        raise ToolFailed(f"{path}: {error.strerror}.") from None
    tell("effect", outlast.idempotency_key(), "publish", file.name)
    return f"Published {file.name}, of {size} bytes."
