"""The `ls` and `log` verbs."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from outlast._text import local_time, table
from outlast.cli import output
from outlast.cli.connection import has_store, no_store_message, with_run, with_service
from outlast.cli.formatting import status_text
from outlast.cli.options import Json, RunId, text_flag
from outlast.runtime.settings import Settings
from outlast.state.entries import Status

if TYPE_CHECKING:
    from outlast.runtime.service import RunService
    from outlast.state.task_state import RunSummary

_LARGEST_SEQ = 2**63 - 1


def ls(
    settings: Settings,
    status: Annotated[Status | None, Option(help="Only runs with this status.")] = None,
    parent: Annotated[str | None, text_flag("--parent", "RUN", "Only this run's children.")] = None,
    json: Json = False,
) -> None:
    """List runs, oldest first."""
    exists = has_store(settings)
    runs = with_service(settings, lambda service: service.list(status, parent)) if exists else []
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
