"""Tells whether a function is to be awaited, even through other people's decorators.

A `def` wrapper around an `async def` may hand the coroutine on, or may run it and return its
value. The caller needs to know which before the call, and on replay there is no call at all. So
the wrapper's source decides. A wrapper that is not understood counts as a `def`. If that is wrong,
its calls fail and say so, where the opposite mistake would skip them in silence.
"""

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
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


@functools.cache  # A step may be declared at each call.
def _returns_only_calls_of(names: frozenset[str], code: CodeType) -> bool:
    """Whether the code returns what each call of these names gives, and nothing else."""
    [source] = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    nodes = [*_outside_inner_functions(source)]
    returned = {
        value
        for node in nodes
        if isinstance(node, ast.Return)
        for value in _values_of(node.value, nodes)
    }
    calls = {
        node
        for node in ast.walk(source)
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in names
    }
    return bool(calls) and returned == calls and _could_be_source_of(code, source)


def _outside_inner_functions(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node
            yield from _outside_inner_functions(node)


def _values_of(expression: ast.expr | None, nodes: list[ast.AST]) -> list[ast.expr | None]:
    """The expression, or all that it is set to if it is a variable. None stands for the unknown."""
    if not isinstance(expression, ast.Name):
        return [expression]
    assigned = {node.targets[0]: node.value for node in nodes if isinstance(node, ast.Assign)}
    targets = (n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return [assigned.get(target) for target in targets if target.id == expression.id] or [None]


def _could_be_source_of(code: CodeType, source: ast.AST) -> bool:
    """Whether it has every name that the code uses. A deploy may have replaced the file."""
    used = re.findall(r"\w+", " ".join([*code.co_names, *code.co_freevars]))
    plain = {name for name in used if "__" not in name}  # Python renames a class's private names.
    return plain <= {*re.findall(r"\w+", ast.unparse(source))}
