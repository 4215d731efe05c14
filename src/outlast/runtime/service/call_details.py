"""All that is recorded about the call that ended at a checkpoint."""

from typing import Any

from pydantic import BaseModel

from outlast.state.data import as_json, thaw
from outlast.state.entries import Failure, Record, Retrying, call_id
from outlast.state.error_reports import error_in
from outlast.state.history import History
from outlast.state.report import json_value
from outlast.state.task_state import Error

MOST_ATTEMPTS = 5


class CallDetails(BaseModel, defer_build=True):
    call: str
    name: str
    ending: str
    """`result`, `failure` or `cancellation`."""
    preview: str
    """The first characters of its arguments."""
    arguments: dict[str, Any] | None
    """Kept for effects and failures. For every call, they would take quadratic space."""
    error: Error | None
    retried: list[Error]
    """The errors of the latest attempts before this one, oldest first."""


def latest_call(history: History) -> CallDetails | None:
    """The call whose record is the last entry of a history, if that entry is a call's."""
    if not isinstance(record := history.latest, Record):
        return None
    call, failure = history.every_call[record.call], None
    arguments = None
    if isinstance(record, Failure):
        failure, arguments = error_in(record, history), as_json(thaw(record.value).get("arguments"))
    if effect := history.ledger.every.get(call.key or record.key or ""):
        arguments = json_value(effect.intent)
    retries = [e for e in history.entries if isinstance(e, Retrying) and e.call == call.number]
    return CallDetails(
        call=call_id(call.number),
        name=call.name,
        ending=record.kind,
        preview=call.preview,
        arguments=arguments,
        error=failure,
        retried=[error_in(retry, history) for retry in retries[-MOST_ATTEMPTS:]],
    )
