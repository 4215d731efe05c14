"""Model calls as steps, in any framework: what is retried, what is charged, and what is shown."""

import contextlib
import functools
import logging
import random
from collections.abc import Awaitable, Callable

import outlast
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.integrations._common.model_errors import Fault, classify, retry_after
from outlast.integrations._common.options import Options
from outlast.integrations._common.sync_async import blocking_if, maybe_await
from outlast.runtime.integration import AtLeast, read_history, resume_command
from outlast.state.conversation import ModelTurn

log = logging.getLogger("outlast")

LONGEST_WAIT = 3600.0
"""The most that a provider's `Retry-After` counts for."""
LONGEST_SILENCE = 3600.0
"""How long a reply that is not streamed may take, unless the user has set a timeout."""
CLIENT_TIMEOUT = 600
"""The clients' own default. A long reply outlasts it, and would be paid for at every attempt."""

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


def is_instance(value: object, *class_names: str) -> bool:
    """`isinstance` by name, for classes that are slow to import or may not be installed."""
    return any(cls.__name__ in class_names for cls in type(value).__mro__)


def show_token(text: str) -> None:
    """Adds part of a streamed reply to the run's log."""
    if text:
        outlast.emit("token", text)


def price_of(
    model: str | None, input_tokens: int, output_tokens: int, **cache: int
) -> float | None:
    """The price of a request in US dollars, if genai-prices knows the model.

    `cache` has its counts such as `cache_write_tokens`, which are part of `input_tokens`.
    """
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, **cache)
    with contextlib.suppress(LookupError, ValueError):
        return float(calc_price(usage, model or "").total_price)
    return None


def charge(model: str | None, tokens: int, usd: float | None) -> None:
    """Charges a reply's tokens to the run's budget, and its cost if known. Call it in a step."""
    outlast.spend(tokens=tokens)
    if usd is not None:
        outlast.spend(usd=usd)
        return
    run, has_usd_budget = read_history(lambda history: (history.uid, "usd" in history.budget))
    if has_usd_budget:
        _warn_of_no_price(run, model, resume_command())


@functools.lru_cache(maxsize=1024)  # so that it is said once for a run and a model
def _warn_of_no_price(_run: str, model: str | None, resume: str) -> None:
    log.warning(
        "The price of the model %s is not known, so the usd budget does not limit it. "
        "Limit its tokens instead: %s --budget tokens=N",
        model,
        resume,
    )
