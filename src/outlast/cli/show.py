"""`show`: a run's task state, or its conversation."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from outlast.cli import output
from outlast.cli.connection import with_run
from outlast.cli.listing import status_words
from outlast.cli.options import At, Json, RunId
from outlast.cli.output import as_json_text, brief, count, local_time, table
from outlast.runtime.settings import Settings

if TYPE_CHECKING:
    from outlast.state.conversation import Message
    from outlast.state.task_state import Budget, Effect, Output, Pending, Recovery, TaskState

LATEST = 10
"""The rows that a person is shown of a list that may be long."""

Row = Sequence[object]


def show(
    settings: Settings,
    id: RunId,
    at: At = None,
    conversation: Annotated[
        bool, Option("--conversation", help="The messages to and from its models instead.")
    ] = False,
    json: Json = False,
) -> None:
    """Show a run's task state."""
    if conversation:
        messages = with_run(settings, id, lambda run: run.conversation(at))
        if json:
            output.show_json(messages)
        elif messages:
            output.show("\n\n".join(map(_message, messages)))
        else:
            output.tell(f"Run {id!r} has recorded no model call.")
    else:
        state = with_run(settings, id, lambda run: run.state(at))
        output.show(as_json_text(state, indent=2) if json else _state(state))


def _message(message: "Message") -> str:
    reasoning = message.reasoning and f"(reasoning) {message.reasoning}"
    calls = (f"-> {call.name} {call.arguments}" for call in message.tool_calls)
    body = "\n".join(filter(None, [reasoning, message.text.rstrip(), *calls])).replace("\r\n", "\n")
    heading = f"tool {brief(message.tool_name)}" if message.tool_name else message.role
    # Indented, so that no message can pass for the start of another.
    return f"{heading}:\n{textwrap.indent(body, '    ')}"


def _state(state: "TaskState") -> str:
    sections = [
        table((name, value) for name, value in _facts(state) if value),
        _pending(state.pending),
        outputs(state.outputs),
        effects(state.effects),
        recoveries(state.recoveries),
    ]
    return "\n\n".join(filter(None, sections))


def _facts(state: "TaskState") -> Iterator[tuple[str, object]]:
    abandoned = state.status == "running" and state.next is not None
    files = state.workspace
    yield "run", state.id
    yield "task", state.task
    yield "parent", state.parent
    yield "status", status_words(state.status, state.reason, abandoned)
    yield "next", state.next
    yield "error", state.error and brief(f"{state.error.type}: {state.error.message}", 1000)
    if diverged := state.divergence:
        yield "recorded", f"{diverged.recorded.name}({diverged.recorded.arguments})"
        yield "asked for", f"{diverged.asked.name}({diverged.asked.arguments})"
    yield "goal", state.goal and brief(state.goal, 1000)
    yield from (("constraint", brief(rule, 1000)) for rule in state.constraints)
    yield from (("note", brief(note, 1000)) for note in state.notes)
    yield "input", preview(state.input) if state.input else None
    yield "checkpoint", str(state.checkpoint)
    yield (
        "workspace",
        files.snapshot and f"{count(files.files, 'file')}, {count(files.bytes, 'byte')}",
    )
    yield "spent", _spending(state.budget)
    yield "deadline", state.deadline and local_time(state.deadline)
    yield "wakes", state.wake_at and local_time(state.wake_at)
    yield from (("value", f"{name}: {preview(value)}") for name, value in state.values.items())
    yield "result", preview(state.result, 1000) if state.status == "done" else None


def _spending(budget: "Budget") -> str:
    return ", ".join(
        f"{budget.spent.get(unit, 0):,.10g}"
        + (f" of {budget.limit[unit]:,.10g}" if unit in budget.limit else "")
        + f" {unit}"
        for unit in {**budget.limit, **budget.spent}
    )


def _pending(calls: Sequence["Pending"]) -> str:
    rows = [(call.call, call.name, call.status, call.attempts, _when(call)) for call in calls]
    return section("Pending", ("CALL", "NAME", "STATUS", "ATTEMPTS", "WHEN"), rows)


def _when(call: "Pending") -> str:
    if retry := call.retry:
        cause = brief(f"{retry.error.type}: {retry.error.message}")
        return f"again at {local_time(retry.at)}, after {cause}"
    return f"since {local_time(call.since)}"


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


def section(title: str, heading: Row, rows: Sequence[Row], total: int = 0) -> str:
    if total > len(rows):
        title += f" (the last {len(rows)} of {total:,}; --json has them all)"
    return f"{title}\n{textwrap.indent(table([heading, *rows]), '  ')}" if rows else ""


def preview(value: Any, width: int = 100) -> str:
    return brief(as_json_text(value), width)
