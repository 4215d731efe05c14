"""The rule that says whether, and when, a failed call is tried again."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Real
from types import UnionType
from typing import Any, Union, get_args, get_origin

ExceptionTypes = type[BaseException] | UnionType | Collection["ExceptionTypes"]


@dataclass(frozen=True)
class Retry:
    """A rule that tries a failed call again, up to `attempts` times in all.

    The first wait is `delay` seconds, and each is `backoff` times the last, up to `max_delay`.
    `on` is the exception types to retry, or a function of the exception that returns a bool or the
    seconds to wait. Attempts and the time of the next one survive a crash; a crash uses no attempt.
    """

    attempts: int = 3
    delay: float = 1.0
    backoff: float = 2.0
    max_delay: float = 60.0
    on: ExceptionTypes | Callable[[Any], "bool | float | AtLeast | None"] = Exception

    def __post_init__(self) -> None:
        for name, number in as_data(self).items():
            if not isinstance(number, Real):
                raise TypeError(
                    f"Retry's `{name}` is a number, not {number!r}. "
                    "A good one: outlast.Retry(attempts=3, delay=1)"
                )
        _check_on(self.on)
        if self.attempts < 1 or self.delay < 0 or self.backoff < 1 or self.max_delay < 0:
            raise ValueError(
                "Retry needs attempts and backoff of 1 or more, and delays of 0 or more."
            )


@dataclass(frozen=True)
class AtLeast:
    """A verdict of `Retry.on`: wait the longer of `seconds` and the backoff, and a little more.

    `jitter`, from 0 to 1, says how much more: up to a quarter, and at most `max_delay`. The caller
    draws it, since the scheduler has no randomness.
    """

    seconds: float
    jitter: float


def wait_after(retry: Retry, attempt: int, error: Exception) -> float | None:
    """Return the seconds until the next attempt, or None if the call is not to be tried again."""
    if attempt >= retry.attempts:
        return None
    verdict = _verdict(retry.on, error)
    if verdict is None or verdict is False:
        return None
    if isinstance(verdict, AtLeast):
        wait = max(backoff(retry, attempt), verdict.seconds)
        return wait + verdict.jitter * min(wait / 4, retry.max_delay)
    return backoff(retry, attempt) if verdict is True else max(0.0, float(verdict))


def _verdict(on: Any, error: Exception) -> Any:
    if isinstance(on, type):
        return isinstance(error, on)
    if (members := _members(on)) is not None:
        return any(_verdict(member, error) for member in members)
    return on(error)


def _members(on: Any) -> Collection[Any] | None:
    members = get_args(on) if get_origin(on) in (Union, UnionType) else on
    return members if isinstance(members, Collection) and not isinstance(members, str) else None


def _check_on(on: Any) -> None:
    if (members := _members(on)) is not None:
        for member in members:
            _check_on(member)
    elif not callable(on):
        raise TypeError(f"Retry's `on` is exception types or a function, not {on!r}.")


def backoff(retry: Retry, attempt: int) -> float:
    """Return the seconds that the rule waits after this attempt, counting from 1."""
    try:
        return min(retry.delay * float(retry.backoff) ** (attempt - 1), retry.max_delay)
    except OverflowError:
        return retry.max_delay if retry.delay else 0.0


def as_data(retry: Retry) -> dict[str, float]:
    """Return the parts of the rule that the journal records: all but `on`."""
    return {name: getattr(retry, name) for name in ("attempts", "delay", "backoff", "max_delay")}


ONCE = Retry(attempts=1)
