"""The routes that list and steer schedules. Those that steer reply with the schedule afterwards."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Body

from outlast.runtime.service import ScheduleSummary
from outlast.server import bodies
from outlast.server.dependencies import READ_SLOT, CurrentService
from outlast.server.replies import Json

router = APIRouter()


@router.get("/schedules", response_model=list[ScheduleSummary], dependencies=[READ_SLOT])
async def schedules(service: CurrentService) -> Json:
    """The schedules that are in force, with their last run and next time."""
    return Json(await service.schedules())


@router.post("/schedules/{id:path}/pause", response_model=ScheduleSummary)
async def pause_schedule(service: CurrentService, id: str) -> Json:
    """Skips the schedule's ticks until it is resumed."""
    return Json(await service.pause_schedule(unquote(id)))


@router.post("/schedules/{id:path}/resume", response_model=ScheduleSummary)
async def resume_schedule(service: CurrentService, id: str) -> Json:
    """Ends the schedule's pause."""
    return Json(await service.resume_schedule(unquote(id)))


@router.post("/schedules/{id:path}/trigger", response_model=ScheduleSummary)
async def trigger_schedule(
    service: CurrentService, id: str, body: Annotated[bodies.Trigger | None, Body()] = None
) -> Json:
    """Queues a run now, which is the reply's `last_run`."""
    if body and body.key:
        return Json(await service.trigger_schedule_once(unquote(id), body.key))
    return Json(await service.trigger_schedule(unquote(id)))
