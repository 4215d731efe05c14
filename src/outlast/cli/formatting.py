"""Formats a run's status and lists, for the several verbs that print them."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from outlast._text import brief, table
from outlast.cli import output
from outlast.state.json_text import as_json_text

if TYPE_CHECKING:
    from outlast.runtime.service import FileChange
    from outlast.state.task_state import Effect, Output, Recovery, TaskState

LATEST = 10
"""How many rows of a long list are shown."""

Row = Sequence[object]


def report_status(state: "TaskState", json: bool) -> None:
    """Prints one line on the run's status, or with `json` its whole state."""
    if json:
        output.show_json(state)
    else:
        output.show(status_line(state))


def status_line(state: "TaskState") -> str:
    why = state.error.message if state.error and state.status == "cancelled" else None
    words = f"Run {state.id!r} is {state.status}.", why, state.next and f"Next: {state.next}"
    return " ".join(filter(None, words))


def status_text(status: str, reason: str | None, abandoned: bool) -> str:
    why = "its worker has gone" if abandoned else reason
    return f"{status} ({why})" if why else status


def outputs(results: Sequence["Output"]) -> str:
    rows = [(o.checkpoint, o.call, o.name, preview(o.result, 60)) for o in results[-LATEST:]]
    return section("Outputs", ("CHECKPOINT", "CALL", "NAME", "RESULT"), rows, len(results))


def effects(entries: Sequence["Effect"]) -> str:
    rows = [(e.call, e.name, e.status, e.key, preview(e.arguments, 60)) for e in entries[-LATEST:]]
    return section("Effects", ("CALL", "NAME", "STATUS", "KEY", "ARGUMENTS"), rows, len(entries))


def recoveries(records: Sequence["Recovery"]) -> str:
    heading = (
        "FROM CHECKPOINT",
        "CAUSE",
        "CUT SHORT",
        "RESTART DELAY",
        "WORK REDONE",
        "FIRST ACTION",
    )
    rows = [
        (
            record.checkpoint,
            record.cause,
            ", ".join(record.interrupted) or "-",
            f"{record.restart_delay_s:.2f} s",
            f"{record.redone_s:.2f} s",
            record.first_action or "-",
        )
        for record in records[-LATEST:]
    ]
    return section("Recoveries", heading, rows, len(records))


def file_changes(changes: "list[FileChange]") -> str:
    paths = [(file.change, file.path.replace("\n", "\\n")) for file in changes]
    return section("Files", ("CHANGE", "PATH"), paths)


def section(title: str, heading: Row, rows: Sequence[Row], total: int = 0) -> str:
    """A titled table, or nothing if it has no rows. `total` counts the rows left out too."""
    if total > len(rows):
        title += f" (the last {len(rows)} of {total:,}; --json has them all)"
    return f"{title}\n{textwrap.indent(table([heading, *rows]), '  ')}" if rows else ""


def preview(value: Any, width: int = 100) -> str:
    return brief(as_json_text(value), width)
