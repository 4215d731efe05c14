"""What `outlast check` verifies: the store's bytes, and that unfinished runs suit the code."""

import asyncio
from contextlib import closing

from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.settings import Settings
from outlast.runtime.upkeep.check import CheckResult, Problem, check_store
from outlast.runtime.upkeep.progress import Progress, ProgressMeter
from outlast.runtime.upkeep.replay_check import ReplayCheck, replay_unfinished
from outlast.state.errors import StoreDamaged
from outlast.store.store import Store

__all__ = ["CheckResult", "ReplayCheck", "check_replays", "verify_store"]


def verify_store(settings: Settings, progress: Progress | None) -> CheckResult:
    """Reads the whole store. Damage is reported in the verdict, even if the store cannot open."""
    try:
        with _open_store(settings) as store:
            return check_store(store, ProgressMeter(progress))
    except StoreDamaged as error:
        message = f"Its database cannot be read: {error.__cause__ or error}"
        return CheckResult(ok=False, runs=0, problems=[Problem(run=None, message=message)])


def check_replays(settings: Settings, registry: TaskRegistry) -> list[ReplayCheck]:
    """Replays each unfinished run on these tasks, without executing a call or writing anything."""
    with _open_store(settings) as store:
        return asyncio.run(replay_unfinished(store, settings, registry))


def _open_store(settings: Settings) -> closing[Store]:
    return closing(Store(settings.store, settings.blobs, settings.workdir))
