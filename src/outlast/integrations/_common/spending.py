"""Prices a model's replies, and charges them to the run's budget."""

import contextlib
import functools
import logging

import outlast
from outlast.runtime.integration import read_history, resume_command

log = logging.getLogger("outlast")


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
