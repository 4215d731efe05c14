"""Model calls as steps, in any framework: what is retried, what is charged, and what is shown."""

import contextlib
import functools
import logging
from collections.abc import Callable

import outlast
from outlast.runtime.integration import read_history, resume_command

log = logging.getLogger("outlast")

LONGEST_WAIT = 3600.0


def model_retry(on: Callable[[BaseException], bool | float]) -> outlast.Retry:
    """The retry rule for model calls: about a quarter of an hour, longer than most outages."""
    return outlast.Retry(attempts=20, delay=1, backoff=2, max_delay=60, on=on)


def is_transient_client_error(error: BaseException) -> bool | float:
    """Whether an error of OpenAI's or Anthropic's client is worth a retry, or after how long.

    Neither client need be installed.
    """
    if any(cls.__name__ == "APIConnectionError" for cls in type(error).__mro__):
        return True
    status = getattr(error, "status_code", None)
    if not isinstance(status, int) or not (status in (408, 409, 429) or status >= 500):
        return False
    if getattr(error, "code", None) == "insufficient_quota":
        return False
    with contextlib.suppress(AttributeError, KeyError, ValueError):
        if (wait := float(vars(error)["response"].headers["retry-after"])) > 0:
            return min(wait, LONGEST_WAIT)
    return True


CLIENT_RETRY = model_retry(is_transient_client_error)


def show_token(text: str) -> None:
    """Adds part of a streamed reply to the run's log."""
    if text:
        outlast.emit("token", text)


def price_of(
    model: str | None, input_tokens: int, output_tokens: int, cached: int = 0
) -> float | None:
    """The price of a request in US dollars, if genai-prices knows the model.

    `cached` is part of `input_tokens`.
    """
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=input_tokens, cache_read_tokens=cached, output_tokens=output_tokens)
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
