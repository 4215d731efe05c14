import asyncio

import pytest

import outlast
from outlast.runtime.client.steering import Steering

pytestmark = pytest.mark.stores


@outlast.step
async def use(tokens: int) -> int:
    outlast.spend(tokens=tokens)
    return tokens


@outlast.task
async def spender(tokens: list[int]) -> int:
    return sum([await use(amount) for amount in tokens])


@outlast.task
async def parent(work: list[list[int]], then: int = 0) -> int:
    children = [await outlast.spawn(spender(tokens), id=str(n)) for n, tokens in enumerate(work)]
    return sum(await asyncio.gather(*(child.result() for child in children))) + await use(then)


def test_a_run_executes_its_children_here(here):
    assert here.run(parent([[1, 2], [3]])) == 6
    child = here.state("r/0")
    assert (child.parent, child.result, here.state().budget.spent) == ("r", 3, {"tokens": 6})


@pytest.mark.long
def test_a_parent_cannot_starve_its_children_of_slots(fleet):
    fleet.work(concurrency=1)
    assert fleet.queue(parent([[1]] * 60)).result() == 60


def test_a_child_is_started_once_across_a_crash_and_a_rewind(here):
    @outlast.task
    async def task():
        children = [await outlast.spawn(spender([1])) for _ in range(2)]
        here.crash_once()
        return [await child.result() for child in children]

    here.run_to_crash(task())
    here.run(task())
    here.do("rewind", 0)
    assert here.run(task()) == [1, 1]
    assert here.state().budget.spent == {"tokens": 2}


def test_a_childs_spending_stops_its_parents_next_call(here):
    state = here.run_to_park(parent([[110]], then=1), budget={"tokens": 100})
    assert (state.reason, state.budget.spent) == ("budget", {"tokens": 110})


def test_a_child_that_reaches_an_ancestors_budget_parks_it_and_resumes_with_it(here):
    state = here.run_to_park(parent([[60, 60, 60]]), budget={"tokens": 100})
    assert state.next == here.state("r/0").next
    assert state.next.startswith("outlast resume r --budget tokens=240")
    here.do("resume", budget={"tokens": 240})
    assert here.run(parent([[60, 60, 60]])) == 180


def test_the_budget_of_a_finished_run_can_be_raised_for_its_parked_child(fleet):
    task = outlast.task(lambda: outlast.sync.spawn(spender([60, 60, 60]), id="c").id, name="leaves")
    run = fleet.start(task(), budget={"tokens": 100})
    child = fleet.client.get(run.result())
    assert fleet.until(child, "parked").next.startswith("outlast resume r --budget tokens=240")

    run.resume(budget={"tokens": 240})

    assert child.result() == 180
    with pytest.raises(outlast.UsageError, match="is done"):
        run.resume(budget={"tokens": 500})
    assert run.state().budget.limit == {"tokens": 240}


def test_a_resume_succeeds_though_the_children_finish_the_run_before_it_ends(fleet, monkeypatch):
    run, each = fleet.start(parent([[60, 60, 60]]), budget={"tokens": 100}), Steering._each

    async def slow_to_go_on(steering, *arguments):
        await each(steering, *arguments)
        while (await steering.row("r")).status != "done":
            await asyncio.sleep(0.01)

    fleet.until(run, "parked")
    monkeypatch.setattr(Steering, "_each", slow_to_go_on)
    run.resume(budget={"tokens": 240})
    assert run.result() == 180


def test_resuming_a_parent_resumes_only_the_child_whose_failure_ended_it(here):
    broken, tries = True, []

    @outlast.task
    async def child(name: str) -> str:
        outlast.step(lambda: tries.append(name) or 1 / (not broken), name="try")()
        return name

    @outlast.task
    async def task():
        with pytest.raises(ZeroDivisionError):
            await (await outlast.spawn(child("handled"))).result()
        return await (await outlast.spawn(child("fatal"))).result()

    with pytest.raises(ZeroDivisionError):
        here.run(task())
    broken = False
    assert here.run(task()) == "fatal"
    assert tries == ["handled", "fatal", "fatal"]


def test_pause_resume_and_cancel_reach_every_descendant(fleet):
    @outlast.task(name="nest")
    def nest(depth: int):
        if depth == 0:
            return outlast.sync.receive("never")
        return outlast.sync.spawn(nest(depth - 1), id="c").result()

    def statuses():
        return [run.status for run in fleet.client.list()]

    run = fleet.start(nest(2))
    for verb, status in [("state", "waiting"), ("pause", "paused"), ("resume", "waiting")]:
        getattr(run, verb)()
        fleet.until(run, lambda _, status=status: statuses() == [status] * 3)
    run.cancel()
    fleet.until(run, lambda _: statuses() == ["cancelled"] * 3)


def test_a_family_keeps_its_spending_through_export_and_import(here, tmp_path):
    here.run_to_park(parent([[60, 60, 60]]), budget={"tokens": 100})
    here.do("export", tmp_path / "archive")
    here.store = tmp_path / "other"
    with outlast.sync.connect(here.store) as client:
        client.import_(tmp_path / "archive")
    assert here.run_to_park(parent([[60, 60, 60]])).budget.spent == {"tokens": 120}


def test_a_budget_stops_the_calls_inside_a_step_at_its_limit(here):
    @outlast.step
    async def outer():
        for turn in range(20):
            await outlast.step(asyncio.sleep, name="inner")(0, turn)
            outlast.spend(usd=0.1)

    assert here.run_to_park(outlast.task(outer)(), budget={"usd": 1}).budget.spent == {"usd": 1}


def test_two_children_cannot_share_an_id(here):
    @outlast.task
    async def task():
        await asyncio.gather(*(outlast.spawn(spender([n]), id="c") for n in (1, 2)))

    with pytest.raises(outlast.OutlastError, match="other input"):
        here.run(task())


def test_a_parent_shows_what_its_child_needs(fleet):
    child = outlast.task(lambda: outlast.sync.approval("Go?"), name="child")
    run = fleet.start(outlast.task(lambda: outlast.sync.spawn(child(), id="c").result())())
    fleet.until(run, lambda state: (state.next or "").startswith("outlast approve r/c "))
