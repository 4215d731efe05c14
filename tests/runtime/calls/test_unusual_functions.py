"""Functions that raise `StopIteration`, and `async def` functions under a plain decorator."""

import asyncio
import functools

import pytest

import outlast

steps_and_effects = pytest.mark.parametrize("mark", [outlast.step, outlast.effect])


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def run_to_the_end(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return asyncio.run(fn(*args, **kwargs))

    return wrapper


@steps_and_effects
@pytest.mark.parametrize("kind", ["def", "async", "inside a step"])
def test_stop_iteration_from_a_def_call_reaches_its_caller(here, mark, kind):
    ran, caught = [], []

    @mark
    def next_page():
        ran.append(1)
        raise StopIteration("no more")

    def read():
        try:
            next_page()
        except StopIteration as stop:
            caught.append(stop.value)

    def in_a_thread():
        outlast.step(read)() if kind == "inside a step" else read()
        here.crash_once()

    async def on_the_loop():
        in_a_thread()

    task = outlast.task(on_the_loop if kind == "async" else in_a_thread)
    here.run_to_crash(task())
    here.run(task())
    assert (ran, caught) == ([1], ["no more"] * (1 if kind == "inside a step" else 2))


@steps_and_effects
def test_an_async_def_under_a_plain_decorator_is_awaited_and_recorded(here, mark):
    ran, both = [], asyncio.Barrier(2)

    @mark
    @logged
    async def double(number: int) -> int:
        ran.append(number)
        await both.wait()
        return 2 * number

    @outlast.task
    async def task():
        doubled = await asyncio.gather(double(1), double(2))
        here.crash_once()
        return doubled

    here.run_to_crash(task())
    assert (here.run(task()), sorted(ran)) == ([2, 4], [1, 2])


def test_an_async_def_under_a_plain_decorator_may_have_a_timeout(here):
    @outlast.step(timeout=0.05)
    @logged
    async def hang():
        await asyncio.Event().wait()

    @outlast.task
    async def task():
        await hang()

    with pytest.raises(TimeoutError):
        here.run(task())


def test_an_async_def_under_a_plain_decorator_is_a_task(here):
    ran = []

    @outlast.step
    async def double(number):
        ran.append(number)
        return 2 * number

    @outlast.task
    @logged
    async def task(number: int) -> int:
        doubled = await double(number)
        here.crash_once()
        return doubled

    here.run_to_crash(task(2))
    assert (here.run(task(2)), ran) == (4, [2])


@steps_and_effects
def test_a_decorator_that_runs_the_coroutine_itself_makes_a_def_function(here, mark):
    ran = []

    @mark
    @run_to_the_end
    async def double(number: int) -> int:
        ran.append(number)
        return 2 * number

    @outlast.task
    def task():
        doubled = double(2)
        here.crash_once()
        return doubled

    here.run_to_crash(task())
    assert (here.run(task()), ran) == (4, [2])


def test_a_decorator_that_runs_the_coroutine_itself_makes_a_def_task(here):
    @outlast.task
    @run_to_the_end
    async def task() -> str:
        return await outlast.step(asyncio.sleep)(0, "rested")

    assert here.run(task()) == "rested"
