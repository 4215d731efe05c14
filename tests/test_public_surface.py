"""All that a user may rely on, against public_surface.txt.

A line there may be added, but once released it is never changed or removed. To write the file
again: python -m tests.test_public_surface
"""

import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import typer
from pydantic import BaseModel

import outlast
import outlast.integrations
from outlast.cli import _app
from outlast.drill.results import DrillReport, Trial
from outlast.runtime.builtins.memory import Fact, Memory
from outlast.runtime.requests.creation import Options
from outlast.runtime.requests.diff import Diff
from outlast.runtime.requests.rewinding import Rewind
from outlast.runtime.telemetry.endpoints import Endpoints
from outlast.runtime.triggers.ticks import ScheduleSummary
from outlast.runtime.upkeep.archive import Archived
from outlast.runtime.upkeep.gc import Collected
from outlast.server.app import make_app
from outlast.server.guard import Access
from outlast.server.templates import Templates
from outlast.state.conversation import Message
from outlast.state.task_state import LogLine, RunSummary

PINNED = Path(__file__).with_name("public_surface.txt")

INTEGRATIONS = [
    module.name
    for module in pkgutil.iter_modules(outlast.integrations.__path__, "outlast.integrations.")
    if "._" not in module.name
]
MODULES = ["outlast", "outlast.sync", "outlast.testing", "outlast.agent", *INTEGRATIONS]
UNNAMED = [
    Options,
    Memory,
    Fact,
    RunSummary,
    ScheduleSummary,
    LogLine,
    Message,
    Diff,
    Rewind,
    Archived,
    Collected,
    DrillReport,
    Trial,
]
"""Users meet these as arguments or results, without importing them."""


def parameters(function):
    """Names, kinds and plain defaults. Annotations read differently from one Python to the next."""
    signature = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty, default=shown(parameter.default))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def shown(default):
    plain = isinstance(default, str | int | float | tuple | None)
    return default if plain or default is inspect.Parameter.empty else ...


def describe_function(name, function):
    awaited = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return f"{name}{parameters(function)}{' async' * awaited}"


def fields(cls):
    if issubclass(cls, BaseModel):
        return [name for name, field in cls.model_fields.items() if not field.exclude]
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return [*inspect.get_annotations(cls)]


def assigned(cls):
    """The attributes that its own methods set."""
    return re.findall(r"\bself\.(\w+)(?=(?::[^=\n]+|(?:, self\.\w+)*) = )", inspect.getsource(cls))


def is_named(error):
    """A class between two public ones may come and go."""
    return error.__module__ == "builtins" or error.__name__ in outlast.__all__


def describe_class(name, cls):
    if issubclass(cls, BaseException):
        yield f"{name} < {next(filter(is_named, cls.__mro__[1:])).__name__}"
    elif "__init__" in vars(cls) and name.startswith("outlast.integrations"):
        yield describe_function(name, cls.__init__)
    elif cls is outlast.Retry:
        yield describe_function(name, cls)
    else:
        yield name  # Outlast makes these, so their constructors are its own.
    # What a framework's base class declares is that framework's to keep.
    inherited = {
        member
        for base in cls.__mro__[1:]
        for member in (*dir(base), *inspect.get_annotations(base))
    }
    for member in sorted({*vars(cls), *fields(cls), *assigned(cls)} - inherited):
        if not member.startswith("_"):
            value = vars(cls).get(member)
            is_method = inspect.isfunction(value)
            yield describe_function(f"{name}.{member}", value) if is_method else f"{name}.{member}"


def python_names():
    for module in map(importlib.import_module, MODULES):
        for member in sorted(module.__all__):
            name, value = f"{module.__name__}.{member}", getattr(module, member)
            if inspect.isclass(value):
                yield from describe_class(name, value)
            elif callable(value):
                yield describe_function(name, value)
    for cls in UNNAMED:
        yield from describe_class(f"({cls.__name__})", cls)


def verbs():
    for name, verb in sorted(typer.main.get_command(_app()).commands.items()):
        arguments = [p for p in verb.params if p.param_type_name == "argument"]
        words = [p.metavar if p.required else f"[{p.metavar}]" for p in arguments]
        flags = sorted(flag for p in verb.params if p not in arguments for flag in p.opts)
        yield " ".join(["outlast", name, *words, *flags])


def routes():
    probes = Endpoints().routes
    yield from (f"GET {path}" for path in sorted(probes))
    guard = make_app(None, {}, Templates(), Access("a-test-token", None, "127.0.0.1", ()), probes)
    document = guard._app.openapi()
    for path, operations in sorted(document["paths"].items()):
        for method, operation in sorted(operations.items()):
            given = [p["name"] for p in operation.get("parameters", ()) if p["in"] != "path"]
            body = re.search(r"/schemas/(\w+)", str(operation.get("requestBody")))
            keys = document["components"]["schemas"][body[1]]["properties"] if body else ()
            words = [*sorted(given), *([f"{{{', '.join(sorted(keys))}}}"] if keys else [])]
            yield " ".join([method.upper(), path, *words])


def surface():
    return "\n\n".join("\n".join(part()) for part in (python_names, verbs, routes)) + "\n"


def test_names_signatures_verbs_flags_and_routes_are_as_pinned():
    assert surface().splitlines() == PINNED.read_text().splitlines()


def test_sync_mirrors_every_awaitable_name():
    awaitable = {n for n in outlast.__all__ if inspect.iscoroutinefunction(getattr(outlast, n))}
    about_asyncio = {"wait_tasks"}  # Code with no event loop has no tasks to wait for.
    assert set(outlast.sync.__all__) == awaitable - about_asyncio | {"connect", "memory"}


if __name__ == "__main__":
    PINNED.write_text(surface())
