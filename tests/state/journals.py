"""Builds histories in memory."""

from outlast.state.entries import Began, CallEntry, CallHeader, Created
from outlast.state.history import History


def append(history, *entries):
    """As a journal does. An entry's time is ten times its `seq`."""
    for entry in entries:
        entry.seq = history.latest.seq + 1
        entry.time = entry.seq * 10
        if isinstance(entry, CallEntry) and entry.call == 0:
            entry.call = entry.seq
        if entry.is_checkpoint:
            entry.checkpoint = history.checkpoint + (entry.seq > 1)
        history.apply(entry)
    return history


def begun(cls=Began):
    return cls(from_checkpoint=0, worker="w", command="outlast run app.py:task")


def running():
    return append(History(()), Created(name="task"), begun())


def header(role="step", parent=None):
    return CallHeader(b"address", role, "", parent)
