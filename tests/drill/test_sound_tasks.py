import asyncio
import os
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

import outlast
from outlast import sync
from outlast.drill.disk import power_problem
from outlast.drill.plan import SCENARIOS
from outlast.testing import drill
from tests.drill.bank import (
    append,
    bank,
    double,
    no_idle_waits,  # noqa: F401
    pay_checked,
    pay_once,
    transfer,
    trial,
)


@outlast.step
async def think(number):
    await asyncio.sleep(0.001 * number)
    outlast.emit(f"thought{number}", number)
    return number


@outlast.step(retry=outlast.Retry(attempts=2, delay=600))
def refused():
    raise ConnectionError("busy")


@outlast.effect(idempotent=True)
async def key():
    return outlast.idempotency_key()


@outlast.task
async def branch(amount):
    return pay_once(await think(amount))


@outlast.task
async def concurrent():
    child = await outlast.spawn(branch(7), id="child")
    thoughts = await asyncio.gather(think(3), think(1), outlast.shell("echo a >> notes"))
    append("b")
    await outlast.sleep(3600)
    amount = await outlast.receive("amount") if await outlast.approval("Pay?") else 0
    outlast.emit("paid", pay_checked(amount))
    return [thoughts[:2], await child.result(), await key(), f"{outlast.now()} {outlast.uuid()}"]


@outlast.task
def blocking():
    append(str(outlast.uuid()))
    sync.shell("cat notes notes > twice")
    try:
        refused()
    except ConnectionError:
        sync.sleep(86_400)
    amount = sync.receive("amount") if sync.approval("Pay?") else 0
    return [pay_once(double(amount)), pay_checked(str(outlast.now()))]


@pytest.mark.long
@pytest.mark.parametrize("task", [concurrent, blocking])
@pytest.mark.parametrize("sample", [1, pytest.param(4, marks=pytest.mark.soak)])
def test_a_sound_task_resumes_in_every_scenario(task, sample):
    scenarios = [name for name in SCENARIOS if name != "power" or not power_problem()]
    report = drill(task(), bank, scenarios=scenarios, signals={"amount": 5}, sample=sample, seed=3)
    assert [t.outcome for t in report.trials] == ["resumed"] * sample * len(scenarios)
    assert all(t.checkpoint is not None for t in report.trials)
    assert report.ignored == []


@outlast.task
def short():
    append("a")
    return pay_checked(double(1))


def test_every_boundary_of_every_call_is_tried():
    report = drill(short(), bank, scenarios=["crash"], seed=1)
    assert [t.boundary for t in report.trials] == [
        *(f"{at} append#1" for at in ("before", "first-change", "after-body", "after-commit")),
        *(f"{at} double#1" for at in ("before", "after-body", "after-commit")),
        *(f"{at} pay_checked#1" for at in ("before", "after-intent", "after-body", "after-commit")),
    ]
    cut_short = report.trials[5]
    assert (cut_short.signal, cut_short.first_action) == ("SIGKILL", "double")
    assert (cut_short.progress, cut_short.effects_checked) == (0.333, ["pay_checked"])


def test_a_thawed_workers_late_send_is_a_note_and_no_failure():
    late = trial(short(), "after-intent pay_checked#1", "zombie")
    assert late.outcome == "resumed"
    assert "sent this late" in late.notes[0]


@outlast.effect
def pay_stamped(amount):
    transfer(amount, at=time.time())


@outlast.step(workspace=True)
def write_log():
    (outlast.workspace() / f"{uuid.uuid4()}.log").write_text("started")
    return time.time()


@outlast.task
def noisy():
    pay_stamped(1)
    return {"at": write_log(), "total": double(1)}


def test_what_differs_between_clean_runs_is_named_and_ignored():
    report = drill(noisy(), bank, scenarios=["crash"], boundary="after-body write_log#1", seed=1)
    assert [name for name in report.ignored if not name.endswith(".log")] == [
        "result.at",
        "the world's at",
    ]


@outlast.task
async def with_a_limit():
    async def work():
        await asyncio.sleep(0.3)
        return await think(1)

    limit, working = asyncio.ensure_future(outlast.sleep(3600)), asyncio.ensure_future(work())
    done, _ = await asyncio.wait([limit, working], return_when=asyncio.FIRST_COMPLETED)
    assert done == {working}
    limit.cancel()


def test_a_sleep_is_not_skipped_while_the_task_waits_on_its_own_timer():
    assert trial(with_a_limit(), "after-body think#1").outcome == "resumed"


@outlast.step
def upload(name):
    Path(os.environ["SCRATCH"], name).write_text("1")


@outlast.step
def download(name):
    return Path(os.environ["SCRATCH"], name).read_text()


@outlast.task
def through_a_service():
    upload("object")
    return download("object")


def test_a_file_that_the_world_lists_is_not_taken_for_lost_state():
    @contextmanager
    def bucket():
        with bank():
            yield lambda: os.listdir(os.environ["SCRATCH"])

    assert trial(through_a_service(), "after-commit upload#1", "drain", bucket).outcome == "resumed"
