"""A runtime for AI agents that outlive the machines under them."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from outlast._api import *  # noqa: F403


class _Package(ModuleType):
    """Loads the API on first use, so that `outlast --help` need not wait for it."""

    def __getattr__(self, name: str) -> Any:
        if name in ("agent", "testing"):
            return importlib.import_module(f"outlast.{name}")
        api = (
            importlib.import_module("outlast._api") if name[0] != "_" or name == "__all__" else None
        )
        if api is None or name not in ("__all__", *api.__all__):
            raise AttributeError(f"module 'outlast' has no attribute {name!r}")
        value = vars(self)[name] = getattr(api, name)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the packages `state` and `workspace` must not hide the functions so named.
        if not (isinstance(value, ModuleType) and name in ("state", "workspace")):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*self.__all__]


sys.modules[__name__].__class__ = _Package
