"""Only a `_compat.py` uses its framework's private names. Ruff checks the use of attributes."""

import ast
import importlib
import inspect
import pkgutil

import outlast.agent
import outlast.integrations

OURS = "_common", "_compat", "_extras", "_text"
MODULES = [
    importlib.import_module(module.name)
    for package in (outlast.agent, outlast.integrations)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    if not module.name.endswith("._compat")
]


def is_private(name):
    return name.startswith("_") and not name.endswith("_")


def imported_names(module):
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def overridden_methods(cls):
    foreign = [base for base in cls.__mro__ if not base.__module__.startswith("outlast.")]
    methods = (name for name, member in vars(cls).items() if inspect.isfunction(member))
    return [name for name in methods if any(name in vars(base) for base in foreign)]


def test_no_other_module_imports_a_private_name():
    found = [
        (module.__name__, name)
        for module in MODULES
        for name in imported_names(module)
        if any(is_private(part) for part in name.split(".") if part not in OURS)
    ]

    assert found == []


def test_no_other_module_overrides_a_frameworks_private_method():
    found = [
        (cls, name)
        for module in MODULES
        for cls in vars(module).values()
        if inspect.isclass(cls) and cls.__module__ == module.__name__
        for name in filter(is_private, overridden_methods(cls))
    ]

    assert found == []
