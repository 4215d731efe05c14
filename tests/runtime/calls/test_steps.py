import asyncio
import inspect
import random
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Union

import pytest
from pydantic import BaseModel, Field

import outlast
from outlast.state import data


@dataclass
class Point:
    x: int
    tags: set[str]


def test_outside_a_run_a_step_is_a_plain_function_of_its_own_kind():
    async def awaited(x):
        return x

    assert outlast.step(lambda x: x)(3) == 3
    assert inspect.iscoroutinefunction(outlast.step(partial(awaited, 3)))
    assert asyncio.run(outlast.step(name="n")(awaited)(3)) == 3


def test_a_timeout_needs_an_async_function():
    with pytest.raises(TypeError, match="async def"):
        outlast.step(timeout=1)(lambda: None)


def test_the_first_execution_gets_what_a_replay_will(here):
    seen = []

    @outlast.step
    def typed() -> tuple[Point, bytes]:
        return Point(1, {"a"}), b"\xff"

    @outlast.task
    def task():
        seen.append((typed(), outlast.step(lambda: (1, {2: 3}))()))
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    assert seen == [((Point(1, {"a"}), b"\xff"), [1, {"2": 3}])] * 2


@pytest.mark.parametrize(
    ("on", "tries"),
    [(ValueError, 3), ((KeyError, OSError), 1), (lambda _: 0, 3), (lambda _: False, 1)],
)
def test_a_retry_rule_picks_its_errors_and_failed_attempts_are_charged(here, on, tries):
    @outlast.step(retry=outlast.Retry(attempts=3, delay=0, on=on))
    def failing():
        outlast.spend(usd=0.5)
        raise ValueError

    with pytest.raises(ValueError, match=r"^$"):
        here.run(outlast.task(lambda: failing())())
    assert here.state().budget.spent == {"usd": tries * 0.5}


def test_a_timeout_is_a_failure_that_is_retried_after_the_body_has_gone(here):
    order = []

    @outlast.step(timeout=0.02, retry=outlast.Retry(attempts=2, delay=0))
    async def stuck():
        order.append("in")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.02)
            order.append("out")

    with pytest.raises(TimeoutError, match="stuck"):
        here.run(outlast.task(stuck)())
    assert order == ["in", "out", "in", "out"]


def test_a_result_over_the_limit_fails_once_and_names_the_limit(here, monkeypatch):
    monkeypatch.setattr(data, "MAX_VALUE_BYTES", 2**20)
    tries = []

    @outlast.step(retry=outlast.Retry(delay=0))
    def huge() -> bytes:
        tries.append(1)
        return bytes(2**21)

    with pytest.raises(outlast.OutlastError, match=r"huge .*limit is 1 MiB"):
        here.run(outlast.task(lambda: huge())())
    assert tries == [1]


def test_at_its_budget_a_run_parks_before_the_next_call(here):
    ask = outlast.step(lambda turn: outlast.spend(tokens=60), name="ask")
    task = outlast.task(lambda: [ask(turn) for turn in range(3)])

    state = here.run_to_park(task(), budget={"tokens": 100})
    assert (state.reason, state.budget.spent) == ("budget", {"tokens": 120})
    here.do("resume", budget={"tokens": 200})
    here.run(task())
    assert here.state().budget.spent == {"tokens": 180}


@pytest.mark.long
def test_the_store_grows_with_results_and_not_with_arguments(tmp_path):
    rng = random.Random(1)

    @outlast.step
    def reply(messages: list[str]) -> str:
        return rng.randbytes(500).hex()

    @outlast.task
    def chat(turns: int):
        messages = []
        for _ in range(turns):
            messages.append(reply(messages))

    def stored(turns):
        outlast.run(chat(turns), store=tmp_path / str(turns))
        return (tmp_path / str(turns) / "store.db").stat().st_size

    empty = stored(0)
    assert stored(800) - empty < 2.2 * (stored(400) - empty) < 2.2 * 400 * 1500


def test_a_task_reads_its_own_state(here):
    @outlast.task
    def task(order: str):
        state = outlast.sync.state()
        return [state.goal, state.constraints, state.input]

    result = here.run(task("A17"), goal="refund", constraints=["be kind"])
    assert result == ["refund", ["be kind"], {"order": "A17"}]


@dataclass
class Approved:
    reason: str


@dataclass
class Declined:
    reason: str


def test_a_union_gives_back_the_member_that_was_returned(here):
    seen = []

    @outlast.step
    def decide() -> Approved | Declined:
        return Declined("fraud")

    @outlast.task
    def task():
        seen.append(decide())
        here.crash_once()

    here.run_to_crash(task())
    here.run(task())
    assert seen == [Declined("fraud")] * 2


def test_a_step_may_be_a_method(here):
    class Model:
        @outlast.step
        def ask(self, prompt):
            return prompt

    assert here.run(outlast.task(lambda: Model().ask("hi"))()) == "hi"


@pytest.mark.parametrize(
    "on",
    [
        ValueError | KeyError,
        Union[ValueError, KeyError],  # noqa: UP007
        [ValueError | OSError, (KeyError,)],
        {ValueError, KeyError},
    ],
    ids=["union", "typing.Union", "nested", "set"],
)
def test_a_retry_rule_takes_exception_types_however_they_are_grouped(here, on):
    errors = [TypeError(), KeyError(), ValueError()]

    @outlast.step(retry=outlast.Retry(attempts=9, delay=0, on=on))
    def flaky():
        raise errors.pop()

    with pytest.raises(TypeError, match=r"^$"):
        here.run(outlast.task(flaky)())
    assert errors == []


def test_a_step_that_raises_no_ordinary_exception_fails_the_run(here):
    class Panic(BaseException): ...

    @outlast.step
    async def panics():
        raise Panic

    with pytest.raises(Panic):
        here.run(outlast.task(panics)())
    assert here.state().status == "failed"


def test_a_retry_rule_and_a_signals_type_may_use_the_clock(here):
    class Message(BaseModel):
        at: datetime = Field(default_factory=outlast.now)

    errors = [ConnectionError()]

    @outlast.step(retry=outlast.Retry(on=lambda _: outlast.now().year * 0))
    def flaky():
        if errors:
            raise errors.pop()

    @outlast.task
    def task():
        flaky()
        here.crash_once()
        return outlast.sync.receive("message", Message).at.year

    here.run_to_crash(task())
    here.do("signal", "message", {})
    assert here.run(task()) >= 2026


@pytest.mark.parametrize("mark", [outlast.step, outlast.effect(idempotent=True)])
def test_the_end_of_the_applications_loop_is_no_failure_of_a_call_in_flight(here, mark):
    began = []

    async def request():
        began.append(1)
        await asyncio.sleep(3600 if len(began) == 1 else 0)

    @mark
    async def fetch():
        await asyncio.gather(request())
        return "fetched"

    async def serve():
        async with outlast.connect(here.store) as client:
            await client.run(task(), id="r")

    async def main():
        serving = asyncio.create_task(serve())
        while not (began or serving.done()):
            await asyncio.sleep(0.01)

    task = outlast.task(fetch)
    asyncio.run(main())
    assert here.run(task()) == "fetched"
