import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

import anyio
import pytest

import outlast


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(ran):
    @outlast.step(name="note")
    async def note(what):
        ran.append(what)
        return what

    return note


def test_equal_calls_are_told_apart_by_their_order(here):
    numbers = itertools.count()
    draw = outlast.step(lambda: next(numbers), name="draw")

    @outlast.task
    def task():
        first = [draw(), draw()]
        here.crash_once()
        return [*first, draw()]

    here.run_to_crash(task())
    assert here.run(task()) == [0, 1, 2]


def test_a_call_is_the_same_however_its_arguments_are_spelled(here, ran):
    @outlast.step
    def add(a, b=2, options=None):
        ran.append(a)

    @outlast.task(name="task")
    def old():
        add(1, 2, {"x": {1, 2}, "y": 1})
        here.crash_once()

    @outlast.task(name="task")
    def new():
        add(options={"y": 1, "x": {2, 1}}, a=1)

    here.run_to_crash(old())
    here.run(new())
    assert ran == [1]


def test_match_leaves_out_arguments_that_are_not_data(here):
    ask = outlast.step(lambda client, turn: id(client), name="ask", match=("turn",))
    answers = []

    @outlast.task
    def task():
        answers.append(ask(object(), 1))
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    assert answers[0] == answers[1]


def test_an_argument_that_is_not_data_is_refused_with_the_fix(here):
    task = outlast.task(lambda: outlast.step(lambda client: 1, name="ask")(object()))
    with pytest.raises(outlast.OutlastError, match=r"ask .*'client'.*match="):
        here.run(task())


def test_steps_known_only_by_order_may_overlap_only_in_separate_scopes(here):
    @outlast.step(match=())
    async def ask(prompt):
        return prompt

    async def branch(name):
        with outlast.scope(name):
            return await ask(name)

    @outlast.task
    async def task():
        assert await asyncio.gather(branch("a"), branch("b")) == ["a", "b"]
        await asyncio.gather(ask("c"), ask("d"))

    with pytest.raises(outlast.OutlastError, match=r"overlap.*scope"):
        here.run(task())


def test_a_new_attempt_reuses_inner_results_and_reruns_inner_failures(here, ran, note):
    @outlast.step
    async def flaky():
        ran.append("flaky")
        if ran.count("flaky") < 2:
            raise ConnectionError

    @outlast.step(retry=outlast.Retry(attempts=2, delay=0))
    async def outer():
        await note("inner")
        await flaky()

    here.run(outlast.task(outer)())
    assert ran == ["inner", "flaky", "flaky"]


@pytest.mark.usefixtures("impatient")
def test_new_code_may_add_and_drop_steps_under_other_names(here, ran, note):
    dropped = outlast.step(note.__wrapped__, name="dropped")
    added = outlast.step(note.__wrapped__, name="added")

    @outlast.task(name="task")
    async def old():
        await dropped("dropped")
        await note("kept")
        here.crash_once()

    @outlast.task(name="task")
    async def new():
        return [await added("added"), await note("kept"), await note("next")]

    here.run_to_crash(old())
    assert here.run(new()) == ["added", "kept", "next"]
    assert ran == ["dropped", "kept", "added", "next"]


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("kind", ["async", "def", "def on the loop"])
def test_a_clock_in_the_arguments_parks_the_run_until_it_is_accepted(here, ran, kind):
    clock = iter([1, 2, 2])
    blocking = outlast.step(lambda at: ran.append(at), name="stamp")

    @outlast.step(name="stamp")
    async def awaited(at):
        ran.append(at)

    async def on_loop():
        await awaited(next(clock)) if kind == "async" else blocking(next(clock))
        here.crash_once()

    def in_thread():
        blocking(next(clock))
        here.crash_once()

    task = outlast.task(in_thread if kind == "def" else on_loop)
    here.run_to_crash(task())
    state = here.run_to_park(task())

    assert (state.reason, state.next.split(" --store")[0]) == (
        "diverged",
        "outlast resume r --accept",
    )
    assert (state.divergence.recorded.arguments, state.divergence.asked.arguments) == (
        "at=1",
        "at=2",
    )
    assert ran == [1]
    here.do("resume", accept=True)
    here.run(task())
    assert ran == [1, 2]


@pytest.mark.usefixtures("impatient")
def test_a_branch_that_polls_does_not_hide_a_divergence(here, note):
    clock = itertools.count()

    @outlast.step
    async def poll(turn):
        await asyncio.sleep(0.005)

    async def polling():
        for turn in itertools.count():
            await poll(turn)

    @outlast.task
    async def task():
        async with asyncio.TaskGroup() as group:
            group.create_task(polling())
            await note(next(clock))
            here.crash_once()

    with pytest.raises(ExceptionGroup):
        here.run(task())
    assert here.run_to_park(task()).reason == "diverged"


def test_a_cancelled_step_waits_to_be_cancelled_again(here, ran):
    @outlast.step
    async def slow():
        ran.append("slow")
        await asyncio.Event().wait()

    @outlast.task
    async def task():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(slow(), 0.1)
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    assert ran == ["slow"]


@pytest.mark.usefixtures("impatient")
def test_a_cancelled_step_that_new_code_no_longer_cancels_runs(here):
    @outlast.step(match=())
    async def slow(seconds):
        await asyncio.sleep(seconds)
        return "finished"

    @outlast.task(name="task")
    async def old():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(slow(1000), 0.05)
        here.crash_once()

    @outlast.task(name="task")
    async def new():
        return await slow(0)

    here.run_to_crash(old())
    assert here.run(new()) == "finished"


