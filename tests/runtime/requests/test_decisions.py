import asyncio
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum
from typing import Annotated, NamedTuple

import pytest
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

import outlast
from outlast import UsageError


@pytest.mark.parametrize("carried_out", [False, True])
def test_a_second_decision_is_told_of_the_first(fleet, carried_out):
    @outlast.task
    async def task():
        return await outlast.approval("Refund?")

    run = fleet.start(task())
    call = fleet.until(run, "waiting").pending[0].call
    if not carried_out:
        run.pause()
    run.approve(call, by="Ann", comment="lost parcel")
    if carried_out:
        run.result()

    with pytest.raises(UsageError, match=r"granted by Ann at .* \(lost parcel\)"):
        run.approve(call, deny=True, by="Bo")
    with pytest.raises(UsageError, match="granted by Ann"):
        run.resolve(call, done=False)
    [line] = [line.value for line in run.log() if line.name == "call.resolved"]
    assert (line["by"], line["comment"], line["result"]) == ("Ann", "lost parcel", True)


def test_a_result_of_the_wrong_type_leaves_an_effect_in_doubt(fleet):
    @outlast.effect(timeout=0.5)
    async def pay(hangs: bool) -> int:
        if hangs:
            await asyncio.Event().wait()
        return 1

    @outlast.task
    async def task():
        return [await pay(False), await pay(True)]

    run = fleet.start(task())
    before = fleet.until(run, "parked")
    with pytest.raises(UsageError, match="This needs a whole number"):
        run.resolve(before.pending[0].call, done="paid")
    assert (run.state().seq, run.state().effects) == (before.seq, before.effects)

    run.resolve(before.pending[0].call, done=7)
    assert run.result() == [1, 7]


class Receipt(BaseModel):
    cents: int = Field(gt=0)


class Renamed(BaseModel):
    cents: int = Field(validation_alias=AliasChoices("amount", "total"))


@dataclass
class Fee:
    cents: int


class Pair(NamedTuple):
    cents: int


class Level(IntEnum):
    HIGH = 2


def in_doubt(here, returns):
    """Parks a run at an effect that returns this type. Gives its job and the effect's call."""

    @outlast.effect
    async def pay() -> returns:
        raise MemoryError

    @outlast.task
    async def task():
        return repr(await pay())

    here.run_to_crash(task())
    return task(), here.run_to_park(task()).pending[0].call


@pytest.mark.parametrize(
    ("returns", "wrong", "given", "read"),
    [
        (int, "forty", "40", 40),
        (bool, "perhaps", "no", False),
        (float | None, [], "1.5", 1.5),
        (set[int], ["x"], ["1", 1], {1}),
        (timedelta, [], 60, timedelta(minutes=1)),
        (Level, "high", "2", Level.HIGH),
        (Receipt, {}, {"cents": "40"}, Receipt(cents=40)),
        (Renamed, 4, {"total": 40}, Renamed(amount=40)),
        (Fee, {"cents": "forty"}, {"cents": "40"}, Fee(40)),
        (Pair, 4, {"cents": 40}, Pair(40)),
        (list[Annotated[int, BeforeValidator(lambda v: str(v).strip("$"))]], 4, ["$40"], [40]),
    ],
)
def test_a_result_that_the_worker_can_convert_is_taken(here, returns, wrong, given, read):
    job, call = in_doubt(here, returns)
    if returns is not Renamed:  # Its schema cannot say what it reads.
        with pytest.raises(UsageError, match="does not fit"):
            here.do("resolve", call, done=wrong)
    here.do("resolve", call, done=given)
    assert here.run(job) == repr(read)


@pytest.mark.parametrize("first", ["retry", "fail"])
def test_a_verdict_that_no_worker_has_acted_on_can_be_corrected(here, first):
    job, call = in_doubt(here, int)
    here.do("resolve", call, **{first: True})
    here.do("resolve", call, done=40)
    assert here.run(job) == "40"


@pytest.mark.parametrize("parent_is", ["done", "waiting", "failed", "paused"])
def test_a_budget_that_a_child_has_reached_can_be_raised(fleet, parent_is):
    @outlast.step
    async def buy(n: int):
        outlast.spend(usd=3)

    @outlast.task
    async def child():
        await outlast.receive("go")
        await buy(1)
        await buy(2)

    @outlast.task
    async def parent():
        await outlast.spawn(child(), id="kid")
        if parent_is == "failed":
            raise ValueError
        if parent_is != "done":
            await outlast.receive("never")

    run = fleet.start(parent(), budget={"usd": 2})
    fleet.until(run, "waiting" if parent_is == "paused" else parent_is)
    kid = fleet.client.get("r/kid")
    kid.signal("go")
    assert fleet.until(kid, "parked").next.startswith("outlast resume r --budget usd=6")
    if parent_is == "paused":
        run.pause()

    with pytest.raises(UsageError, match="has spent 3 usd already"):
        run.resume(budget={"usd": 2.5})
    assert run.state().budget.limit == {"usd": 2}
    run.resume(budget={"usd": 10})
    fleet.until(kid, "done")
