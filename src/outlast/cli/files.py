"""The `diff` and `files` verbs."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from outlast._text import count
from outlast.cli import output
from outlast.cli.connection import with_run
from outlast.cli.formatting import effects, file_changes, outputs, preview, section
from outlast.cli.options import At, Json, RunId
from outlast.runtime.settings import Settings
from outlast.state.entries import call_id
from outlast.state.errors import UsageError
from outlast.state.json_text import as_json_text

if TYPE_CHECKING:
    from outlast.runtime.service import Diff, RunService
    from outlast.state.task_state import TaskState


def diff(
    settings: Settings,
    id: RunId,
    a: Annotated[int, Argument(metavar="A", help="From this checkpoint.")] = 0,
    b: Annotated[int | None, Argument(metavar="B", help="To this one, or else the last.")] = None,
    patch: Annotated[bool, Option("--patch", help="The files alone, for git apply.")] = False,
    bundle: Annotated[bool, Option("--bundle", help="The commits alone, for git fetch.")] = False,
    json: Json = False,
) -> None:
    """Show what changed in state and files between two checkpoints."""
    if patch and json:
        raise UsageError("A patch is not JSON. Give only one of --patch and --json.")
    if bundle and (patch or json):
        raise UsageError("Give only one of --bundle, --patch and --json.")
    if bundle and sys.stdout.isatty():
        raise UsageError("A bundle is binary. Send it to a file: add > FILE to the command.")
    if bundle:
        output.show_bytes(with_run(settings, id, lambda run: run.bundle(a, b)))
    elif patch:
        _show_patch(with_run(settings, id, lambda run: run.patch(a, b)))
    else:
        found = with_run(settings, id, lambda run: run.diff(a, b))
        output.show(as_json_text(found, indent=2) if json else _diff_text(found))


def _show_patch(patch: bytes) -> None:
    if sys.stdout.isatty():
        output.show(patch.decode(errors="backslashreplace").removesuffix("\n"))
    else:
        output.show_bytes(patch)


def _diff_text(found: "Diff") -> str:
    fields = [
        (name, preview(change.before, 40), preview(change.after))
        for name, change in found.state.items()
    ]
    sections = [
        section("State", ("FIELD", "BEFORE", "AFTER"), fields),
        outputs(found.outputs),
        effects(found.effects),
        file_changes(found.files),
    ]
    body = "\n\n".join(filter(None, sections)) or "Nothing changed."
    return f"From checkpoint {found.a} to {found.b}\n\n{body}"


def files(
    settings: Settings,
    id: RunId,
    directory: Annotated[str, Argument(metavar="DIR", help="A new or empty directory.")],
    at: At = None,
    half_done: Annotated[
        bool, Option("--half-done", help="As the last call that was rolled back had left it.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a run's workspace into a directory."""
    if half_done:
        _half_done_files(settings, id, directory, at, json)
        return

    async def write(run: "RunService") -> "TaskState":
        state = await run.state(at)
        await run.files(directory, state.checkpoint)  # A live run may have moved on since.
        return state

    state = with_run(settings, id, write)
    if json:
        output.show_json({"checkpoint": state.checkpoint, **dict(state.workspace)})
    else:
        written = count(state.workspace.files, "file")
        output.show(f"Wrote {written} from checkpoint {state.checkpoint} into {directory}")


def _half_done_files(
    settings: Settings, id: str, directory: str, at: int | None, json: bool
) -> None:
    entry = with_run(settings, id, lambda run: run.write_half_done(directory, at))
    digest, number, size = entry.snapshot
    if json:
        call = call_id(entry.of) if entry.of else None
        found = {"snapshot": digest.hex(), "files": number, "bytes": size}
        output.show_json({"call": call, "name": entry.name, **found})
    else:
        output.show(f"Wrote {count(number, 'file')} as {entry.name} left them into {directory}")
