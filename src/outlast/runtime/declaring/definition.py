"""What an author declared about a step or an effect, and how its calls are recognised."""

import reprlib
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, Literal

from blake3 import blake3

from outlast.runtime.declaring.function import Function
from outlast.runtime.declaring.limit import Limit
from outlast.runtime.declaring.retry import ONCE, Retry
from outlast.state.data import (
    EXACT_SCALARS,
    by_inference,
    freeze,
    is_huge_integer,
    is_model,
    ordered,
    pack,
    plain,
    with_numpy,
)
from outlast.state.entries import Role
from outlast.state.errors import BadValue, UsageError

MARK = "__outlast__"
DIGEST_BYTES = 16
NOT_DATA = (BadValue, RecursionError, ValueError, TypeError)


class _BriefRepr(reprlib.Repr):
    def repr_int(self, number: int, level: int) -> str:
        if is_huge_integer(number):
            return f"<an integer of {number.bit_length():,} bits>"
        return super().repr_int(number, level)


_brief = _BriefRepr()
_brief.maxlevel, _brief.maxlist, _brief.maxdict, _brief.maxstring = 3, 3, 3, 72


@dataclass(slots=True, weakref_slot=True)
class Definition:
    """The options of a step, an effect or one of outlast's built-in calls."""

    function: Function
    match: Sequence[str] | None = None
    retry: Retry = ONCE
    timeout: float | None = None
    workspace: bool = False
    effect: bool = False
    idempotent: bool = False
    reconcile: Callable[..., Any] | None = None
    undo: Callable[..., Any] | None = None
    in_doubt: Literal["park", "raise"] = "park"
    query: bool = False
    """The call only reads the clock or the run, so neither replay nor a budget holds it back."""
    network: bool = False
    """A command or a service that may reach the network."""
    waits: bool = False
    """A durable wait, such as `sleep`, which has no body."""
    spawns: bool = False
    """The call starts a child run."""
    undoes: str | None = None
    """The key of the effect whose `undo` hook this is."""
    cut_short: Callable[[], Any] | None = None
    """For a call that must not run twice: returns its result if the first attempt was cut short."""
    rematch: Callable[["Definition", dict[str, Any], dict[str, Any]], dict[str, Any]] | None = None
    """Given a call's arguments and the matched ones, returns those that identify the call."""
    limits: Sequence[Limit] = ()
    name: str = field(init=False)
    role: Role = field(init=False)
    by_order: bool = field(init=False)
    """A step with `match=()`: only their order tells its calls apart."""
    acts_outside: bool = field(init=False)
    """The call changes something outside its run, so it is never made for a turn that is over."""
    _matches_all: bool = field(init=False)

    def __post_init__(self) -> None:
        function = self.function
        self.name, self.role = function.name, self._role()
        self._check()
        self.by_order = self.match is not None and not (self.match or self.effect or self.waits)
        self.acts_outside = self.role == "effect" or self.spawns or self.network
        self._matches_all = self.match is None and function.is_plain and not function.defaults
        if not self.waits:
            _defined[id(self)] = self

    def _check_types(self) -> None:
        """A wrong type would otherwise show only once the call has failed, or is in doubt."""
        if not hasattr(self.retry, "attempts"):
            raise self._bad_option("retry", "a Retry, such as retry=outlast.Retry(attempts=3)")
        if self.timeout is not None and not isinstance(self.timeout, Real):
            raise self._bad_option("timeout", "a number of seconds, such as timeout=30")
        for hook in ("reconcile", "undo"):
            if (given := getattr(self, hook)) and not callable(given):
                raise self._bad_option(hook, "a function")
        if self.match and not isinstance(self.match, Iterable):
            raise self._bad_option("match", 'the names of parameters, such as match=("order",)')

    def _bad_option(self, option: str, wanted: str) -> TypeError:
        return TypeError(
            f"The {option}= of {self.name} is {wanted}, not {getattr(self, option)!r}."
        )

    def _check(self) -> None:
        self._check_types()
        if self.timeout is not None and not (self.function.is_async or self.function.wraps_async):
            raise TypeError(
                f"{self.name} has a timeout, but a thread cannot be stopped. Make it `async def`."
            )
        if self.in_doubt not in ("park", "raise"):
            raise ValueError(f"in_doubt is 'park' or 'raise', not {self.in_doubt!r}.")
        if isinstance(self.match, str):
            self.match = (self.match,)
        if unknown := self.function.unknown_parameters(self.match or ()):
            raise TypeError(f"{self.name} has no parameter {min(unknown)!r} to match on.")

    def _role(self) -> Role:
        if self.effect:
            return "undo" if self.undoes else "effect"
        if self.waits:
            return "wait"
        return "workspace" if self.workspace else "query" if self.query else "step"

    def matched(self, named: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments that identify a call, as plain data.

        An argument equal to its default is left out, so that new code may add a parameter.
        """
        as_they_are = self._matches_all and EXACT_SCALARS.issuperset(map(type, named.values()))
        matched = named if as_they_are else self._as_data(named)
        return self.rematch(self, named, matched) if self.rematch else matched

    def _as_data(self, named: dict[str, Any]) -> dict[str, Any]:
        matched, convert = {}, _with_class if self.effect else by_inference
        for name, value in named.items():
            if self.match is not None and name not in self.match:
                continue
            optional = name in ("self", "cls") and not self.effect
            try:
                if not self.function.is_default(name, value):
                    # What is left out for holding numpy's numbers must stay out of the digest.
                    matched[name] = plain(
                        value, convert if optional else partial(with_numpy, convert)
                    )
            except NOT_DATA as error:
                if optional:
                    continue
                raise BadValue(
                    f"{self.name} cannot recognise its calls by the argument {name!r}: {error}. "
                    "Name the other parameters in match=(...), or pass data."
                ) from None
        if self.match is None and not self.function.is_plain:
            for name, value in self.function.bound(with_self=self.effect).items():
                with suppress(*NOT_DATA):
                    matched.setdefault(name, plain(value, convert))
        return matched

    def store_arguments(self, named: Mapping[str, Any]) -> bytes:
        """Encode an effect's arguments for the ledger, leaving out those that are not data."""
        data, corrections = {}, {}
        for name, value in {**self.function.bound(with_self=False), **named}.items():
            with suppress(*NOT_DATA):
                data[name] = plain(value, partial(with_numpy, by_inference))
                if self.undo:  # Only that hook is given the arguments again.
                    corrections[name] = self.function.argument_corrections(name, value, data[name])
        try:
            return freeze(data, corrections if any(corrections.values()) else None)
        except BadValue as error:
            raise BadValue(f"The arguments of {self.name} cannot be stored: {error}.") from None


def _with_class(value: Any) -> Any:
    """Convert a value with its class's name, so a Refund differs from a Charge of equal fields."""
    data = by_inference(value)
    return {type(value).__name__: data} if is_model(value) else data


def refuse_to_block_loop(definition: Definition) -> None:
    """For a `def` call on the event loop that cannot leave its worker while it waits."""
    if limit := next((limit for limit in definition.limits if limit.concurrency), None):
        raise UsageError(
            f"Inside an effect, a hook or a workspace step, {definition.name} would block the "
            f"event loop while it waits for the limit {limit.name!r}, whose holders may need that "
            "loop. Make it `async def`."
        )


def definition_of(fn: object) -> Definition | None:
    """Return the definition that `step` or `effect` attached to `fn`, if either did."""
    definition = getattr(fn, MARK, None)
    return definition if isinstance(definition, Definition) else None


_defined = weakref.WeakValueDictionary[int, Definition]()


def defined_names() -> set[str]:
    """The names of the steps and effects in the code that is loaded."""
    # `valuerefs` makes its list in one go, so another thread may be defining a step.
    return {definition.name for ref in _defined.valuerefs() if (definition := ref())}


_undoable: dict[tuple[str, str], Definition] = {}


def register_undoable(definition: Definition) -> None:
    _undoable[definition.function.module, definition.name] = definition


def undoable(module: str, name: str) -> Definition | None:
    """The loaded effect of this name that has an `undo` hook."""
    return _undoable.get((module, name))


def digest(data: Any) -> bytes:
    """Hash plain data, ignoring the order of its keys. Stored call identities depend on this."""
    return short_hash(pack(ordered(data)))


def short_hash(packed: bytes) -> bytes:
    return blake3(packed).digest(DIGEST_BYTES)


def preview(matched: Mapping[str, Any]) -> str:
    """Describe a call's arguments in at most 240 characters, for the journal.

    Each turn of a conversation is passed all earlier ones, so whole arguments would take
    quadratic space.
    """
    parts = []
    for name, data in matched.items():
        if type(data) is str:
            parts.append(f"{name}={data if len(data) <= 70 else data[:33] + '...' + data[-34:]!r}")
        elif type(data) is int and data.bit_length() <= 64:
            parts.append(f"{name}={data}")
        else:
            parts.append(f"{name}={_brief.repr(data)}")
    return ", ".join(parts)[:240]
