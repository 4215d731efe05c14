"""Tells whether a function is to be awaited, even through other people's decorators.

A `def` wrapper around an `async def` may hand the coroutine on, or may run it and return its
value. The caller needs to know which before the call, and on replay there is no call at all. So
the wrapper's source decides. A wrapper that is not understood counts as a `def`. If that is wrong,
its calls fail and say so, where the opposite mistake would skip them in silence.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import Any


def is_async(fn: Callable[..., Any]) -> bool:
    if inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__):
        return True
    if isinstance(fn, functools.partial):
        return is_async(fn.func)
    wrapper = fn.__func__ if inspect.ismethod(fn) else fn
    wrapped = getattr(wrapper, "__wrapped__", None)
    return wrapped is not None and is_async(wrapped) and _hands_on(wrapper, wrapped)


def _hands_on(wrapper: Callable[..., Any], wrapped: Callable[..., Any]) -> bool:
    try:
        closure = inspect.getclosurevars(wrapper).nonlocals
        names = frozenset(name for name, value in closure.items() if value is wrapped)
        return _returns_only_calls_of(names, wrapper.__code__)
    except (OSError, SyntaxError, TypeError, ValueError):  # It is no function, or has no source.
        return False


@functools.cache  # A step may be declared at each call, and a deploy may replace the source.
def _returns_only_calls_of(names: frozenset[str], code: CodeType) -> bool:
    """Whether every `return` gives just what a function with one of these names returned."""
    nodes = [*ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code))))]

    def calls_wrapped(node: ast.expr | None) -> bool:
        return isinstance(node, ast.Call) and getattr(node.func, "id", None) in names

    def is_its_result(node: ast.expr | None) -> bool:
        if not isinstance(node, ast.Name):
            return calls_wrapped(node)
        values = _values_of(node.id, nodes)
        return bool(values) and all(map(calls_wrapped, values))

    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    return bool(returned) and all(map(is_its_result, returned))


def _values_of(variable: str, nodes: list[ast.AST]) -> list[ast.expr | None]:
    """What the variable is set to, each time. None stands for anything but a plain assignment."""
    assigned = {node.targets[0]: node.value for node in nodes if isinstance(node, ast.Assign)}
    return [
        assigned.get(node)
        for node in nodes
        if isinstance(node, ast.Name) and node.id == variable and isinstance(node.ctx, ast.Store)
    ]
