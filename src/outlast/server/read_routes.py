"""The routes that only read."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from outlast.runtime.service import CallDetails, Diff, Filter, Preview, Rows, Timeline, Window
from outlast.server.bodies import LARGEST, About, File, Hunks, Page
from outlast.server.dependencies import READ_SLOT, At, CurrentService, Number, Run
from outlast.server.replies import Json
from outlast.state.conversation import Message
from outlast.state.entries import Status
from outlast.state.errors import RunNotFound
from outlast.state.json_text import as_json_text
from outlast.state.labels import parse_labels
from outlast.state.task_state import LimitState, TaskState

router = APIRouter(dependencies=[READ_SLOT])
streams = APIRouter()
"""The routes that may stay open for as long as a run lasts, and so take no slot."""


class Download(StreamingResponse):
    """Bytes that a browser saves and never renders, since a model may have written them."""

    media_type = "application/octet-stream"


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}


@router.get("/server", response_model=About)
async def about(request: Request, service: CurrentService) -> Json:
    """The tasks that can be started, and what this token may do."""
    tasks, read_only = sorted(request.app.state.tasks), request.scope["read_only"]
    return Json(
        About(
            tasks=tasks,
            read_only=read_only,
            need_person=await service.count_needing_person(),
            need_attention=await service.count_needing_attention(),
        )
    )


@router.get("/limits", response_model=list[LimitState])
async def limits(
    service: CurrentService, waiters: Annotated[int, Query(ge=0, le=1000)] = 20
) -> Json:
    """The limits, with how many hold each, and the first of those that wait for it."""
    return Json(await service.limits(waiters))


@router.get("/runs", response_model=Page)
async def ls(
    service: CurrentService,
    status: Status | None = None,
    parent: str | None = None,
    task: str | None = None,
    search: Annotated[str | None, Query(description="Part of an ID.")] = None,
    needs_person: bool | None = None,
    needs_attention: Annotated[bool | None, Query(description="Or has failed.")] = None,
    label: Annotated[list[str] | None, Query(description="NAME=VALUE. May be repeated.")] = None,
    before: Number = LARGEST,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Json:
    """Runs, newest first."""
    wanted = Filter(
        status, parent, task, search, needs_person, needs_attention, parse_labels(label)
    )
    runs, following = await service.list_page(wanted, before, limit)
    return Json(Page(runs=runs, next=following))


@streams.get("/runs/{id:path}/log", response_class=EventSourceResponse)
async def log(
    run: Run,
    after: Number = 0,
    follow: bool = True,
    last_event_id: Annotated[int | None, Header(ge=0, le=LARGEST)] = None,
) -> AsyncIterator[ServerSentEvent]:
    """An event for each line of `outlast log`, until the run comes to rest. Its ID is the `seq`."""
    with suppress(RunNotFound):  # It was removed meanwhile, which the next request is told.
        async for line in run.log(after if last_event_id is None else last_event_id, follow):
            yield ServerSentEvent(id=str(line.seq), raw_data=as_json_text(line, ascii=True))


@router.get("/runs/{id:path}/timeline", response_model=Timeline | Rows, responses={304: {}})
async def timeline(
    run: Run,
    before: Number = LARGEST,
    limit: Annotated[int, Query(ge=0, le=20_000)] = 200,
    after: Annotated[int | None, Query(ge=0, le=LARGEST, description="A `seq`.")] = None,
    around: Annotated[int | None, Query(ge=0, le=LARGEST, description="A checkpoint.")] = None,
    rows_only: Annotated[bool, Query(description="Spares reading the run's state.")] = False,
    if_none_match: Annotated[str | None, Header()] = None,
) -> Response:
    """What the console draws: a page of rows, and how the run stands."""
    window = Window(before, limit, after, around)
    if rows_only:
        return Json(await run.timeline_rows(window))
    tag = {"ETag": f'"{await run.timeline_version()}"'}
    if tag["ETag"] == if_none_match:
        return Response(status_code=304, headers=tag)
    return Json(await run.timeline(window), headers=tag)


@router.get("/runs/{id:path}/preview", response_model=Preview)
async def preview(run: Run, checkpoint: Number) -> Json:
    """What a rewind or a fork would change, and the mark that ties either to this reply."""
    return Json(await run.preview(checkpoint))


@router.get("/runs/{id:path}/conversation", response_model=list[Message])
async def conversation(run: Run, at: At = None, generation: At = None) -> Json:
    """As `outlast show --conversation`."""
    return Json(await run.conversation(at, generation=generation))


@router.get("/runs/{id:path}/diff", response_model=Diff)
async def diff(run: Run, a: Number = 0, b: At = None) -> Json:
    """What changed in state and files between two checkpoints."""
    return Json(await run.diff(a, b))


@router.get("/runs/{id:path}/patch", response_class=Download)
async def patch(run: Run, a: Number = 0, b: At = None) -> Download:
    """The change in files, for `git apply`."""
    return Download(await run.stream_patch(a, b), headers=_attachment("outlast.patch"))


@router.get("/runs/{id:path}/hunks", response_model=list[Hunks])
async def hunks(run: Run, a: Number = 0, b: At = None) -> Json:
    """The patch for a reader: the first 20 KB of changed lines, in each of its first 100 files."""
    return Json([file._asdict() for file in await run.hunks(a, b)])


@router.get("/runs/{id:path}/call", response_model=CallDetails | None)
async def call(run: Run, at: Number) -> Json:
    """The call that ended at a checkpoint, with its arguments and errors. Null if none did."""
    return Json(await run.call_at(at))


@router.get("/runs/{id:path}/children", response_model=dict[Status, int])
async def children(run: Run) -> Json:
    """How many of the run's children have each status."""
    return Json(await run.count_children())


@router.get("/runs/{id:path}/files", response_model=list[File])
async def files(run: Run, path: str = "", at: At = None) -> Json:
    """What one directory of the workspace holds."""
    return Json([listed._asdict() for listed in await run.list_directory(path, at)])


@router.get("/runs/{id:path}/file", response_class=Download)
async def file(run: Run, path: str, at: At = None) -> Download:
    """One file's bytes."""
    size, parts = await run.read_file(path, at)
    headers = {**_attachment(path.rpartition("/")[2]), "Content-Length": str(size)}
    return Download(parts, headers=headers)


# Last, since an ID would take in any verb that followed it.
@router.get("/runs/{id:path}", response_model=TaskState)
async def show(run: Run, at: At = None, generation: At = None, outputs: bool = True) -> Json:
    """The task state, as `outlast show --json`."""
    return Json(await run.state(at, generation=generation, outputs=outputs))
