"""The `export`, `import`, `gc` and `rm` verbs."""

import os
import shlex
from collections.abc import Sequence
from typing import Annotated

from typer import Argument

from outlast._text import count
from outlast.cli import output
from outlast.cli.connection import require_store, with_run, with_service
from outlast.cli.options import Json, parse_duration, text_flag
from outlast.cli.progress_bars import progress_bar
from outlast.runtime.settings import Settings
from outlast.state.errors import UsageError
from outlast.state.json_text import as_json_text

File = Annotated[str, Argument(metavar="FILE", help="The archive.")]
MaybeFile = Annotated[str | None, Argument(metavar="FILE", help="The archive.")]
MaybeRun = Annotated[str | None, Argument(metavar="RUN", help="The run's ID.")]
All = Annotated[str | None, text_flag("--all", "FILE", "Write every run, thread and fact there.")]
Thread = Annotated[str | None, text_flag("--thread", "NAME", "A thread of LangGraph's.")]
Namespace = Annotated[str | None, text_flag("--memory", "NAMESPACE", "All of the facts in it.")]
Keep = Annotated[
    int | None,
    text_flag("--keep", "N", "Prune the files of all but each run's last N checkpoints."),
]
OlderThan = Annotated[
    str | None,
    text_flag("--older-than", "AGE", "Remove the families that ended this long ago, such as 30d."),
]


def export(
    settings: Settings,
    id: MaybeRun = None,
    file: MaybeFile = None,
    all: All = None,
    json: Json = False,
) -> None:
    """Write a run, with its files, children and threads, to an archive."""
    with progress_bar() as progress:
        if id is not None and file is not None and all is None:
            done = with_run(settings, id, lambda run: run.export(file, progress=progress))
        elif id is None and all is not None:
            require_store(settings)
            done = with_service(settings, lambda service: service.export_all(all, progress))
        else:
            raise UsageError("Type either: outlast export RUN FILE, or: outlast export --all FILE")
    what = _runs(done.runs) if all is None else "the whole store"
    _report(done, json, f"Exported {what} to {file or all} ({_size(done.bytes)}).")


def import_(settings: Settings, file: File, json: Json = False) -> None:
    """Add what is in an archive to the store."""
    if not os.path.exists(file):  # Before a store is made for it.
        raise UsageError(f"Cannot read {file}: there is no such file. Correct the path.")
    with progress_bar() as progress:
        done = with_service(settings, lambda service: service.import_archive(file, progress))
    verb = f"show {shlex.quote(done.runs[0])}" if done.runs else "check"
    what = _runs(done.runs) if done.runs else "the archive's threads and facts"
    _report(done, json, f"Imported {what}. Next: outlast {verb}{settings.flags}")


def gc(
    settings: Settings, keep: Keep = None, older_than: OlderThan = None, json: Json = False
) -> None:
    """Free the space that no run needs."""
    age = None if older_than is None else parse_duration("--older-than", older_than)
    require_store(settings)
    with progress_bar() as progress:
        done = with_service(
            settings, lambda service: service.gc(keep, older_than=age, progress=progress)
        )
    pruned = f"Pruned {count(done.pruned, 'snapshot')}. " if keep else ""
    if age is not None and not done.runs:
        pruned = f"No family can be removed yet. {pruned}"
    sizes = f"from {_size(done.bytes_before)} to {_size(done.bytes_after)}"
    _report(done, json, f"{pruned}The store went {sizes}.")


def rm(
    settings: Settings,
    id: MaybeRun = None,
    thread: Thread = None,
    memory: Namespace = None,
    json: Json = False,
) -> None:
    """Delete a run and its children, a thread, or a namespace of memory, for good."""
    if [id, thread, memory].count(None) != 2:
        raise UsageError("Name one thing to remove: RUN, --thread NAME or --memory NAMESPACE.")
    runs: list[str] = []
    if id is not None:
        with progress_bar() as progress:
            runs = with_run(settings, id, lambda run: run.rm(progress=progress))
        what = _runs(runs)
    elif thread is not None:
        require_store(settings)
        with_service(settings, lambda service: service.remove_thread(thread))
        what = f"the thread {thread!r}"
    elif memory is not None:
        require_store(settings)
        with_service(settings, lambda service: service.remove_memory(memory))
        what = f"the facts in memory({memory!r})"
    _report({"runs": runs}, json, f"Removed {what}. To free the space: outlast gc{settings.flags}")


def _runs(ids: Sequence[str]) -> str:
    if not ids or not all(id.startswith(f"{ids[0]}/") for id in ids[1:]):
        return count(len(ids), "run")
    others = f" and {count(len(ids) - 1, 'descendant')}" if ids[1:] else ""
    return f"run {ids[0]!r}{others}"


def _report(done: object, json: bool, text: str) -> None:
    output.show(as_json_text(done, indent=2) if json else text)


def _size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
