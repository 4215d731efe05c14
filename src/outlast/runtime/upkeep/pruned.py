"""Tells files that `gc --keep` has pruned from files that are damaged."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from outlast.state.errors import StoreDamaged, UsageError
from outlast.state.snapshot import Snapshot
from outlast.store.rows import RunRow
from outlast.store.store import Store


@contextmanager
def refuse_if_pruned(
    store: Store, run: RunRow, flags: str, *snapshots: Snapshot | None
) -> Iterator[None]:
    """Raises `UsageError` if the snapshots are pruned before or while the block reads them."""

    def refuse_pruned() -> None:
        if not all(store.has_snapshot(run, found.digest) for found in snapshots if found):
            raise UsageError(
                f"Those files of run {run.id!r} have been pruned by `outlast gc --keep`. Name "
                f"later checkpoints. The latest is in: outlast show {shlex.quote(run.id)}{flags}"
            ) from None

    refuse_pruned()
    try:
        yield
    except StoreDamaged:
        refuse_pruned()
        raise
