"""The `show` verb, which prints a run's task state or its conversation."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from outlast._text import brief, count, local_time, table
from outlast.cli import output
from outlast.cli.connection import with_run
from outlast.cli.formatting import effects, outputs, preview, recoveries, section, status_text
from outlast.cli.options import At, Json, RunId, text_flag
from outlast.runtime.settings import Settings
from outlast.state.json_text import as_json_text
from outlast.state.labels import as_pairs

if TYPE_CHECKING:
    from outlast.state.conversation import Message
    from outlast.state.report import Report
    from outlast.state.task_state import Budget, Error, Pending, TaskState


def show(
    settings: Settings,
    id: RunId,
    at: At = None,
    generation: Annotated[
        int | None,
        text_flag("--generation", "N", "As it was before a continue_with. The first is 0."),
    ] = None,
    conversation: Annotated[
        bool, Option("--conversation", help="The messages to and from its models instead.")
    ] = False,
    json: Json = False,
) -> None:
    """Show a run's task state."""
    if conversation:
        messages = with_run(settings, id, lambda run: run.conversation(at, generation=generation))
        if json:
            output.show_json(messages)
        elif messages:
            output.show("\n\n".join(map(_message, messages)))
        else:
            output.tell(f"Run {id!r} has recorded no model call.")
    else:
        report = with_run(settings, id, lambda run: run.full_report(at, generation))
        state = report.task_state()
        why = report.why(report.history.status_entry) if state.status == "parked" else ""
        why = "" if state.error else why  # The error is the reason, and has a line of its own.
        unserved = at is None and generation is None and _needs_a_worker(report, state)
        output.show(
            as_json_text(state, indent=2) if json else _state_text(state, why, unserved, report)
        )


def _needs_a_worker(report: "Report", state: "TaskState") -> bool:
    """Whether the run is due, and no live worker knows its task."""
    due = state.status == "waiting" and state.wake_at and state.wake_at.timestamp() <= report.now
    return bool(due or state.status == "queued") and not report.served


def _message(message: "Message") -> str:
    reasoning = message.reasoning and f"(reasoning) {message.reasoning}"
    calls = (f"-> {call.name} {call.arguments}" for call in message.tool_calls)
    body = "\n".join(filter(None, [reasoning, message.text.rstrip(), *calls])).replace("\r\n", "\n")
    heading = f"tool {brief(message.tool_name)}" if message.tool_name else message.role
    # Indented, so that no message can pass for the start of another.
    return f"{heading}:\n{textwrap.indent(body, '    ')}"


def _state_text(state: "TaskState", why: str, unserved: bool, report: "Report") -> str:
    sections = [
        table((name, value) for name, value in _facts(state, why, unserved, report) if value),
        _traceback(state.error),
        _pending(state.pending),
        outputs(state.outputs),
        effects(state.effects),
        recoveries(state.recoveries),
    ]
    return "\n\n".join(filter(None, sections))


def _facts(
    state: "TaskState", why: str, unserved: bool, report: "Report"
) -> Iterator[tuple[str, object]]:
    """The rows of the top table. The caller drops those whose value is empty."""
    abandoned = state.status == "running" and state.next is not None
    files = state.workspace
    yield "run", state.id
    yield "task", state.task
    yield "parent", state.parent
    yield "children", ", ".join(f"{n:,} {status}" for status, n in report.children.items())
    yield "status", status_text(state.status, state.reason, abandoned)
    yield "worker", unserved and f"No live worker knows the task {state.task}, so it stands still."
    yield "held by", state.held_by and f"the limit {state.held_by!r}"
    yield "why", why
    yield "next", state.next
    if error := state.error:
        yield "error", brief(f"{error.type}: {error.message}", 1000)
        yield "raised at", error.location
        yield "failed call", error.call and f"{error.call.name}({error.call.arguments})"
        yield "failed child", error.child
    if diverged := state.divergence:
        yield "recorded", f"{diverged.recorded.name}({diverged.recorded.arguments})"
        yield "asked for", f"{diverged.asked.name}({diverged.asked.arguments})"
    yield "labels", ", ".join(as_pairs(state.labels))
    yield "goal", state.goal and brief(state.goal, 1000)
    yield from (("constraint", brief(rule, 1000)) for rule in state.constraints)
    yield from (("note", brief(note, 1000)) for note in state.notes)
    yield "input", preview(state.input) if state.input else None
    yield "checkpoint", str(state.checkpoint)
    if state.generation:
        yield "generation", f"{state.generation} (--generation N shows an earlier one)"
    yield (
        "workspace",
        files.snapshot and f"{count(files.files, 'file')}, {count(files.bytes, 'byte')}",
    )
    yield "priority", state.priority
    yield "sandbox", state.sandbox
    yield "image", state.image
    yield "ram", state.ram
    for service in state.services:
        port = f" on port {service.port}" if service.port else ""
        yield "service", f"{service.name}{port}: {brief(service.command)}"
    yield "spent", _spending(state.budget)
    yield "deadline", state.deadline and local_time(state.deadline)
    yield "wakes", state.wake_at and local_time(state.wake_at)
    yield from (
        ("value", f"{name}: {preview(value, 1000)}") for name, value in state.values.items()
    )
    yield "result", preview(state.result, 1000) if state.status == "done" else None


def _traceback(error: "Error | None") -> str:
    if not (error and error.traceback and error.location):
        return ""
    # Indented, so that no message can pass for another section.
    return textwrap.indent(error.traceback, "  ")


def _spending(budget: "Budget") -> str:
    return ", ".join(
        f"{budget.spent.get(unit, 0):,.10g}"
        + (f" of {budget.limit[unit]:,.10g}" if unit in budget.limit else "")
        + f" {unit}"
        for unit in {**budget.limit, **budget.spent}
    )


def _pending(calls: Sequence["Pending"]) -> str:
    rows = [(c.call, c.name, c.status, c.attempts, _age(c.age_s), _awaited(c)) for c in calls]
    return section("Pending", ("CALL", "NAME", "STATUS", "ATTEMPTS", "AGE", "WAITS FOR"), rows)


def _age(seconds: float) -> str:
    for unit, length in ("d", 86_400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def _awaited(call: "Pending") -> str:
    from outlast.state.schemas import in_words  # Here, so that --help need not load pydantic.

    if retry := call.retry:
        cause = brief(f"{retry.error.type}: {retry.error.message}")
        return f"again at {local_time(retry.at)}, after {cause}"
    asks = "approval" if call.schema is None else in_words(call.schema) or "an answer"
    parts = (
        call.question and f"{asks}: {brief(call.question, 1000)}",
        call.signal and f"the signal {call.signal!r}",
        call.limit and f"the limit {call.limit!r}",
        call.child and f"the child {call.child!r}",
        local_time(call.wake_at) if call.wake_at else None,
    )
    awaited = ", or ".join(filter(None, parts)) or "-"
    return f"{awaited} (not taken: {brief(call.misfit, 300)})" if call.misfit else awaited
