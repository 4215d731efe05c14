"""The `ls` and `log` verbs."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from outlast._text import local_time, table
from outlast.cli import output
from outlast.cli.connection import has_store, no_store_message, with_run, with_service
from outlast.cli.formatting import status_text
from outlast.cli.options import Json, Labels, RunId, text_flag
from outlast.runtime.settings import Settings
from outlast.state.entries import Status
from outlast.state.labels import parse_labels

if TYPE_CHECKING:
    from outlast.runtime.service import RunService, Service
    from outlast.state.task_state import RunSummary

_LARGEST_SEQ = 2**63 - 1


def ls(
    settings: Settings,
    status: Annotated[Status | None, Option(help="Only runs with this status.")] = None,
    parent: Annotated[str | None, text_flag("--parent", "RUN", "Only this run's children.")] = None,
    task: Annotated[str | None, text_flag("--task", "NAME", "Only this task's runs.")] = None,
    labels: Labels = None,
    needs_attention: Annotated[
        bool, Option("--needs-attention", help="Only runs that need a person, or have failed.")
    ] = False,
    count: Annotated[int | None, text_flag("--count", "N", "The newest N, newest first.")] = None,
    before: Annotated[str | None, text_flag("--before", "RUN", "Only runs older than it.")] = None,
    json: Json = False,
) -> None:
    """List runs, oldest first."""
    wanted = parse_labels(labels)

    async def read(service: "Service") -> list["RunSummary"]:
        return await service.list(
            status,
            parent,
            task=task,
            labels=wanted,
            needs_attention=needs_attention or None,
            count=count,
            before=before,
        )

    exists = has_store(settings)
    runs = with_service(settings, read) if exists else []
    if json:
        output.show_json(runs)
    elif runs:
        heading = "RUN", "TASK", "STATUS", "CHECKPOINT", "UPDATED"
        output.show(table([heading, *map(_row, runs)]))
    else:
        output.tell("No runs." if exists else no_store_message(settings))


def _row(run: "RunSummary") -> tuple[object, ...]:
    status = status_text(run.status, run.reason, run.abandoned)
    return run.id, run.task, status, run.checkpoint, local_time(run.updated_at)


def log(
    settings: Settings,
    id: RunId,
    after: Annotated[int, text_flag("--after", "SEQ", "Only the lines after this one.")] = 0,
    follow: Annotated[bool, Option("--follow", help="Go on until the run comes to rest.")] = False,
    json: Annotated[bool, Option("--json", help="Changes nothing: the log is JSON.")] = False,
) -> None:
    """Print a run's checkpoints and events as JSON Lines."""

    async def read(run: "RunService") -> None:
        async for line in run.log(min(max(after, 0), _LARGEST_SEQ), follow):
            output.show_json(line, indent=None)

    with_run(settings, id, read)
