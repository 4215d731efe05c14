"""The reasons for which a person's decision about a call is refused."""

import math

from outlast._text import brief, local_time
from outlast.state.call import Call
from outlast.state.data import as_json, thaw
from outlast.state.entries import call_id
from outlast.state.errors import UsageError
from outlast.state.json_text import as_json_text
from outlast.state.report import Report, json_value, moment
from outlast.state.schemas import YES_OR_NO, misfit


def what_was_decided(call: Call) -> str:
    """A sentence, after a space, on the latest decision about a call. Empty if there is none."""
    if not (decision := call.decision):
        return ""
    value = json_value(decision)
    if decision.verdict != "done":
        what = f"resolved with --{decision.verdict}"
    elif call.name == "approval":
        what = "granted" if value else "denied"
    else:
        verb = "resolved as done with" if call.question is None else "answered with"
        what = f"{verb} {brief(as_json_text(value))}"
    by = f" by {decision.by}" if decision.by else ""
    comment = f" ({brief(decision.comment, 300)})" if decision.comment else ""
    return f" It was {what}{by} at {local_time(moment(decision.time))}{comment}."


def refusal(run: Report, call: Call, problem: str) -> UsageError:
    """The error for a call that cannot be decided. It tells of any earlier decision."""
    subject = f"{call_id(call.number)} of run {run.id!r}"
    return UsageError(f"{subject} {problem}.{what_was_decided(call)} See: {run.command('show')}")


def refuse_if_late(run: Report, call: Call) -> None:
    """Refuses an answer to a question that a person, a signal or the clock has settled.

    A verdict on any other call can be corrected until a worker has carried it out.
    """
    if (wait := call.wait) and wait.question is not None:
        if call.resolution and call.resolution.verdict in ("done", "fail"):
            raise refusal(run, call, "has been decided already")
        if wait.signal and run.history.signals.next(wait.signal):
            raise refusal(run, call, f"has been answered by the signal {wait.signal!r}")
        if (wait.until or math.inf) < run.now:
            raise refusal(run, call, "has timed out")


def refuse_if_misfit(run: Report, call: Call, value: bytes | None) -> None:
    """Refuses a result that does not fit the schema that the call's worker recorded."""
    schema = YES_OR_NO if call.wait and call.wait.is_approval else run.history.schema_for(call)
    # Only `ask` promises its schema. Other calls take whatever their worker can convert.
    if why := misfit(schema or {}, as_json(thaw(value)), exact=call.name == "ask"):
        id = call_id(call.number)
        raise UsageError(
            f"That does not fit {id} of run {run.id!r}, so nothing has changed. {why} "
            f"Give another: {run.command('resolve', id, '--done', 'JSON')}"
        )
