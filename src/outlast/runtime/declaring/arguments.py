"""Checks the names, amounts and lengths of time that a user gives to outlast's functions."""

import math
import unicodedata
from datetime import timedelta

from outlast.state.errors import UsageError

MAX_NAME_LENGTH = 512


def checked_name(what: str, name: str) -> str:
    """Return `name` if it can be stored and shown. `what` is the subject of the error otherwise."""
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UsageError(f"{what} must be text of 1 to {MAX_NAME_LENGTH} characters.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise UsageError(f"{what} must be ordinary text, with no control characters: {name!a}")
    return name


def checked_amount(unit: str, amount: float) -> float:
    """Return a budget's amount as an int or a float, if it is finite and not negative."""
    checked_name("A budget's unit", unit)
    if isinstance(amount, str) or not 0 <= float(amount) < math.inf:
        raise UsageError(f"An amount of {unit} must be a number of 0 or more, not {amount!r}.")
    return amount if isinstance(amount, int) else float(amount)


def as_seconds(length: timedelta | float) -> float:
    """Return a `timedelta` in seconds, and anything else as it is, for the caller to check."""
    return length.total_seconds() if isinstance(length, timedelta) else length


def checked_duration(what: str, length: timedelta | float) -> float:
    """Return a length of time in seconds, if it is finite and not negative."""
    seconds = as_seconds(length)
    if type(seconds) not in (int, float) or not 0 <= seconds < math.inf:
        raise UsageError(f"{what} is a length of time, such as timedelta(days=30), not {length!r}.")
    return seconds
