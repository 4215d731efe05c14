import random

import pytest

from outlast.state.entries import (
    ANSWER,
    Cancellation,
    Doubted,
    ErrorSummary,
    Failure,
    Queued,
    Reopened,
    Resolved,
    Result,
    Resumed,
    Started,
    WaitBegan,
    WaitFor,
    Waiting,
)
from tests.state.journals import append, begun, header, running

WAITS = [
    WaitFor(5),
    WaitFor(None, signal="a"),
    WaitFor(None, signal=ANSWER),
    WaitFor(None, question=""),
    WaitFor(None, child="r/a"),
]


def any_entry(rng, history):
    old = rng.choice([*history.calls, None])
    about = {"call": old} if old and rng.random() < 0.7 else {"header": header(parent=old)}
    some = [old] if old else []
    return rng.choice(
        [
            Started(**about),
            WaitBegan(wait=rng.choice(WAITS), **about),
            WaitBegan(wait=rng.choice(WAITS), header=header()),
            Doubted(**about),
            Reopened(**about),
            Resolved(verdict="done", **about),
            Result(**about),
            Failure(error=ErrorSummary("E", ""), **about),
            Cancellation(**about),
            Queued(forget=some),
            Waiting(wake_at=None, accept=some),
            begun(Resumed),
        ]
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_index_agrees_with_a_walk_over_every_call(seed):
    rng, history = random.Random(seed), running()
    for _ in range(100):
        entry = any_entry(rng, history)
        index, calls = append(history, entry).open, history.calls.values()
        unfinished = [call for call in calls if call.is_open]
        waits = {c for c in unfinished if c.wait and not (c.accepted or c.resolution)}
        approvals = {call for call in waits if call.wait.question is not None}

        assert list(history.open_calls()) == unfinished
        assert set(index.waits()) == waits
        assert set(index.waiting_for_signal("a")) == {c for c in waits if c.wait.signal == "a"}
        assert set(index.waiting_for_child("r/a")) == {c for c in waits if c.wait.child}
        assert set(index.approvals()) == approvals
        assert set(index.questions()) == approvals | {c for c in waits if c.wait.signal == ANSWER}
        assert set(index.in_doubt()) == {call for call in unfinished if call.asks}
        assert not (isinstance(entry, Resumed) and any(call.in_flight for call in calls))
