"""What the agent's user says to it, through the `message` signal."""

import json
from contextlib import suppress

import outlast
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.runtime.integration import message_in_answer_to
from outlast.state.data import as_json, by_inference, plain

SIGNAL = "message"


async def poll() -> str | None:
    """The next message, if one has been sent."""
    with suppress(TimeoutError):
        return _as_text(await retry_if_interrupted(lambda: outlast.receive(SIGNAL, timeout=0)))
    return None


async def answer_to(question: str) -> str:
    """Waits for the question to be resolved, or for the next message."""
    return _as_text(await message_in_answer_to(question))


def _as_text(value: object) -> str:
    data = plain(value, by_inference)
    return data if isinstance(data, str) else json.dumps(as_json(data), ensure_ascii=False)
