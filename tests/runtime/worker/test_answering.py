"""Requests from a newer release, and signals to runs that are not running."""

import asyncio
import threading
from contextlib import closing

import pytest

import outlast
from outlast.runtime.requests import controls
from outlast.runtime.settings import Settings
from outlast.runtime.worker.worker import Worker
from outlast.state.data import freeze, thaw
from outlast.state.request import Request
from outlast.store.inbox import Inbox
from outlast.store.store import Store
from tests.store.tools import count_calls, wait_for_calls
from tests.support.worker import wait_until

pytestmark = pytest.mark.stores

NEWER = {
    "verb": Request("snooze", {"hours": 1}),
    "argument": Request("pause", {"until": 0}),
    "limit": Request("limits", {"priority": 1}),
}


@pytest.fixture
def store(fleet, tmp_path):
    settings = Settings.load(fleet.store, tmp_path / "other")
    with closing(Store(settings.store, workdir=settings.workdir)) as store:
        yield store


@outlast.task
async def listen():
    return [await outlast.receive("word") for _ in range(2)]


def verbs(store):
    return [request.verb for request in store.inbox.requests(store.run("r"))]


def wait_until_no_more(cls, method):
    def has_stopped():
        with count_calls(cls, method) as calls:
            wait_for_calls(Worker, "_tick", 8)
        return not calls.call_count

    wait_until(has_stopped, f"the calls of {method} to stop")


@pytest.mark.parametrize("request_", NEWER.values(), ids=NEWER)
def test_a_request_of_a_newer_release_waits_and_holds_nothing_up(fleet, store, request_):
    run = fleet.queue(listen())
    store.inbox.post(store.run("r"), request_).result()
    fleet.work(listen)
    fleet.until(run, "waiting")
    wait_until_no_more(Store, "claim")

    for word in "ab":
        run.signal("word", word)
    assert run.result() == ["a", "b"]
    assert verbs(store) == [request_.verb]


def test_a_worker_does_not_keep_reading_a_request_that_it_cannot_answer(fleet, store):
    finish = threading.Event()

    @outlast.step
    async def busy():
        await asyncio.to_thread(finish.wait)

    run = fleet.start(outlast.task(busy)())
    fleet.callback(finish.set)
    fleet.until(run, "running")
    with count_calls(controls, "is_known") as calls:
        store.inbox.post(store.run("r"), NEWER["verb"]).result()
        wait_until(lambda: calls.call_count, "the worker to meet the request")
    wait_until_no_more(Inbox, "requests")

    finish.set()
    assert (run.result(), verbs(store)) == (None, ["snooze"])


def test_signals_keep_their_order_behind_one_that_only_a_newer_worker_knows(
    fleet, store, monkeypatch
):
    run = fleet.queue(listen())
    newer = Request("signal", {"name": "word", "key": None, "flavour": 1}, freeze("first"))
    store.inbox.post(store.run("r"), newer).result()
    run.signal("word", "second")
    assert verbs(store) == ["signal", "signal"]

    answer = controls._VERBS["signal"]
    monkeypatch.setattr(controls, "is_known", lambda _: True)
    monkeypatch.setitem(controls._VERBS, "signal", lambda *a, flavour=0, **k: answer(*a, **k))
    fleet.work(listen)
    assert run.result() == ["first", "second"]


@pytest.mark.parametrize("status", ["queued", "waiting", "paused"])
def test_a_signal_that_a_run_does_not_wait_for_is_logged_without_reading_its_history(
    fleet, store, status
):
    run = fleet.queue(listen())
    if status == "waiting":
        with type(fleet)(fleet.store) as other:
            other.work(listen)
            other.until(run, "waiting")
    elif status == "paused":
        run.pause()

    with count_calls(Store, "history") as reads:
        for number in 1, 2, 2:
            run.signal("other", number, key=str(number))
    assert reads.call_count == 0
    signals = store.entries(store.run("r"), 0)[-2:]
    assert [(entry.name, thaw(entry.value)) for entry in signals] == [("other", 1), ("other", 2)]
    assert (run.state().status, verbs(store)) == (status, [])

    run.signal("word", "awaited")
    assert run.state().status == {"waiting": "queued"}.get(status, status)


def hold_while_waiting(fleet, store, lease):
    run = fleet.queue(listen())
    with type(fleet)(fleet.store) as other:
        other.work(listen)
        other.until(run, "waiting")
    assert store.claim("r", "holder", lease, ["waiting"]).result()
    return run


def test_a_waiting_run_whose_worker_has_gone_is_let_go_and_counts_no_crash(fleet, store):
    run = hold_while_waiting(fleet, store, lease=0.05)
    fleet.work(listen)
    wait_until(lambda: store.run("r").worker is None, "the run to be let go")

    for word in "ab":
        run.signal("word", word)
    assert (run.result(), run.state().recoveries) == (["a", "b"], [])


def test_a_signal_to_a_waiting_run_has_woken_it_on_return_though_its_worker_froze(fleet, store):
    run = hold_while_waiting(fleet, store, lease=0.05)
    run.signal("word", "a")
    assert run.state().status == "queued"


def test_a_waiting_run_can_be_removed_though_a_worker_holds_it(fleet, store):
    assert hold_while_waiting(fleet, store, lease=10**9).rm() == ["r"]
