"""Waking a run that is in memory costs the same however long its history is."""

import gc
import sys

import pytest

from outlast.runtime.requests import controls
from outlast.runtime.requests.consequences import consequences
from outlast.state.data import freeze
from outlast.state.entries import (
    ANSWER,
    QUESTION,
    Event,
    Result,
    Resumed,
    SignalRef,
    Started,
    WaitBegan,
    WaitFor,
    Waiting,
    call_id,
)
from outlast.state.report import Report
from outlast.state.request import Request
from outlast.store.rows import RunStatusRow
from tests.state.journals import append, begun, header, running

WAKE_UPS = {
    "signal": lambda n: (WaitFor(None, signal=f"s{n}"), "signal", {"name": f"s{n}", "key": None}),
    "same signal": lambda n: (WaitFor(None, signal="s"), "signal", {"name": "s", "key": None}),
    "answer": lambda n: (WaitFor(None, signal=ANSWER), "signal", {"name": ANSWER, "key": None}),
    "child": lambda n: (WaitFor(None, child=f"r/{n}"), "child", {"id": f"r/{n}"}),
    "approve": lambda n: (WaitFor(None, question="?"), "approve", {"granted": True}),
}


def lines_run_by(work):
    count, before = 0, sys.gettrace()

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    gc.disable()  # The finalizers of other tests' garbage would be counted too.
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
        gc.enable()
    return count


def cost_of_a_wake_up(cause, calls, waits):
    history = append(running(), *(Result(header=header()) for _ in range(calls)))
    began = [WaitBegan(header=header("wait"), wait=WAKE_UPS[cause](n)[0]) for n in range(waits)]
    append(history, Event(name=QUESTION, value=freeze("?")), *began, Waiting(wake_at=None))
    call, (wait, verb, arguments) = began[-1].call, WAKE_UPS[cause](waits - 1)
    if verb == "approve":
        arguments |= {"call": call_id(call), "seen": history.mark(call_id(call))}

    def commit(*entries):
        append(history, *entries)
        return RunStatusRow.of(history), consequences(history), list(history.doubts())

    def wake_up():
        commit(*controls.answer(Report("r", history), Request(verb, arguments)))
        assert history.status == "queued"
        signal = wait.signal and SignalRef(wait.signal, history.signals.next(wait.signal).seq)
        commit(begun(Resumed))
        commit(Result(call=call, signal=signal))
        commit(WaitBegan(header=header("wait"), wait=wait))
        commit(Waiting(wake_at=None))

    return lines_run_by(wake_up)


@pytest.mark.parametrize("cause", WAKE_UPS)
def test_a_wake_up_does_not_walk_the_calls(cause):
    assert cost_of_a_wake_up(cause, 10_000, 2000) <= cost_of_a_wake_up(cause, 10, 10)


def test_listing_the_open_calls_does_not_walk_the_finished_ones():
    def cost(calls):
        finished = (Result(header=header()) for _ in range(calls))
        history = append(running(), Started(header=header()), *finished)
        return lines_run_by(lambda: list(history.open_calls()))

    assert cost(1000) == cost(1)
