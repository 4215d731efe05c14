"""SIGKILL at each boundary of each kind of call.

Model to tool is the point `planned`. Tool to write is `edit`, `half edited` or `pay`. Write to
confirmation is `thought`, `edited`, `capturing` or `paid`. At `confirmed` the task has the result.
"""

import pytest

import outlast
from tests.crashes.tasks.errand import async_errand, def_errand
from tests.support.world import needs_sandbox

pytestmark = pytest.mark.stores
UNTOUCHED = {"notes.txt": "start\n", "copy.txt": "start\n"}
EDITED = {"notes.txt": "start\nA17\n", "copy.txt": "start\nA17\n"}
RECEIPT = "receipt for A17"


@pytest.fixture(
    params=[
        pytest.param((async_errand, True), id="async-copy deleted"),
        pytest.param((def_errand, False), id="def-copy kept"),
        pytest.param((async_errand, False), id="async-copy kept", marks=pytest.mark.soak),
        pytest.param((def_errand, True), id="def-copy deleted", marks=pytest.mark.soak),
    ]
)
def variant(request):
    """The task, and whether its working copy is lost with the first worker."""
    return request.param


@pytest.fixture
def errand(variant):
    return variant[0]


@pytest.fixture
def resume(variant, world):
    """Finishes a run on a new worker, which must not repeat the calls before the tool."""

    def resume(run):
        if variant[1]:
            world.lose_working_copies()
        result = world.worker(run).result()
        assert world.trace.count("edit start") == world.trace.count("think plan") == 1
        assert set(world.trace.values("planned")) == set(world.trace.values("thought plan"))
        return result

    return resume


@pytest.mark.parametrize(
    ("point", "executions"),
    [("planned", 1), ("think A17", 2), ("thought A17", 2), ("confirmed", 1)],
)
def test_a_step_runs_again_only_if_it_was_cut_short(world, errand, resume, point, executions):
    run = world.start(errand("think"))
    world.worker(run, kill_at=point).work_until_killed()

    reply, files = resume(run)

    assert world.trace.count("think A17") == executions
    assert reply == world.trace.values("thought A17")[-1]
    assert files == UNTOUCHED


@pytest.mark.parametrize(
    ("point", "executions"),
    [("planned", 1), ("edit A17", 2), ("half edited A17", 2), ("edited A17", 2), ("confirmed", 1)],
)
def test_an_edit_is_neither_lost_nor_doubled(world, errand, resume, point, executions):
    run = world.start(errand("edit"))
    world.worker(run, kill_at=point).work_until_killed()
    assert run.files() == (EDITED if point == "confirmed" else UNTOUCHED)

    assert resume(run) == ["A17", EDITED]
    assert world.trace.count("edit A17") == executions


@needs_sandbox
@pytest.mark.parametrize("point", ["edit A17", "half edited A17", "edited A17"])
def test_a_command_cut_short_is_rolled_back_and_runs_again(world, errand, resume, point):
    run = world.start(errand("shell"))
    first = world.worker(run, hold_at=point)
    first.wait_until(lambda: world.in_working_copies("held"), "the command was held")
    first.kill()
    assert run.files() == UNTOUCHED

    _, files = resume(run)

    assert files == EDITED


@needs_sandbox
@pytest.mark.parametrize("point", ["planned", "capturing", "confirmed"])
def test_a_command_counts_only_once_it_has_committed(world, errand, resume, point):
    run = world.start(errand("shell"))
    world.worker(run, kill_at=point).work_until_killed()
    assert run.files() == (EDITED if point == "confirmed" else UNTOUCHED)

    random_output, files = resume(run)

    assert files == EDITED
    assert set(world.trace.values("confirmed")) == {random_output}


@pytest.mark.parametrize("tool", ["idempotent", "reconciled", "parking", "raising"])
@pytest.mark.parametrize("point", ["planned", "confirmed"])
def test_a_kill_before_or_after_an_effect_leaves_no_doubt(world, errand, resume, tool, point):
    run = world.start(errand(tool))
    world.worker(run, kill_at=point).work_until_killed()

    assert resume(run) == [RECEIPT, UNTOUCHED]
    assert world.bank.requests == ["A17"]
    assert world.trace.count("reconcile A17") == 0


@pytest.mark.parametrize("point", ["pay A17", "paid A17"])
def test_an_idempotent_effect_runs_again_with_the_same_key(world, errand, resume, point):
    run = world.start(errand("idempotent"))
    world.worker(run, kill_at=point).work_until_killed()
    [entry] = run.state().effects
    assert entry.status == "in_doubt"

    assert resume(run) == [RECEIPT, UNTOUCHED]
    assert world.trace.values("pay A17") == [entry.key, entry.key]
    assert world.bank.payments == ["A17"]


@pytest.mark.parametrize(("point", "executions"), [("pay A17", 2), ("paid A17", 1)])
def test_reconcile_decides_whether_an_effect_runs_again(world, errand, resume, point, executions):
    run = world.start(errand("reconciled"))
    world.worker(run, kill_at=point).work_until_killed()

    assert resume(run) == [RECEIPT, UNTOUCHED]
    assert world.trace.count("reconcile A17") == 1
    assert world.trace.count("pay A17") == executions
    assert world.bank.requests == ["A17"]


@pytest.mark.parametrize(
    ("point", "paid", "verdict"),
    [("pay A17", [], {"retry": True}), ("paid A17", ["A17"], {"done": RECEIPT})],
    ids=["pay A17", "paid A17"],
)
def test_an_effect_in_doubt_parks_until_it_is_resolved(world, errand, resume, point, paid, verdict):
    run = world.start(errand("parking"))
    world.worker(run, kill_at=point).work_until_killed()

    with pytest.raises(outlast.RunParked, match="outlast resolve run"):
        resume(run)
    state = run.state()
    assert (state.status, state.reason) == ("parked", "in_doubt")
    assert world.bank.requests == paid

    run.handle.resolve(state.pending[0].call, **verdict)
    assert world.worker(run).result() == [RECEIPT, UNTOUCHED]
    assert world.bank.requests == ["A17"]


@pytest.mark.parametrize(("point", "paid"), [("pay A17", []), ("paid A17", ["A17"])])
def test_a_task_can_ask_to_be_told_of_the_doubt(world, errand, resume, point, paid):
    run = world.start(errand("raising"))
    world.worker(run, kill_at=point).work_until_killed()

    assert resume(run) == ["in doubt", UNTOUCHED]
    assert world.bank.requests == paid
    assert [entry.status for entry in run.state().effects] == ["in_doubt"]
