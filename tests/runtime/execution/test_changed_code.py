"""What new code may add to a run's past, and `patched`."""

import asyncio
import socket
import threading
import time
import weakref

import pytest

import outlast
from outlast.runtime.declaring import definition
from outlast.runtime.scheduling import scheduler
from outlast.store.queue import Queue

pytestmark = pytest.mark.usefixtures("impatient")


@pytest.fixture
def sent():
    return []


@pytest.fixture
def sms(sent):
    @outlast.effect(name="sms", idempotent=True)
    async def sms(text):
        sent.append(text)

    return sms


@outlast.step
async def answer(text):
    return text.upper()


async def nothing(reply):
    pass


class Chat:
    """A conversation whose code can be changed between its turns."""

    def __init__(self, here, fleet):
        self.here, self.fleet, self.run = here, fleet, None

    def task(self, after_reply, inside_a_step=False):
        async def turns():
            while (text := await outlast.receive("message", str)) != "bye":
                if text == "stop":
                    self.here.crash_once(self.stops)
                else:
                    await after_reply(await answer(text))

        body = outlast.step(turns, name="turns") if inside_a_step else turns

        @outlast.task(name="chat")
        async def chat():
            await body()

        return chat()

    def say(self, *texts):
        for text in texts:
            self.run.signal("message", text)

    def begin(self, *texts, **options):
        """Gives the run these turns, on code that sends nothing."""
        self.run, self.stops = self.fleet.queue(self.task(nothing, **options)), "first"
        self.say(*texts, "stop")
        self.here.run_to_crash(self.task(nothing, **options))


@pytest.fixture
def chat(here, fleet):
    return Chat(here, fleet)


def in_a_new_step(sms):
    return outlast.step(lambda_of(sms), name="notify")


def lambda_of(call):
    async def body(reply):
        await call(reply)

    return body


def after_a_new_step(sms):
    shorten = outlast.step(lambda_of(nothing), name="shorten")

    async def after_reply(reply):
        await shorten(reply)
        await sms(reply)

    return after_reply


def after_a_new_sleep(sms):
    async def after_reply(reply):
        await outlast.sleep(0)
        await sms(reply)

    return after_reply


def in_a_new_child(sms):
    child = outlast.task(lambda_of(sms), name="notify")
    return lambda reply: outlast.spawn(child(reply))


@pytest.mark.parametrize(
    "change", [lambda_of, in_a_new_step, after_a_new_step, after_a_new_sleep, in_a_new_child]
)
def test_a_new_effect_is_not_sent_for_past_turns(here, chat, sms, sent, change):
    chat.begin("monday", "tuesday")
    chat.say("today", "bye")

    for _ in range(2):  # What the first replay recorded must not lead the second astray.
        state = here.run_to_park(chat.task(change(sms)))
        assert (state.reason, sent) == ("diverged", [])
        assert state.divergence.asked.name in ("sms", "spawn")
        assert state.next.startswith("outlast resume r --accept")
        here.do("resume")


def test_the_parked_run_offers_patched_and_accepting(here, chat, sms):
    chat.begin("monday")
    with pytest.raises(outlast.RunParked, match=r"sms\(text='MONDAY'\).*patched.*--accept"):
        here.run(chat.task(sms))


def test_a_conversation_inside_a_step_has_a_past_too(here, chat, sms, sent):
    chat.begin("monday", "tuesday", inside_a_step=True)
    assert here.run_to_park(chat.task(sms, inside_a_step=True)).reason == "diverged"
    assert sent == []


def test_accepting_sends_it_for_every_past_turn(here, chat, sms, sent):
    chat.begin("monday", "tuesday")
    chat.say("today", "bye")
    here.run_to_park(chat.task(sms))

    here.do("resume", accept=True)
    here.run(chat.task(sms))

    assert sent == ["MONDAY", "TUESDAY", "TODAY"]


def test_another_branch_that_is_up_to_date_does_not_end_the_past(here, sms, sent):
    @outlast.step
    async def count(n):
        await asyncio.sleep(0)

    def version(after_reply):
        async def replies():
            for text in "abc":
                await after_reply(await answer(text))

        async def counter():
            for n in range(20):
                await count(n)

        @outlast.task(name="task")
        async def task():
            await asyncio.gather(replies(), counter())
            here.crash_once()

        return task()

    here.run_to_crash(version(nothing))
    assert here.run_to_park(version(sms)).divergence.asked.name == "sms"
    assert sent == []


