"""The demo's task: the real coding agent, with one added effect and a scripted model."""

import asyncio
import json
import os
import shlex
from pathlib import Path

from pydantic_ai import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

import outlast
from outlast.agent import coding_agent
from outlast.cli.demo import project

_APPEND = (
    f"printf %s {shlex.quote(project.FIRST_HALF)} >> cart.sh; sleep ${project.HOLD_IN_EDIT}; "
    f"printf %s {shlex.quote(project.SECOND_HALF)} >> cart.sh"
)

_SCRIPT: list[ToolCallPart | TextPart] = [
    ToolCallPart("shell", {"command": "sh test.sh"}),
    ToolCallPart("read_file", {"path": "cart.sh"}),
    ToolCallPart("edit_file", {"path": "cart.sh", "old": project.BUG, "new": project.FIX}),
    ToolCallPart("shell", {"command": _APPEND}),
    ToolCallPart("shell", {"command": "sh test.sh"}),
    ToolCallPart("send_mail", {"to": "team", "text": "The cart is fixed."}),
    TextPart("I fixed subtotal, added discounted, ran the tests and mailed the team."),
]


async def scripted_model(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    turn = sum(isinstance(message, ModelResponse) for message in messages)
    with open(project.MODEL_REQUESTS, "a") as requests:
        print(turn, file=requests)
    return ModelResponse([_SCRIPT[turn]])


async def find_mail(to: str, text: str) -> str:
    if outlast.idempotency_key() in Path(project.MAILBOX).read_text():
        return f"Sent to {to}."
    raise outlast.NotDone


@outlast.effect(reconcile=find_mail)
async def send_mail(to: str, text: str) -> str:
    """Send a mail."""
    # This mailbox drops no duplicate, so only outlast keeps a second copy out of it.
    with open(project.MAILBOX, "a") as mailbox:
        print(json.dumps({"key": outlast.idempotency_key(), "to": to, "text": text}), file=mailbox)
    await asyncio.sleep(float(os.environ[project.HOLD_AFTER_MAIL]))
    return f"Sent to {to}."


repair = coding_agent(
    FunctionModel(scripted_model, model_name="scripted"),
    tools=[send_mail],
    env=[project.HOLD_IN_EDIT],
)
