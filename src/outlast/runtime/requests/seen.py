"""Refuses a decision that was made on something which has changed since.

A person may look at a doubt for minutes, while someone else has the effect sent again. So a
request can carry the mark that its subject had when they saw it.
"""

from collections.abc import Callable

from outlast.state.entries import (
    CallEntry,
    Intent,
    Resolved,
    Rewound,
    Signal,
    WaitBegan,
    WaitFor,
    call_id,
)
from outlast.state.errors import UsageError
from outlast.state.history import History
from outlast.state.request import Request


def marks(history: History) -> Callable[[str], str]:
    """Gives the mark of a call's ID, of `signal NAME`, or of the verb `resume` or `rewind`."""
    latest, rewound = {"resume": history.status_entry.seq}, 0
    signals: dict[int, str] = {}
    # Whether a history holds anything older depends on what it was loaded for.
    for entry in (entry for entry in history.entries if entry.seq > history.created.seq):
        if isinstance(entry, (Intent, Resolved)):
            latest[call_id(entry.call)] = entry.seq
        match entry:
            case Intent():
                latest["rewind"] = entry.seq
            case Rewound():  # Another call may since have sent a call's effect.
                rewound = entry.seq
            case Signal():
                latest[f"signal {entry.name}"] = entry.seq
            case WaitBegan(wait=WaitFor(signal=str(name))):
                signals[entry.call] = name
            case CallEntry() if entry.call in signals:
                # That wait is over, so the signal would go to the next.
                latest[f"signal {signals[entry.call]}"] = entry.seq
    return lambda subject: f"{history.uid}.{history.epoch}.{max(latest.get(subject, 0), rewound)}"


def refuse_if_stale(history: History, request: Request, seen: str) -> None:
    name = request.arguments.get("name")
    subject = request.arguments.get("call") or (f"signal {name}" if name else request.verb)
    if marks(history)(subject) != seen:
        raise UsageError("That has changed since you saw it, so nothing was done. Look again.")
