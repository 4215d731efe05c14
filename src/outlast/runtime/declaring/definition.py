"""What an author declared about a step or an effect."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from outlast.runtime.declaring.function import Function
from outlast.runtime.declaring.limit import Limit
from outlast.runtime.declaring.retry import ONCE, Retry
from outlast.state.errors import UsageError

if TYPE_CHECKING:
    from outlast.state.entries import Role

MARK = "__outlast__"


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
    rematch: Callable[[Definition, dict[str, Any], dict[str, Any]], dict[str, Any]] | None = None
    """Given a call's arguments and the matched ones, returns those that identify the call."""
    limits: Sequence[Limit] = ()
    name: str = field(init=False)
    role: Role = field(init=False)
    by_order: bool = field(init=False)
    """A step with `match=()`: only their order tells its calls apart."""
    acts_outside: bool = field(init=False)
    """The call changes something outside its run, so it is never made for a turn that is over."""
    matches_all: bool = field(init=False)
    """The arguments that a call is given, and no others, identify it."""

    def __post_init__(self) -> None:
        function = self.function
        self.name, self.role = function.name, self._role()
        self._check()
        self.by_order = self.match is not None and not (self.match or self.effect or self.waits)
        self.acts_outside = self.role == "effect" or self.spawns or self.network
        self.matches_all = self.match is None and function.is_plain and not function.defaults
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
        if self.timeout is not None and not self.function.is_async:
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


def refuse_to_block_loop(definition: Definition) -> None:
    """For a `def` call on the event loop that cannot leave its worker while it waits."""
    if limit := next((limit for limit in definition.limits if limit.concurrency), None):
        raise UsageError(
            f"Inside an effect, a hook or a workspace step, {definition.name} would block the "
            f"event loop while it waits for the limit {limit.name!r}, whose holders may need that "
            "loop. Make it `async def`."
        )


def blocking_its_holder(definition: Definition, limit: str) -> UsageError:
    return UsageError(
        f"{definition.name} blocks the event loop while it waits for the limit {limit!r}, and a "
        "call on that loop, which cannot end meanwhile, has the place. Make it `async def`."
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
