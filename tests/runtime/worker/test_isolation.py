import pytest

import outlast
from outlast.runtime.worker import isolation
from outlast.state.errors import SandboxError
from tests.support.sandboxes import require


@outlast.task
async def kernel():
    return (await outlast.shell("dmesg")).stdout


@outlast.task
async def parent():
    return await (await outlast.spawn(kernel())).result()


@outlast.task
async def plain():
    pass


def queue_for_gvisor(store, job):
    with outlast.sync.connect(store, sandbox="gvisor") as client:
        client.start(job, id="r")


def test_a_run_that_was_made_for_gvisor_has_it_on_any_worker_and_in_its_children(here):
    require("gvisor")
    queue_for_gvisor(here.store, parent())

    assert "gVisor" in here.run(parent())
    assert here.state().sandbox == "gvisor"


@pytest.mark.stores
@pytest.mark.parametrize("lack", ["missing", "broken", "none"])
def test_a_worker_that_cannot_give_gvisor_never_takes_that_run(fleet, here, monkeypatch, lack):
    monkeypatch.setattr(isolation.shutil, "which", lambda _: lack != "missing")
    monkeypatch.setattr(isolation, "sandbox_problem", lambda _: "gVisor cannot start")
    if lack == "none":
        monkeypatch.setenv("OUTLAST_SANDBOX", "none")
    queue_for_gvisor(fleet.store, plain())
    fleet.work(plain, concurrency=1)
    for number in range(3):
        fleet.until(fleet.queue(plain(), id=f"other {number}"), "done")

    run = fleet.client.get("r")
    fleet.until(run, lambda state: state.next)
    with pytest.raises(SandboxError, match="gVisor"):
        here.run(plain())
    assert [line.name for line in run.log()] == ["checkpoint"]