def test_an_effect_that_a_crash_kept_one_branch_from_is_sent_once_the_others_catch_up(
    here, sms, sent
):
    @outlast.task
    async def task():
        crashed = "crash" in here._crashed

        async def notifies():
            reply = await answer("first")
            if not crashed:
                await asyncio.Event().wait()
            await sms(reply)

        async def works():
            for text in "abcd":
                await answer(text)
            here.crash_once()

        await asyncio.gather(notifies(), works())

    here.run_to_crash(task())
    here.run(task())
    assert sent == ["FIRST"]


async def in_a_thread(seconds):
    await asyncio.to_thread(time.sleep, seconds)


async def in_a_process(seconds):
    await (await asyncio.create_subprocess_exec("sleep", str(seconds))).wait()


async def on_a_socket(seconds):
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=ours)
    threading.Timer(seconds, theirs.close).start()
    await reader.read()
    writer.close()


@pytest.mark.parametrize("work", [in_a_thread, in_a_process, on_a_socket, asyncio.sleep])
@pytest.mark.parametrize("in_main_task", [False, True])
def test_unchanged_code_waits_for_a_branch_whose_own_work_is_slower_on_replay(
    here, sms, sent, work, in_main_task
):
    @outlast.task
    async def task():
        crashed, answered = "crash" in here._crashed, asyncio.Event()

        async def notifies():
            reply = await answer("first")
            answered.set()
            if not crashed:
                await asyncio.Event().wait()
            await sms(reply)

        async def works():
            await answered.wait()
            await work(1.2 if crashed else 0)
            await answer("second")
            here.crash_once()

        notifying = asyncio.create_task(notifies())
        await (works() if in_main_task else asyncio.create_task(works()))
        await notifying

    here.run_to_crash(task())
    here.run(task())
    assert sent == ["FIRST"]


def test_a_branch_that_is_busy_for_ever_only_delays_the_park(here, sms, sent, monkeypatch):
    monkeypatch.setattr(scheduler, "OWN_WORK_S", 1)

    async def beats():
        while True:
            await asyncio.sleep(0.05)

    def version(between):
        @outlast.task(name="task")
        async def task():
            beating = asyncio.create_task(beats())
            try:
                await between(await answer("a"))
                await answer("b")
                here.crash_once()
            finally:
                beating.cancel()

        return task()

    here.run_to_crash(version(nothing))
    assert (here.run_to_park(version(sms)).reason, sent) == ("diverged", [])


def steps_then_sms(here, sms, *names):
    steps = [outlast.step(lambda_of(nothing), name=name) for name in names]

    @outlast.task(name="task")
    async def task():
        for step in steps:
            await step("x")
        here.crash_once()
        await sms("end")

    return task()


@pytest.mark.parametrize(
    "names",
    [("p1", "p3"), ("p1", "p2"), ("p1", "p2", "q3"), ("q1", "q2", "q3"), ("q0", "p1", "p2", "p3")],
)
def test_adding_dropping_and_renaming_plain_steps_holds_no_effect_back(
    here, sms, sent, names, monkeypatch
):
    here.run_to_crash(steps_then_sms(here, sms, "p1", "p2", "p3"))
    # A new worker never had the old code. Here, anything that still refers to it keeps it defined.
    monkeypatch.setattr(definition, "_defined", weakref.WeakValueDictionary())

    here.run(steps_then_sms(here, sms, *names))
    assert sent == ["end"]


def test_an_effect_added_before_the_newest_step_is_in_the_past(here, sms, sent):
    def version(between):
        @outlast.task(name="task")
        async def task():
            await between(await answer("a"))
            await answer("b")
            here.crash_once()

        return task()

    here.run_to_crash(version(nothing))
    assert here.run_to_park(version(sms)).divergence.recorded.arguments == "text='b'"


