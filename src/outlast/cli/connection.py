"""Opens the store for a verb, and runs its work on an event loop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from outlast.runtime.settings import Settings
from outlast.state.errors import RunNotFound, UsageError

if TYPE_CHECKING:
    from outlast.runtime.service import RunService, Service

T = TypeVar("T")


def with_service(settings: Settings, work: Callable[[Service], Awaitable[T]]) -> T:
    """Runs `work` and returns its result. Creates the store if there is none."""
    from outlast.runtime.service import run_as_main

    return run_as_main(settings, work)


def with_run(settings: Settings, id: str, work: Callable[[RunService], Awaitable[T]]) -> T:
    """Runs `work` on an existing run, and returns its result. Creates no store."""

    async def main(service: Service) -> T:
        return await work(await service.get(id))

    if not has_store(settings):
        raise RunNotFound(f"There is no run {id!r}. {no_store_message(settings)}")
    return with_service(settings, main)


def has_store(settings: Settings) -> bool:
    from outlast.runtime.service import store_exists

    return store_exists(settings.store)


def no_store_message(settings: Settings) -> str:
    return (
        f"There is no store at {settings.store}. Name another with --store or OUTLAST_STORE, "
        "or start a run: outlast run --help"
    )


def require_store(settings: Settings) -> None:
    """Refuses to go on without a store, so that a verb does not create one only to report on it."""
    if not has_store(settings):
        raise UsageError(no_store_message(settings))
