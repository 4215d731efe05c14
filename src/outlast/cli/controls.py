"""The verbs that stop a run, or move it on."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from outlast.cli.connection import with_run
from outlast.cli.formatting import report_status
from outlast.cli.options import (
    Budget,
    Deadline,
    Json,
    RunId,
    parse_budget,
    parse_deadline,
    parse_json,
    text_flag,
)
from outlast.runtime.settings import Settings

if TYPE_CHECKING:
    from outlast.runtime.service import RunService
    from outlast.state.task_state import TaskState

CallId = Annotated[str, Argument(metavar="CALL", help="A pending call's ID, such as c7.")]
By = Annotated[str | None, text_flag("--by", "NAME", "Who decided, for the log.")]
Comment = Annotated[str | None, text_flag("--comment", "TEXT", "Why, for the log.")]


def resolve(
    settings: Settings,
    id: RunId,
    call: CallId,
    done: Annotated[
        str | None, text_flag("--done", "JSON", "It is done, and this (or @file) is its result.")
    ] = None,
    retry: Annotated[bool, Option("--retry", help="It did not happen: run it again.")] = False,
    fail: Annotated[bool, Option("--fail", help="It did not happen: raise NotDone.")] = False,
    by: By = None,
    comment: Comment = None,
    json: Json = False,
) -> None:
    """Answer a question, or settle another pending call such as an effect in doubt."""
    result = {} if done is None else {"done": parse_json("--done", done)}
    _control(
        settings,
        id,
        json,
        lambda run: run.resolve(call, retry=retry, fail=fail, by=by, comment=comment, **result),
    )


def pause(settings: Settings, id: RunId, json: Json = False) -> None:
    """Stop a run at its next call boundary, until it is resumed."""
    _control(settings, id, json, lambda run: run.pause())


def cancel(settings: Settings, id: RunId, json: Json = False) -> None:
    """Cancel a run and its descendants."""
    _control(settings, id, json, lambda run: run.cancel())


def signal(
    settings: Settings,
    id: RunId,
    name: Annotated[str, Argument(metavar="NAME", help="The name that the run receives.")],
    value: Annotated[
        str, Argument(metavar="JSON", help="Its value, or @file. Text needs double quotes.")
    ] = "null",
    key: Annotated[str | None, text_flag("--key", "KEY", "A repeated key is dropped.")] = None,
    json: Json = False,
) -> None:
    """Send a signal to a run."""
    data = parse_json("The signal's value", value)

    async def send(run: "RunService") -> "TaskState":
        seq = await run.signal(name, data, key)
        # The run may have answered by now, and a reader of the log must not miss that.
        return (await run.state()).model_copy(update={"seq": seq})

    report_status(with_run(settings, id, send), json)


def approve(
    settings: Settings,
    id: RunId,
    call: CallId,
    deny: Annotated[bool, Option("--deny", help="Deny it instead.")] = False,
    by: By = None,
    comment: Comment = None,
    json: Json = False,
) -> None:
    """Grant or deny an approval that a run waits for."""
    _control(settings, id, json, lambda run: run.approve(call, deny, by=by, comment=comment))


def resume(
    settings: Settings,
    id: RunId,
    accept: Annotated[bool, Option("--accept", help="Accept a divergence.")] = False,
    budget: Budget = None,
    deadline: Deadline = None,
    json: Json = False,
) -> None:
    """Queue a paused, failed or parked run."""
    limits = parse_budget(budget), parse_deadline(deadline)
    _control(settings, id, json, lambda run: run.resume(accept, *limits))


def _control(
    settings: Settings, id: str, json: bool, change: Callable[["RunService"], Awaitable[None]]
) -> None:
    """Applies the change, and prints the run's status after it."""

    async def apply(run: "RunService") -> "TaskState":
        await change(run)
        return await run.state()

    report_status(with_run(settings, id, apply), json)
