"""Identifies a marked tool's call by what the model sent.

The function gets validated arguments, which may hold what a `default_factory` made up, or the
model's call ID. Those differ between two equal requests, and between an execution and its replay.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from outlast.runtime.integration import Definition, Frame, current_frame


@dataclass
class ToolRequest:
    """A tool call as the model sent it."""

    name: str
    sent: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The constant defaults. A `Field` or a schema may declare them, unseen by the function."""
    injected: Collection[str] = ()
    """The parameters that count although the model does not send them."""
    frame: Frame | None = field(default_factory=current_frame)
    definition: Definition | None = None

    def bind(self, definition: Definition | None) -> None:
        """Has this request identify calls to `definition`, and to nothing else the tool calls."""
        self.definition = definition
        if definition:
            # The framework holds the function, so there is no handing it another definition.
            definition.rematch = _by_request

    def without_defaults(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that differ from their constant defaults."""
        defaults = self.defaults
        return {
            n: data for n, data in arguments.items() if n not in defaults or defaults[n] != data
        }


_request: ContextVar[ToolRequest | None] = ContextVar("outlast_tool_request", default=None)
current_request = _request.get


@contextmanager
def tool_request(
    name: str,
    sent: Mapping[str, Any],
    schema: Mapping[str, Any],
    definition: Definition | None = None,
    injected: Collection[str] = (),
) -> Iterator[None]:
    """Makes a request the current one for a tool call.

    `schema` is that of the tool's parameters, as the model is shown it.
    """
    request = ToolRequest(name, sent, defaults_in(schema), injected)
    request.bind(definition)
    token = _request.set(request)
    try:
        yield
    finally:
        _request.reset(token)


def defaults_in(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that a JSON schema gives, by parameter."""
    fields = schema.get("properties", {}).items()
    return {n: one["default"] for n, one in fields if isinstance(one, dict) and "default" in one}


def is_scalar(value: object) -> bool:
    """Whether a value is text, a number, a bool or None.

    Nothing is made up inside such a value, and validation makes the same of `5` and `"5"`.
    """
    return value is None or type(value) in (str, int, float, bool)


def _by_request(
    definition: Definition, named: dict[str, Any], matched: dict[str, Any]
) -> dict[str, Any]:
    """The arguments that identify a call, taken from the current request where there is one.

    A tool that is called in any other way than by its request is an ordinary function.
    """
    request = _request.get()
    if not request or request.definition is not definition or request.frame is not current_frame():
        return matched
    sent, matched = request.sent, request.without_defaults(matched)
    fixed = {n: data for n, data in matched.items() if n not in named or n in request.injected}
    scalars = {n: data for n, data in matched.items() if n in sent and is_scalar(named.get(n))}
    # An alias, or a lone model's fields, are sent under names that no parameter has.
    others = definition.match is None or matched.keys() - scalars.keys() - fixed.keys()
    asked = {n: data for n, data in sent.items() if n in matched or (others and n not in named)}
    made_up = matched.keys() - sent.keys() - fixed.keys()
    if definition.match and made_up and sent.keys() <= named.keys():
        asked = dict(sent)  # What was to tell its calls apart is left out, so all the rest must.
    inner = {n: _as_validated(data, named[n]) for n, data in asked.items() if n in named}
    return asked | inner | fixed | scalars


def _as_validated(sent: Any, value: Any) -> Any:
    """What was sent, with each scalar in it as validation read it."""
    if isinstance(sent, dict):
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        return {k: _as_validated(v, fields[k]) if k in fields else v for k, v in sent.items()}
    if isinstance(sent, list) and isinstance(value, list | tuple) and len(sent) == len(value):
        return [*map(_as_validated, sent, value)]
    return value if is_scalar(sent) and is_scalar(value) else sent
