"""`Limit`, and the checks of the `limit=` that a function is given."""

import gc
import math
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from outlast.runtime.declaring.arguments import as_seconds, checked_name
from outlast.runtime.declaring.function import Function
from outlast.state.errors import UsageError

LARGEST = 2**31 - 1

_EXAMPLE = (
    'Good ones: outlast.Limit("anthropic", rate=50, per=60) and '
    'outlast.Limit("customer", concurrency=1, key=("customer",))'
)


@dataclass(frozen=True, init=False)
class Limit:
    """Caps how many calls or runs are under way at once, or start in any `per` seconds.

    A limit holds over every worker of a store. `key` names parameters, and each value of them has
    its own allowance. Give it as `limit=` to a step, an effect or a task.
    """

    name: str
    concurrency: int | None
    rate: int | None
    per: float
    key: tuple[str, ...]

    def __init__(
        self,
        name: str,
        concurrency: int | None = None,
        rate: int | None = None,
        per: float | timedelta = 1,
        key: Sequence[str] = (),
    ) -> None:
        try:
            checked_name("A limit's name", name)
        except UsageError as error:
            raise UsageError(f"{error} {_EXAMPLE}") from None
        seconds = as_seconds(per)
        names = (key,) if isinstance(key, str) else key
        if fault := _fault(concurrency, rate, seconds, names):
            raise UsageError(f"The limit {name!r} {fault}. {_EXAMPLE}")
        numbers = {"concurrency": concurrency, "rate": rate, "per": float(seconds)}
        vars(self).update(name=name, key=tuple(names), **numbers)
        _declare(self, sys._getframe(1).f_globals)

    def _data(self) -> dict[str, Any]:
        """What workers register. The store looks for the word `concurrency` in it."""
        numbers = {"concurrency": self.concurrency, "rate": self.rate, "per": self.per}
        return {"key": [*self.key], **{name: n for name, n in numbers.items() if n}}


Limited = Limit | Sequence[Limit] | None
"""What `limit=` takes."""


def _fault(concurrency: object, rate: object, per: object, key: object) -> str | None:
    if concurrency is None and rate is None:
        return "needs a concurrency, a rate, or both"
    for what, number in ("concurrency", concurrency), ("rate", rate):
        if number is not None and not (type(number) is int and 1 <= number <= LARGEST):
            return f"needs a whole number of 1 or more as its {what}, not {number!r}"
    if isinstance(per, bool) or not (isinstance(per, int | float) and 0 < per <= LARGEST):
        return f"needs a number of seconds above 0 as its per, not {per!r}"
    if rate is None and not math.isclose(per, 1):
        return "has a per, but no rate"
    if not (isinstance(key, Sequence) and all(isinstance(name, str) for name in key)):
        return f"needs the names of parameters as its key, not {key!r}"
    return None


class _Declared(NamedTuple):
    limit: weakref.ref[Limit]
    module: str
    spec: object
    """The module's `__spec__`, which is another object once it has been loaded again."""

    def current(self) -> Limit | None:
        """The limit, unless nothing uses it, or its module has been unloaded or loaded again."""
        module = sys.modules.get(self.module)
        return self.limit() if module and vars(module).get("__spec__") is self.spec else None


_declared: dict[str, list[_Declared]] = {}


def _declare(limit: Limit, namespace: Mapping[str, Any]) -> None:
    others = _declared.get(limit.name, [])
    if any(other.current() not in (None, limit) for other in others):
        gc.collect()  # A limit that only garbage refers to is no rival.
        if rival := next((o for o in others if o.current() not in (None, limit)), None):
            raise UsageError(
                f"Two limits are named {limit.name!r}, and they disagree: {rival.limit()} in "
                f"{rival.module}, and {limit}. Declare it once and import it, or name one "
                f"differently. {_EXAMPLE}"
            )
    new = _Declared(weakref.ref(limit), namespace.get("__name__", ""), namespace.get("__spec__"))
    _declared[limit.name] = [*(other for other in others if other.current()), new]


def declared_limits() -> list[Limit]:
    """The limits in the code that is loaded: for each name, the latest."""
    alive = (one.limit() for named in [*_declared.values()] for one in named)
    return [*{limit.name: limit for limit in alive if limit}.values()]


def _as_limits(given: Limited) -> tuple[Limit, ...]:
    """Checks a `limit=`. Those with a key come first, which is the order of their lines."""
    limits = [given] if isinstance(given, Limit) else () if given is None else given
    if not (isinstance(limits, Sequence) and all(isinstance(one, Limit) for one in limits)):
        raise UsageError(f"limit= takes a Limit or a list of them, not {given!r}. {_EXAMPLE}")
    by_name = {limit.name: limit for limit in limits}
    return tuple(sorted(by_name.values(), key=lambda limit: (not limit.key, limit.name)))


def limits_for(function: Function, given: Limited) -> tuple[Limit, ...]:
    """Checks a function's `limit=`, whose keys must name its parameters."""
    limits, parameters = _as_limits(given), function.signature.parameters
    for limit in limits:
        if unknown := function.unknown_parameters(limit.key):
            raise UsageError(
                f"{function.name} has no parameter {min(unknown)!r}, which is in the key of the "
                f"limit {limit.name!r}. It has: {', '.join(parameters) or 'none'}. {_EXAMPLE}"
            )
    return limits


def model_limits(given: Limited) -> tuple[Limit, ...]:
    """Checks the `limit=` of an integration, whose model calls have no parameters for a key."""
    limits = _as_limits(given)
    if keyed := next((limit for limit in limits if limit.key), None):
        raise UsageError(
            f"The limit {keyed.name!r} has a key, but a model call has no parameters. Put it on "
            'the task, and give the model one like outlast.Limit("anthropic", rate=50, per=60)'
        )
    return limits