def test_what_followed_a_dropped_step_is_in_the_past_of_the_next_deploy(
    here, sms, sent, monkeypatch
):
    def version(*calls):
        @outlast.task(name="task")
        async def task():
            for call in calls:
                await call("x")
            here.crash_once(calls)

        return task()

    here.run_to_crash(version(outlast.step(lambda_of(nothing), name="dropped")))
    monkeypatch.setattr(definition, "_defined", weakref.WeakValueDictionary())
    kept = outlast.step(lambda_of(nothing), name="kept")
    here.run_to_crash(version(kept))

    assert here.run_to_park(version(sms, kept)).divergence.recorded.name == "kept"
    assert sent == []


def test_a_step_that_began_afresh_after_an_added_one_is_ahead_of_it(here):
    @outlast.step(workspace=True)  # So that its start is on record.
    async def cut_short():
        here.crash_once("in the step")

    def version(added, ask):
        @outlast.task(name="task")
        async def task():
            await added("a")
            given = ask()
            await cut_short()
            here.crash_once()
            return given

        return task()

    here.run_to_crash(version(nothing, lambda: None))
    here.run_to_crash(version(answer, lambda: None))
    assert here.run(version(answer, lambda: outlast.patched("p"))) is False


def test_a_wait_that_replaces_the_open_one_is_the_present(fleet, here, sms, sent):
    def version(signal):
        @outlast.task(name="task")
        async def task():
            await sms(await outlast.receive(signal, str))

        return task

    run = fleet.queue(version("old")())
    with type(fleet)(fleet.store) as first:
        first.work(version("old"))
        first.until(run, "waiting")
    run.signal("new", "hello")
    run.signal("old", "This wakes the run.")

    here.run(version("new")())
    assert sent == ["hello"]


def test_a_retry_may_take_another_path_to_an_effect(here, sms, sent):
    attempts = []

    @outlast.step(retry=outlast.Retry(attempts=2, delay=0))
    async def improvise():
        attempts.append(1)
        if len(attempts) == 1:
            await answer("a")
            await answer("b")
            raise ValueError
        await sms("other way")

    here.run(outlast.task(lambda_of(lambda _: improvise()), name="task")(None))
    assert sent == ["other way"]


def test_what_followed_a_forgotten_failure_holds_no_effect_back(here, sms, sent):
    broken = [True]

    @outlast.step
    async def fragile():
        if broken:
            raise ValueError

    @outlast.task
    async def task():
        try:
            await fragile()
        except ValueError:
            await answer("sorry")
            raise
        await sms("fine")

    with pytest.raises(ValueError):  # noqa: PT011
        here.run(task())
    broken.clear()
    here.do("resume")

    here.run(task())
    assert sent == ["fine"]


def if_patched(call):
    async def after_reply(reply):
        if outlast.patched("sms"):
            await call(reply)

    return after_reply


@pytest.mark.parametrize("inside_a_step", [False, True])
def test_patched_code_is_for_new_turns_only_on_every_replay(here, chat, sms, sent, inside_a_step):
    chat.begin("monday", "tuesday", inside_a_step=inside_a_step)
    chat.say("wednesday", "bye")
    answers = []

    async def after_reply(reply):
        answers.append(outlast.patched("sms"))
        if answers[-1]:
            await sms(reply)
            here.crash_once("after the first sms")

    here.run_to_crash(chat.task(after_reply, inside_a_step))
    here.run(chat.task(after_reply, inside_a_step))

    assert answers == [False, False, True] * 2
    assert sent == ["WEDNESDAY"]


def test_patched_inside_a_new_step_knows_that_the_step_is_in_the_past(here, chat, sms, sent):
    chat.begin("monday")
    chat.say("today", "bye")
    here.run(chat.task(in_a_new_step(if_patched(sms))))
    assert sent == ["TODAY"]


@pytest.mark.parametrize("verb", ["rewind", "fork"])
def test_a_false_stays_through_a_rewind_or_fork(here, sms, sent, verb):
    def version(after_reply):
        @outlast.task(name="task")
        async def task():
            for text in "ab":
                await after_reply(await answer(text))
            await answer("c")
            here.crash_once()

        return task()

    here.run_to_crash(version(nothing))
    here.run(version(if_patched(sms)))
    if verb == "rewind":
        here.do("rewind", 1)
    else:
        here.do("fork", 1, "copy")

    here.run(version(if_patched(sms)), id="r" if verb == "rewind" else "copy")
    assert sent == []


