import asyncio
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

import outlast
from outlast import UsageError
from outlast.drill.answers import sample


class Refund(BaseModel):
    cents: int = Field(gt=0, alias="amountCents")
    on: date

    @field_validator("cents")
    @classmethod
    def not_unlucky(cls, cents):
        if cents == 13:
            raise ValueError("13 is unlucky")
        return cents


def asking(fleet, type, **options):
    @outlast.task
    async def task():
        return repr(await outlast.ask("Well?", type=type, **options))

    run = fleet.start(task())
    [pending] = fleet.until(run, "waiting").pending
    return run, pending


@pytest.mark.parametrize(
    ("type", "wrong", "reason", "right"),
    [
        (int, "forty", 'This needs a whole number, not "forty"', 40),
        (str, None, "This needs text", "tea"),
        (list[int], [1, "x"], "1 needs a whole number", [1, 2]),
        (Literal["a", "b"], "c", "is not one of", "b"),
        (date, "soon", "is not a 'date'", date(2030, 1, 2)),
        (Refund, {"cents": 5}, "does not fit", Refund(amountCents=5, on=date(2030, 1, 2))),
    ],
)
def test_a_misfit_is_refused_and_the_question_stays_open(fleet, type, wrong, reason, right):
    run, pending = asking(fleet, type)
    before = run.state().seq
    assert pending.question == "Well?"

    with pytest.raises(UsageError, match=reason):
        run.resolve(pending.call, done=wrong)
    with pytest.raises(UsageError, match="does not fit"):
        run.approve(pending.call)
    assert run.state().seq == before
    assert [summary.needs_person for summary in fleet.client.list()] == [True]

    run.resolve(pending.call, done=right)
    assert run.result() == repr(right)


@pytest.mark.parametrize("type", [int, bool, str, date, Refund, tuple[int, str], int | None])
def test_the_drills_answer_fits(fleet, type):
    run, pending = asking(fleet, type)
    run.resolve(pending.call, done=sample(pending.schema))
    fleet.until(run, "done")


def test_an_answer_that_a_validator_refuses_is_asked_for_again(fleet):
    run, pending = asking(fleet, Refund)
    run.resolve(pending.call, done={"amountCents": 13, "on": "2030-01-02"})
    state = fleet.until(run, lambda state: state.status == "waiting" and state.pending[0].misfit)
    assert "13 is unlucky" in state.pending[0].misfit

    run.resolve(pending.call, done={"amountCents": 14, "on": "2030-01-02"})
    assert "cents=14" in run.result()


def test_a_question_times_out(fleet):
    run, pending = asking(fleet, bool, timeout=3600)
    fleet.advance(3601)
    with pytest.raises(UsageError):
        run.resolve(pending.call, done=True)
    with pytest.raises(TimeoutError):
        run.result()


def test_two_open_questions_do_not_cross(fleet):
    @outlast.task
    async def task():
        return await asyncio.gather(outlast.ask("Who?"), outlast.ask("Where?"))

    run = fleet.start(task())
    calls = {call.question: call.call for call in fleet.until(run, "waiting").pending}
    run.resolve(calls["Where?"], done="Oslo")
    run.resolve(calls["Who?"], done="Ann")
    assert run.result() == ["Ann", "Oslo"]


def test_a_def_task_asks(fleet):
    @outlast.task
    def task():
        return outlast.sync.ask("How many?", int)

    run = fleet.start(task())
    run.resolve(fleet.until(run, "waiting").pending[0].call, done=3)
    assert run.result() == 3


def test_an_emitted_question_has_the_same_entry_and_is_asked_once(fleet):
    @outlast.task
    async def task():
        outlast.emit("question", "How many?")
        return [await outlast.receive("message", int), await outlast.receive("message")]

    run = fleet.start(task())
    [pending] = fleet.until(run, "waiting").pending
    assert (pending.question, pending.schema) == ("How many?", {"type": "integer"})
    with pytest.raises(UsageError, match="whole number"):
        run.resolve(pending.call, done="forty")
    run.resolve(pending.call, done=40)

    state = fleet.until(run, lambda state: state.status == "waiting" and state.outputs)
    assert state.pending[0].question is None
    run.signal("message", "thanks")
    assert run.result() == [40, "thanks"]
