"""A runtime for AI agents that outlive the machines under them."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from outlast._api import *  # noqa: F403
    from outlast._declaring_api import *  # noqa: F403

_APIS = ("outlast._declaring_api", "outlast._api")
"""The modules that hold the public names, the quickest to import first."""


class _Package(ModuleType):
    """Loads names on first use, so that a module which only declares tasks loads no runtime."""

    def __getattr__(self, name: str) -> Any:
        if name in ("agent", "testing"):
            return importlib.import_module(f"outlast.{name}")
        apis = map(importlib.import_module, _APIS)
        if name == "__all__":
            return sorted(public for api in apis for public in api.__all__)
        for api in () if name.startswith("_") else apis:
            if name in api.__all__:
                value = vars(self)[name] = getattr(api, name)
                return value
        raise AttributeError(f"module 'outlast' has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the packages `state` and `workspace` must not hide the functions so named.
        if not (isinstance(value, ModuleType) and name in ("state", "workspace")):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*self.__all__]


sys.modules[__name__].__class__ = _Package
