"""Handlers, and which events they get."""

import pytest

import outlast
from tests.support.worker import wait_until

pytestmark = pytest.mark.stores

EVERY = "needs_person", "parked", "failed", "cancelled", "done"


@outlast.task
async def chore(asks: int = 0, fails: bool = False) -> None:
    for n in range(asks):
        await outlast.approval(f"May I, {n}?")
    if fails:
        raise ValueError("no")


@outlast.task
async def last() -> None:
    pass


@outlast.effect
async def send() -> None:
    raise TimeoutError


@outlast.task
async def overdue() -> None:
    await outlast.sleep(5)
    await outlast.now()
    await send()


class Heard(list):
    """The events that a handler has got."""

    def __init__(self, fleet):
        super().__init__()
        self.fleet = fleet

    def listen(self, *events, **only):
        @outlast.on(*events, **only)
        @outlast.task(name="handler")
        async def handler(event):
            await (await outlast.spawn(chore())).result()
            self.append(event)

        self.fleet.work()
        wait_until(lambda: self._store.declarations.of(f"on {events[0]}"), "the handler")

    def settled(self):
        """Waits for a later run's event too, so that no earlier one is still on its way."""
        self.fleet.until(self.fleet.queue(last(), None), "done")
        wait_until(lambda: not self._store.events.waiting_for(["handler"]), "the hand-over")
        for run in self.fleet.client.list(task="handler"):
            self.fleet.until(self.fleet.client.get(run.id), "done")
        return sorted((event.run, event.name) for event in self if event.task != "last")

    @property
    def _store(self):
        return self.fleet.client._store


@pytest.fixture
def heard(fleet):
    return Heard(fleet)


def test_each_question_and_the_end_is_one_event_and_handlers_raise_none(fleet, heard):
    heard.listen(*EVERY)
    run = fleet.queue(chore(asks=2, fails=True), labels={"customer": "acme"})
    for n in range(2):
        wait_until(lambda n=n: len(heard) > n, "the question")
        call = run.state().pending[0].call
        assert (heard[n].question, heard[n].next) == (f"May I, {n}?", f"outlast approve r {call}")
        run.pause()
        run.resume()
        run.approve(call)
    fleet.until(run, "failed")
    assert heard.settled() == [("r", "failed"), ("r", "needs_person"), ("r", "needs_person")]
    [failed] = [event for event in heard if event.name == "failed"]
    assert isinstance(failed, outlast.RunEvent)
    assert (failed.next, failed.labels) == ("outlast resume r", {"customer": "acme"})


def test_a_parked_run_says_why_and_needs_a_person_once(fleet, heard):
    heard.listen(*EVERY)
    run = fleet.queue(overdue(), deadline=0)
    fleet.until(run, "parked")
    assert heard.settled() == [("r", "needs_person"), ("r", "parked")]
    assert {event.reason for event in heard if event.run == "r"} == {"deadline"}


def test_a_handler_hears_only_its_task_and_nothing_of_the_past(fleet, heard):
    fleet.queue(chore(), "past").cancel()
    heard.listen("cancelled", "done", task=chore)
    fleet.queue(overdue(), "other", start_at=3600).cancel()
    fleet.until(fleet.queue(chore(), "new"), "done")
    assert heard.settled() == [("new", "done")]


def test_forks_and_imports_repeat_no_event(fleet, heard, tmp_path):
    with outlast.sync.connect(tmp_path / "other") as other:
        other.start(chore(), "imported").cancel()
        other.get("imported").export(tmp_path / "archive")
    heard.listen(*EVERY)
    fleet.client.import_(tmp_path / "archive")
    run = fleet.queue(chore(asks=1))
    run.approve(fleet.until(run, lambda state: state.pending).pending[0].call)
    copy = run.fork(fleet.until(run, "done").checkpoint, "copy")
    fleet.until(copy, "done")
    assert heard.settled() == [("copy", "done"), ("r", "done"), ("r", "needs_person")]


def test_a_bad_handler_is_refused_with_a_good_one(fleet):
    for events in ((), ("finished",), (print,)):
        with pytest.raises(outlast.UsageError, match='"needs_person", "failed"'):
            outlast.on(*events)
    with pytest.raises(outlast.UsageError, match="must take one event"):
        outlast.on("done")(last)