def test_patched_starts_afresh_with_each_generation(here):
    def version(ask):
        @outlast.task(name="task")
        async def task(answers):
            answers = [*answers, ask()]
            await answer("a")
            here.crash_once()
            return answers if len(answers) == 2 else await outlast.continue_with(task(answers))

        return task([])

    here.run_to_crash(version(lambda: None))
    assert here.run(version(lambda: outlast.patched("p"))) == [False, True]


def test_patched_is_true_in_a_new_run_and_outside_any(here):
    assert here.run(outlast.task(lambda: outlast.patched("p"), name="task")()) is True
    assert outlast.patched("p") is True


def test_a_true_holds_on_its_branch_after_another_branch_got_false(here):
    def version(ask):
        @outlast.task(name="task")
        async def task():
            given = ask()
            await answer("a")
            return given

        return task()

    def after_a_rewind(to):
        here.do("rewind", to)
        return here.run(version(lambda: outlast.patched("p")))

    here.run(version(lambda: None))
    on_old_code = here.state().checkpoint
    assert after_a_rewind(0) is True
    on_new_code = here.state().checkpoint

    assert after_a_rewind(on_old_code) is False
    assert after_a_rewind(on_new_code) is True


@pytest.mark.parametrize("style", ["async", "def step", "def task"])
def test_a_cancel_gets_past_added_steps_to_the_clean_up_that_is_due(here, monkeypatch, sent, style):
    book = outlast.effect(lambda turn: sent.append(f"book {turn}"), name="book")
    release = outlast.effect(lambda: sent.append("release"), name="release")
    note = outlast.step(lambda turn: None, name="note")

    def version(is_new):
        async def in_async():
            for turn in range(3):
                if is_new:
                    note(turn) if style == "def step" else await answer(str(turn))
                book(turn)
            here.crash_once()
            try:
                await outlast.receive("never")
            finally:
                release()

        def in_def():
            for turn in range(3):
                if is_new:
                    note(turn)
                book(turn)
            here.crash_once()
            try:
                outlast.sync.receive("never")
            finally:
                release()

        return outlast.task(in_def if style == "def task" else in_async, name="trip")()

    here.run_to_crash(version(is_new=False))
    monkeypatch.setattr(Queue, "is_served", lambda *_: True)  # As if the next worker were up.
    here.do("cancel")
    with pytest.raises(outlast.RunCancelled):
        here.run(version(is_new=True))

    assert sent == ["book 0", "book 1", "book 2", "release"]


def test_a_cancel_waits_for_an_added_step_that_a_limit_holds_back(here, monkeypatch, sent, sms):
    note = outlast.step(lambda_of(nothing), name="note", limit=outlast.Limit("notes", rate=1))

    def version(added):
        @outlast.task(name="trip")
        async def trip():
            await added("first")
            await added("held back")
            await sms("book")
            here.crash_once()
            try:
                await outlast.receive("never")
            finally:
                await sms("release")

        return trip()

    here.run_to_crash(version(nothing))
    monkeypatch.setattr(Queue, "is_served", lambda *_: True)
    here.do("cancel")
    with pytest.raises(outlast.RunCancelled):
        here.run(version(note))

    assert sent == ["book", "release"]


@pytest.mark.parametrize("style", ["async task", "def task"])
def test_a_def_effect_takes_the_cancel_that_a_dropped_step_had_taken(
    here, monkeypatch, sent, style
):
    book = outlast.effect(lambda: sent.append("book"), name="book")
    release = outlast.effect(lambda: sent.append("release"), name="release")

    def version(dropped):
        def in_def():
            try:
                here.crash_once()
                dropped()
                book()
            except asyncio.CancelledError:
                release()
                here.crash_once("in the clean-up")
                raise

        async def in_async():
            in_def()

        return outlast.task(in_def if style == "def task" else in_async, name="trip")()

    old = version(outlast.step(lambda: None, name="dropped"))
    here.run_to_crash(old)
    monkeypatch.setattr(Queue, "is_served", lambda *_: True)
    here.do("cancel")
    here.run_to_crash(old)
    with pytest.raises(outlast.RunCancelled):
        here.run(version(lambda: None))

    assert sent == ["release"]
