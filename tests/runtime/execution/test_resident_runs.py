"""A run with a long history stays in memory for a while when it waits, and is not replayed."""

import asyncio
import threading
from contextlib import closing

import pytest

import outlast
from outlast.runtime.scheduling import scheduler
from outlast.store.store import Store
from tests.support.worker import wait_until

HISTORY = 100


@pytest.fixture(autouse=True)
def _stay_however_slow_the_machine(monkeypatch):
    monkeypatch.setattr(scheduler, "STAY_PER_CALL_S", 10)


class Chats:
    """Conversations that make HISTORY calls, then answer messages until one is None."""

    def __init__(self, fleet):
        self.fleet, self.entries, self.answered, self.closed = fleet, [], [], []
        self.answering, self.most_at_once = set(), 0
        self.may_answer = threading.Event()
        self.may_answer.set()
        self._read = outlast.step(lambda page: page, name="read")
        self._answer = outlast.step(self._answer, name="answer")
        self.task = outlast.task(self._chat, name="chat")

    async def _answer(self, name, message):
        self.answering.add(name)
        self.most_at_once = max(self.most_at_once, len(self.answering))
        while not self.may_answer.is_set():
            await asyncio.sleep(0.005)
        self.answering.remove(name)
        self.answered.append(message)
        return message.upper()

    async def _chat(self, name):
        self.entries.append(name)
        for page in range(HISTORY):
            self._read(page)
        answers = []
        try:
            while message := await outlast.receive("message", timeout=3600):
                answers.append(await self._answer(name, message))
        except TimeoutError:
            answers.append("timed out")
        finally:
            outlast.step(lambda: self.closed.append(name), name="close")()
        return answers

    def start(self, name="r"):
        """A run that has waited, answered "hello" without a replay, and is waiting again."""
        run = self.fleet.queue(self.task(name), id=name)
        self.fleet.until(run, "waiting")
        self.say(run, "hello")
        assert self.entries.count(name) == 1
        return run

    def say(self, run, message):
        before = run.state().checkpoint
        run.signal("message", message)
        self.until_waiting_at(run, before + 2)

    def until_waiting_at(self, run, checkpoint):
        self.fleet.until(run, lambda s: (s.status, s.checkpoint) == ("waiting", checkpoint))

    def end(self, run):
        run.signal("message", None)
        return run.result()


@pytest.fixture
def chats(fleet):
    chats = Chats(fleet)
    fleet.work(chats.task, concurrency=1)
    return chats


@pytest.mark.stores
def test_a_chats_late_messages_do_not_replay_it(chats):
    run = chats.start()
    for message in "abc":
        chats.say(run, message)
        assert [call.signal for call in run.state().pending] == ["message"]
    assert chats.end(run) == ["HELLO", "A", "B", "C"]
    assert chats.entries == chats.closed == ["r"]


def test_a_late_message_does_not_replay_a_def_task(fleet):
    entries, read = [], outlast.step(lambda page: page, name="read")

    @outlast.task
    def task():
        entries.append(1)
        return [*map(read, range(HISTORY)), outlast.sync.receive("message")][-1]

    run = fleet.start(task())
    fleet.until(run, "waiting")
    run.signal("message", "hello")
    assert (run.result(), entries) == ("hello", [1])


@pytest.mark.stores
def test_one_childs_end_among_many_does_not_replay_the_parent(fleet):
    entries, read = [], outlast.step(lambda page: page, name="read")

    @outlast.task
    async def child():
        return await outlast.receive("go")

    @outlast.task
    async def survey():
        entries.append(1)
        for page in range(HISTORY):
            read(page)
        children = [await outlast.spawn(child(), id=str(number)) for number in range(4)]
        return await asyncio.gather(*(child.result() for child in children))

    run = fleet.start(survey())
    for left in (4, 3, 2, 1):
        fleet.until(run, lambda s, left=left: (s.status, len(s.pending)) == ("waiting", left))
        fleet.client.get(f"r/{left - 1}").signal("go", left - 1)
    assert (run.result(), entries) == ([0, 1, 2, 3], [1])


def test_a_resident_run_frees_its_slot_and_needs_one_to_go_on(fleet, chats, monkeypatch):
    first, second = chats.start("first"), chats.start("second")

    monkeypatch.setattr(scheduler, "RESUME_S", 60)  # How long it waits for a slot.
    chats.may_answer.clear()
    first.signal("message", "slow")
    fleet.until(first, lambda _: chats.answering)
    second.signal("message", "next")
    # Time for the worker to hear of that message: the first run's call is noted as running.
    fleet.until(first, lambda state: state.pending and state.pending[0].age_s > 0.6)
    chats.may_answer.set()

    assert [chats.end(first), chats.end(second)] == [["HELLO", "SLOW"], ["HELLO", "NEXT"]]
    assert (chats.most_at_once, chats.entries) == (1, ["first", "second"])


def test_a_resident_run_leaves_its_worker_after_a_while(fleet, chats, monkeypatch):
    run = chats.start()
    monkeypatch.setattr(scheduler, "STAY_MAX_S", 0)
    chats.say(run, "again")
    store = fleet.enter_context(closing(Store(fleet.store)))
    wait_until(lambda: store.run("r").worker is None, "its release")

    assert chats.end(run) == ["HELLO", "AGAIN"]
    assert (chats.entries, chats.closed) == (["r", "r"], ["r"])


def test_a_resident_runs_wait_times_out_on_time(fleet, chats):
    run = chats.start()
    assert 3500 < run.state().wake_at.timestamp() - fleet.now() <= 3600
    fleet.advance(3600)
    assert run.result() == ["HELLO", "timed out"]


def test_a_resident_run_can_be_paused(fleet, chats):
    run = chats.start()
    run.pause()
    fleet.until(run, "paused")
    run.signal("message", "held")
    assert chats.end(chats.start("other")) == ["HELLO"]
    assert (run.state().status, chats.answered) == ("paused", ["hello", "hello"])

    run.resume()
    assert chats.end(run) == ["HELLO", "HELD"]
    assert chats.closed == ["other", "r"]


def test_a_resident_run_can_be_cancelled(chats):
    run = chats.start()
    run.cancel()
    with pytest.raises(outlast.RunCancelled):
        run.result()
    assert chats.closed == ["r"]


def test_a_resident_run_can_be_rewound(chats):
    run = chats.start()
    run.rewind(HISTORY)
    assert chats.end(run) == ["HELLO"]
    assert (chats.answered, chats.closed) == (["hello", "hello"], ["r"])


def test_a_resident_run_can_be_forked(chats):
    run = chats.start()
    fork = run.fork(run.state().checkpoint, "fork")
    run.signal("message", "left")
    fork.signal("message", "right")
    assert [chats.end(run), chats.end(fork)] == [["HELLO", "LEFT"], ["HELLO", "RIGHT"]]


def test_a_resident_run_can_be_removed_and_its_id_used_again(fleet):
    chats = Chats(fleet)
    fleet.work(chats.task, lease=5)  # Its next heartbeat tells the worker that the run has gone.
    assert chats.start().rm() == ["r"]
    again = fleet.queue(chats.task("again"))
    again.signal("message", "afresh")
    assert chats.end(again) == ["AFRESH"]
    assert chats.closed == ["again"]
