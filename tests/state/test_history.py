from outlast.state.entries import (
    Began,
    CallEntry,
    CallHeader,
    CallPreview,
    Created,
    Divergence,
    Parked,
    Queued,
    Result,
    Resumed,
    Started,
)
from outlast.state.history import History
from outlast.state.report import Report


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


def test_a_call_knows_when_it_and_its_first_execution_began():
    history = append(running(), Started(header=header(), ago=4), Queued(), begun(Resumed))
    append(history, Started(call=3), Result(header=header()))
    times = [(call.began_at, call.execution_began_at) for call in history.calls.values()]
    assert times == [(26, 20), (70, 50)]


def test_a_divergence_in_as_completed_names_the_cure():
    divergence = Divergence(CallPreview("c3", "ask", "1"), CallPreview(None, "ask", "2"))
    parked = Parked(reason="diverged", divergence=divergence, unasked=[3], unordered=True)
    explanation = Report("r", append(running(), parked)).explanation()
    assert "asyncio.as_completed starts" in explanation
    assert "Use outlast.as_completed" in explanation
