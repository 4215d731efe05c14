"""Model calls as steps, in any framework: how they are recorded, retried and shown."""

import random
from collections.abc import Awaitable, Callable

import outlast
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.integrations._common.model_errors import Fault, classify, retry_after
from outlast.integrations._common.options import Options
from outlast.integrations._common.sync_async import blocking_if, maybe_await
from outlast.runtime.integration import AtLeast
from outlast.state.conversation import ModelTurn

LONGEST_WAIT = 3600.0
"""The most that a provider's `Retry-After` counts for."""

_random = random.SystemRandom()  # An application may seed the shared one alike in every worker.


def _when_to_retry(error: BaseException) -> AtLeast | None:
    if classify(error) is not Fault.TRANSIENT:
        return None
    return AtLeast(min(retry_after(error), LONGEST_WAIT), jitter=_random.random())


MODEL_RETRY = outlast.Retry(attempts=20, delay=1, backoff=2, max_delay=60, on=_when_to_retry)
"""The retry rule for model calls: about a quarter of an hour, longer than most outages.

Each integration turns off the retries of the provider's client, which would multiply these.
"""


def model_step_name(agent: str) -> str:
    """The name under which an agent's model calls are recorded."""
    return f"{agent}.model"


async def record_turn(
    name: str,
    options: Options,
    take_turn: Callable[[], Awaitable[ModelTurn]],
    *,
    blocks: bool = False,
) -> ModelTurn:
    """Runs `take_turn`, which asks a model, as the step `name`. With `blocks` it is a `def` step.

    The step is recognised by its order alone, so a new prompt, model or tool strands no run.
    """

    async def body() -> ModelTurn:
        return await take_turn()

    fn = blocking_if(body, blocks=blocks)
    step = outlast.step(fn, name=name, match=(), retry=options.retry, limit=options.limit)
    turn: ModelTurn = await retry_if_interrupted(lambda: maybe_await(step()))
    return turn


def show_token(text: str) -> None:
    """Adds part of a streamed reply to the run's log."""
    if text:
        outlast.emit("token", text)
