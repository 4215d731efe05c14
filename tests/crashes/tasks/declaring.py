"""An app with a schedule and a handler. Only a worker that calls `serve` declares them."""

import outlast
from outlast.store.events import Events, RaisedEvent
from outlast.store.new_runs import NewRun
from tests.support import worker_main
from tests.support.outside import reach, reach_async


@outlast.step
async def work(version: int) -> None:
    await reach_async("working", version)


@outlast.task
async def hourly(version: int) -> None:
    await work(version)
    raise ValueError("Every tick fails.")


@outlast.task
async def told(event: outlast.RunEvent) -> None:
    reach("told", [event.run, event.name])


def serve(version=None, handles=False):
    if version:
        outlast.schedule(hourly(version), "hourly", every=3600, overlap="allow", catch_up=9)
    if handles:
        outlast.on("failed", "cancelled")(told)
    _reach_after(NewRun, "commit", "run added, uncommitted")
    _reach_after(RaisedEvent, "commit", "event raised, uncommitted")
    _reach_after(Events, "waiting_for", "event read", when=bool)
    worker_main.work([(__name__, "hourly"), (__name__, "told")], 32)


def _reach_after(cls, name, point, when=lambda _: True):
    method = getattr(cls, name)

    def reaching(*args):
        if when(result := method(*args)):
            reach(point)
        return result

    setattr(cls, name, reaching)