@pytest.mark.usefixtures("impatient")
def test_such_a_step_sees_its_own_callers_context_variables(here):
    tenant = ContextVar("tenant")

    @outlast.step(match=("name",))
    async def slow(name, seconds):
        await asyncio.sleep(seconds)
        return tenant.get(None)

    async def branch(name, seconds):
        tenant.set(name)
        return await slow(name, seconds)

    @outlast.task(name="task")
    async def old():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.gather(branch("a", 1000), branch("b", 1000)), 0.05)
        await outlast.sleep(0)
        here.crash_once()

    @outlast.task(name="task")
    async def new():
        return await asyncio.gather(branch("a", 0), branch("b", 0))

    here.run_to_crash(old())
    assert here.run(new()) == ["a", "b"]


def test_a_reaction_that_passes_through_another_runs_task_keeps_its_turn(tmp_path, note):
    requests, servers, paths = asyncio.Queue(), [], []

    async def serve():
        while reply := await requests.get():
            await asyncio.sleep(0)
            reply.set_result(None)

    @outlast.task
    async def first_user():
        servers.append(asyncio.create_task(serve()))

    async def branch(name):
        await note(name)
        if name == "b":
            requests.put_nowait(reply := asyncio.get_running_loop().create_future())
            await reply
        paths[-1].append(name)

    @outlast.task
    async def task():
        paths.append([])
        await asyncio.gather(*map(branch, "abc"))
        raise MemoryError

    async def main():
        async with outlast.connect(tmp_path) as client:
            await client.run(first_user(), id="other")
            for _ in range(2):
                with pytest.raises(MemoryError):
                    await client.run(task(), id="r")

    asyncio.run(main())
    assert paths == [["a", "b", "c"]] * 2


def test_a_recorded_result_beats_a_timer_that_fires_while_replay_waits(here, note):
    dropped = outlast.step(note.__wrapped__, name="dropped")

    @outlast.task(name="task")
    async def old():
        await dropped(0)
        await note("recorded")
        here.crash_once()

    @outlast.task(name="task")
    async def new():
        return await asyncio.wait_for(note("recorded"), 0.3)

    here.run_to_crash(old())
    assert here.run(new()) == "recorded"


def test_resuming_a_failed_run_forgets_only_the_failure_that_ended_it(here, ran):
    broken = True

    @outlast.step
    async def fail(name):
        ran.append(name)
        if broken or name == "handled":
            raise ValueError(name)

    @outlast.step
    async def sibling():
        ran.append("sibling")
        if broken:
            await asyncio.Event().wait()

    @outlast.task
    async def task():
        try:
            await fail("handled")
        except ValueError:
            async with asyncio.TaskGroup() as group:
                group.create_task(sibling())
                group.create_task(fail("fatal"))

    with pytest.raises(ExceptionGroup):
        here.run(task())
    assert here.state().status == "failed"
    broken = False
    here.run(task())
    assert ran == ["handled", "sibling", "fatal", "sibling", "fatal"]


def test_threads_get_their_own_results(here, ran):
    @outlast.step
    def square(number):
        ran.append(number)
        return number * number

    @outlast.task
    def task():
        with ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(copy_context().run, square, n) for n in range(20)]
        here.crash_once()
        return [future.result() for future in futures]

    here.run_to_crash(task())
    assert here.run(task()) == [n * n for n in range(20)]
    assert sorted(ran) == list(range(20))


def test_a_def_task_may_run_its_own_event_loop(here, ran, note):
    async def both(a, b):
        return await asyncio.gather(note(a), note(b))

    @outlast.task
    def task():
        first = asyncio.run(both(1, 2))
        here.crash_once()
        return first + asyncio.run(both(3, 4))

    here.run_to_crash(task())
    assert here.run(task()) == sorted(ran) == [1, 2, 3, 4]


def test_the_clock_and_uuids_are_the_same_on_replay(here):
    seen = []

    @outlast.task
    async def task():
        seen.append((outlast.now(), outlast.uuid(), outlast.uuid()))
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    assert seen[0] == seen[1]
    assert seen[0][0].utcoffset().total_seconds() == 0
    assert seen[0][1] != seen[0][2]


def test_events_are_logged_once_across_a_crash(here, note):
    @outlast.step
    async def crashing():
        here.crash_once()

    @outlast.task
    async def task():
        for phase in ("one", "two"):
            await note(phase)
            outlast.emit("phase", phase)
        await crashing()
        outlast.emit("phase", "three")

    here.run_to_crash(task())
    here.run(task())
    assert here.events("phase") == ["one", "two", "three"]
    assert here.state().values == {"phase": "three"}


def test_a_recorded_result_beats_a_timer_that_fires_while_the_task_is_busy(here, note, ran):
    busy_s = iter([0, 0.3])

    @outlast.task
    async def task():
        async with asyncio.timeout(None) as limit:
            await note("first")
            if seconds := next(busy_s):
                limit.reschedule(asyncio.get_running_loop().time() + seconds / 3)
                time.sleep(seconds)
            await note("second")
            await note("third")
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    assert ran == ["first", "second", "third"]


def test_an_anyio_scope_catches_its_own_cancellation_of_a_step(here, ran):
    @outlast.step
    async def slow():
        ran.append("slow")
        await asyncio.Event().wait()

    @outlast.task
    async def task():
        with anyio.move_on_after(0.1) as scope:
            await slow()
        assert scope.cancelled_caught
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    assert ran == ["slow"]
