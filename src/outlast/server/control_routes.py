"""The routes that change a run. Most reply with the run's summary after the change."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Body, Request

from outlast.runtime.service import Rewind, RunService
from outlast.server import bodies
from outlast.server.dependencies import CurrentService, Mark, Run, RunIfMatch
from outlast.server.replies import Json
from outlast.state.errors import UsageError
from outlast.state.task_state import RunSummary

router = APIRouter()


async def _summary(run: RunService) -> Json:
    return Json(await run.summary())


@router.post("/runs", response_model=RunSummary)
async def start(request: Request, service: CurrentService, body: bodies.Start) -> Json:
    """Queues a run. Repeating the request is harmless, and other input for the ID is refused."""
    tasks = request.app.state.tasks
    if body.task not in tasks:
        known = ", ".join(sorted(tasks)) or "none. Start it as: outlast serve app.py"
        raise UsageError(f"The server has not loaded a task {body.task!r}. It has: {known}")
    run = await service.start_task(
        tasks[body.task],
        body.input,
        body.id,
        goal=body.goal,
        constraints=body.constraints,
        labels=body.labels,
        start_at=body.start_at,
        budget=body.budget,
        deadline=body.deadline,
        image=None if body.image is None else request.app.state.templates.image(body.image),
        ram=body.ram,
        priority=body.priority,
    )
    return await _summary(run)


@router.post("/runs/{id:path}/approve", response_model=RunSummary)
async def approve(run: RunIfMatch, body: bodies.Approve) -> Json:
    """Grants or denies an approval."""
    await run.approve(body.call, body.deny, by=body.by, comment=body.comment)
    return await _summary(run)


@router.post("/runs/{id:path}/resolve", response_model=RunSummary)
async def resolve(run: RunIfMatch, body: bodies.Resolve) -> Json:
    """Answers a question, or settles another pending call."""
    done = {"done": body.done} if "done" in body.model_fields_set else {}
    await run.resolve(
        body.call, retry=body.retry, fail=body.fail, by=body.by, comment=body.comment, **done
    )
    return await _summary(run)


@router.post("/runs/{id:path}/pause", response_model=RunSummary)
async def pause(run: Run) -> Json:
    """Stops the run at its next call boundary."""
    await run.pause()
    return await _summary(run)


@router.post("/runs/{id:path}/resume", response_model=RunSummary)
async def resume(run: RunIfMatch, body: Annotated[bodies.Resume | None, Body()] = None) -> Json:
    """Queues a paused, failed or parked run."""
    await (run.resume(body.accept, body.budget, body.deadline) if body else run.resume())
    return await _summary(run)


@router.post("/runs/{id:path}/cancel", response_model=RunSummary)
async def cancel(run: Run) -> Json:
    """Cancels the run and its descendants."""
    await run.cancel()
    return await _summary(run)


@router.post("/runs/{id:path}/rewind", response_model=Rewind)
async def rewind(run: RunIfMatch, mark: Mark, body: bodies.Rewinding) -> Json:
    """Takes calls and files back to a checkpoint. With `dry_run` it only says what would change."""
    if mark is not None and not body.dry_run:
        await run.refuse_if_stale(body.checkpoint, mark)
    return Json(await run.rewind(body.checkpoint, body.note, body.undo, body.dry_run))


@router.post("/runs/{id:path}/fork", response_model=RunSummary)
async def fork(run: Run, mark: Mark, body: bodies.Fork) -> Json:
    """Queues an independent run that goes on from a checkpoint, and replies with that one."""
    if mark is not None:
        await run.refuse_if_stale(body.checkpoint, mark)
    return await _summary(await run.fork(body.checkpoint, body.id))


signals = APIRouter()
"""A router of its own, to be matched first: a signal may be named `cancel`."""


@signals.post("/runs/{id:path}/signals/{name}", response_model=bodies.Signalled)
async def signal(
    run: RunIfMatch, name: str, body: Annotated[bodies.Signal | None, Body()] = None
) -> Json:
    """Sends a value to the run's `receive(name)`."""
    seq = await run.signal(unquote(name), *((body.value, body.key) if body else ()))
    return Json(bodies.Signalled(**dict(await run.summary()), seq=seq))
