"""The `export`, `import`, `gc` and `rm` verbs."""

import os
import shlex
from collections.abc import Sequence
from typing import Annotated

from typer import Argument

from outlast._text import count
from outlast.cli import output
from outlast.cli.connection import require_store, with_run, with_service
from outlast.cli.options import Json, RunId, text_flag
from outlast.cli.progress_bars import progress_bar
from outlast.runtime.settings import Settings
from outlast.state.errors import UsageError
from outlast.state.json_text import as_json_text

File = Annotated[str, Argument(metavar="FILE", help="The archive.")]
Keep = Annotated[
    int | None,
    text_flag("--keep", "N", "Prune the files of all but each run's last N checkpoints."),
]


def export(settings: Settings, id: RunId, file: File, json: Json = False) -> None:
    """Write a run, with its files and its children, to an archive."""
    with progress_bar() as progress:
        done = with_run(settings, id, lambda run: run.export(file, progress=progress))
    _report(done, json, f"Exported {_runs(done.runs)} to {file} ({_size(done.bytes)}).")


def import_(settings: Settings, file: File, json: Json = False) -> None:
    """Add the run in an archive to the store."""
    if not os.path.exists(file):  # Before a store is made for it.
        raise UsageError(f"Cannot read {file}: there is no such file. Correct the path.")
    with progress_bar() as progress:
        done = with_service(settings, lambda service: service.import_archive(file, progress))
    command = f"outlast show {shlex.quote(done.runs[0])}{settings.flags}"
    _report(done, json, f"Imported {_runs(done.runs)}. Next: {command}")


def gc(settings: Settings, keep: Keep = None, json: Json = False) -> None:
    """Free the space that no run needs."""
    require_store(settings)
    with progress_bar() as progress:
        done = with_service(settings, lambda service: service.gc(keep, progress=progress))
    pruned = f"Pruned {count(done.pruned, 'snapshot')}. " if keep else ""
    sizes = f"from {_size(done.bytes_before)} to {_size(done.bytes_after)}"
    _report(done, json, f"{pruned}The store went {sizes}.")


def rm(settings: Settings, id: RunId, json: Json = False) -> None:
    """Delete a run and its children, for good."""
    with progress_bar() as progress:
        runs = with_run(settings, id, lambda run: run.rm(progress=progress))
    text = f"Removed {_runs(runs)}. To free the space: outlast gc{settings.flags}"
    _report({"runs": runs}, json, text)


def _runs(ids: Sequence[str]) -> str:
    others = f" and {count(len(ids) - 1, 'descendant')}" if ids[1:] else ""
    return f"run {ids[0]!r}{others}"


def _report(done: object, json: bool, text: str) -> None:
    output.show(as_json_text(done, indent=2) if json else text)


def _size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
