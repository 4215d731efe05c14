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
    """About a quarter of an hour in all, which outlasts most outages."""
    return outlast.Retry(attempts=20, delay=1, backoff=2, max_delay=60, on=on)


def client_error_may_pass(error: BaseException) -> bool | float:
    """For the errors of OpenAI's and Anthropic's clients, neither of which need be installed."""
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


CLIENT_RETRY = model_retry(client_error_may_pass)


def show_token(text: str) -> None:
    """Part of a reply that is being streamed."""
    if text:
        outlast.emit("token", text)


def price_of(
    model: str | None, input_tokens: int, output_tokens: int, cached: int = 0
) -> float | None:
    """In US dollars, from the list that ships with genai-prices. `cached` is part of the input."""
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=input_tokens, cache_read_tokens=cached, output_tokens=output_tokens)
    with contextlib.suppress(LookupError, ValueError):
        return float(calc_price(usage, model or "").total_price)
    return None


def charge(model: str | None, tokens: int, usd: float | None) -> None:
    """Inside a model's step: charges its tokens to the run's budget, and its cost if known."""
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
