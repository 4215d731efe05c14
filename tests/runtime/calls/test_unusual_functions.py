"""Functions that raise `StopIteration`, and `async def` functions under a plain decorator."""

import asyncio
import functools
import runpy
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import outlast

steps_and_effects = pytest.mark.parametrize("mark", [outlast.step, outlast.effect])


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def timed(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        result = fn(*args, **kwargs)
        print("started")
        return result

    return wrapper


class Counting:
    __calls = 0

    def wrap(self, fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            import os.path

            self.__calls += len(os.path.sep)
            return fn(*args, **kwargs)

        return wrapper


def run_in_a_thread(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        result = fn(*args, **kwargs)
        with ThreadPoolExecutor() as pool:
            result = pool.submit(asyncio.run, result).result()
        return result  # noqa: RET504 (the same ending as in `timed`)

    return wrapper


def run_through_an_inner_function(fn):
    @functools.wraps(fn)
    def wrapper():
        def call():
            return fn()

        asyncio.run(call())

    return wrapper


def run_unless_a_loop_is_running(fn):
    @functools.wraps(fn)  # noqa: RET503 (a second `return` would give it away)
    def wrapper():
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            return fn()
        asyncio.run(fn())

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
@pytest.mark.parametrize(
    "decorator", [logged, timed, Counting().wrap, lambda fn: logged(timed(fn))]
)
def test_an_async_def_under_a_plain_decorator_is_awaited_and_recorded(here, mark, decorator):
    ran, both = [], asyncio.Barrier(2)

    @mark
    @decorator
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


@steps_and_effects
@pytest.mark.parametrize("decorator", [run_in_a_thread, lambda fn: logged(run_in_a_thread(fn))])
def test_an_async_task_gets_the_value_from_a_decorator_that_blocks(here, mark, decorator):
    ran = []

    @mark
    @decorator
    async def is_allowed() -> bool:
        ran.append(1)
        return False

    @outlast.task
    async def task():
        answer = "allowed" if is_allowed() else "refused"
        here.crash_once()
        return answer

    here.run_to_crash(task())
    assert (here.run(task()), ran) == ("refused", [1])


@steps_and_effects
def test_a_decorator_that_hands_the_coroutine_on_unseen_fails_and_says_what_to_do(here, mark):
    async def greet():
        return "hello"

    @mark
    @functools.wraps(greet)
    def wrapper():
        return [greet()].pop()

    @outlast.task
    async def task():
        return await wrapper()

    with pytest.raises(outlast.NotDone, match="wrapper `async def`"):
        here.run(task())


def times_sent_under(decorator, here, mark):
    sent = []

    @decorator
    async def send() -> None:
        sent.append(1)

    @outlast.task
    def task():
        mark(send)()

    here.run(task())
    return len(sent)


@steps_and_effects
@pytest.mark.parametrize("decorator", [run_through_an_inner_function, run_unless_a_loop_is_running])
def test_a_decorator_that_blocks_and_returns_nothing_is_not_skipped(here, mark, decorator):
    assert times_sent_under(decorator, here, mark) == 1


@steps_and_effects
def test_a_decorator_is_not_judged_by_what_a_deploy_has_put_in_its_file(here, mark, tmp_path):
    file = tmp_path / "decorators.py"
    source = """
import asyncio, functools

def decorator(fn):
    @functools.wraps(fn)
    def wrapper():
        return {}
    return wrapper
"""
    file.write_text(source.format("asyncio.run(fn())"))
    loaded = runpy.run_path(str(file))["decorator"]
    file.write_text(source.format("fn()"))

    assert times_sent_under(loaded, here, mark) == 1


def test_a_decorator_that_runs_the_coroutine_itself_makes_a_def_task(here):
    @outlast.task
    @run_to_the_end
    async def task() -> str:
        return await outlast.step(asyncio.sleep)(0, "rested")

    assert here.run(task()) == "rested"
