"""The `rewind` and `fork` verbs."""

import logging
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from outlast._text import brief
from outlast.cli import output
from outlast.cli.connection import with_run
from outlast.cli.formatting import file_changes, preview, report_status, section, status_line
from outlast.cli.options import Json, RunId, text_flag
from outlast.runtime.settings import Settings

if TYPE_CHECKING:
    from outlast.runtime.service import Rewind, RunService
    from outlast.state.task_state import TaskState

Checkpoint = Annotated[int, Argument(metavar="N", help="The checkpoint to go on from.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what it would do.")]


def rewind(
    settings: Settings,
    id: RunId,
    checkpoint: Checkpoint,
    note: Annotated[str | None, text_flag("--note", "TEXT", "What was learned.")] = None,
    undo: Annotated[
        bool, Option("--undo", help="Have the next worker run the effects' undo hooks first.")
    ] = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Take a run's calls and files back to a checkpoint."""

    async def apply(run: "RunService") -> tuple["Rewind", "TaskState"]:
        return await run.rewind(checkpoint, note, undo, dry_run), await run.state()

    changes, state = with_run(settings, id, apply)
    if json:
        output.show_json(changes)
    elif dry_run:
        output.show(_rewind_text(f"A rewind to checkpoint {checkpoint} would do this.", changes))
    else:
        heading = f"Rewound to checkpoint {checkpoint}. A rewind can itself be rewound."
        output.show(f"{_rewind_text(heading, changes)}\n\n{status_line(state)}")


def _rewind_text(heading: str, changes: "Rewind") -> str:
    staying = [
        (
            f"{e.child} {e.call}" if e.child else e.call,
            e.name,
            e.status,
            "yes" if e.call in changes.undo and not e.child else "no",
            preview(e.arguments),
        )
        for e in changes.effects
    ]
    sections = [
        heading,
        file_changes(changes.files) or "No file changes.",
        section(
            "Effects that stay in the world",
            ("CALL", "NAME", "STATUS", "UNDO", "ARGUMENTS"),
            staying,
        ),
        section(
            "Network commands that cannot be taken back",
            ("COMMAND",),
            [(brief(command),) for command in changes.commands],
        ),
    ]
    return "\n\n".join(filter(None, sections))


def fork(
    settings: Settings,
    id: RunId,
    checkpoint: Checkpoint,
    new_id: Annotated[str, text_flag("--id", "RUN", "The new run's ID.")],
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Start an independent run from one of this run's checkpoints."""

    async def look(run: "RunService") -> "Rewind":
        changes = await run.preview(checkpoint)
        _warn(changes.fork_warning)
        return changes

    async def apply(run: "RunService") -> "TaskState":
        _warn(await run.fork_warning())
        return await (await run.fork(checkpoint, new_id)).state()

    if not dry_run:
        report_status(with_run(settings, id, apply), json)
    elif json:
        output.show_json(with_run(settings, id, look))
    else:
        heading = f"A fork at checkpoint {checkpoint} would differ from the run in this."
        output.show(_rewind_text(heading, with_run(settings, id, look)))


def _warn(warning: str | None) -> None:
    if warning:
        output.tell(f"Warning: {warning}", logging.WARNING)
