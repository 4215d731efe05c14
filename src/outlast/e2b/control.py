"""The routes that create, list, pause, copy and end sandboxes. Any server answers them."""

import hashlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response

from outlast.e2b import bodies
from outlast.e2b.errors import Refusal, no_volumes, not_offered
from outlast.e2b.sandboxes import PAUSED, RUNNING, Sandboxes
from outlast.e2b.spec import SANDBOX, SNAPSHOT, Spec
from outlast.e2b.tokens import Tokens
from outlast.runtime.service import RunRow, StoredRun
from outlast.sandbox.secrets import Secrets
from outlast.server.templates import Templates
from outlast.state.report import moment

ENVD_VERSION = "0.5.7"
"""The SDKs turn features on by this. Later versions have file metadata and more kinds of watch."""
NO_DOMAIN = "outlast-has-no-wildcard-hosts.invalid"
"""`get_host` then gives a name that says why it leads nowhere, and never one of E2B's."""

Json = dict[str, Any]
PageSize = Annotated[int, Query(ge=1)]
PageStart = Annotated[int | None, Query(alias="nextToken")]


class Control:
    """What the routes share. `ask` sends a request for a path to a sandbox, wherever it is."""

    def __init__(
        self,
        sandboxes: Sandboxes,
        templates: Templates,
        tokens: Tokens,
        ask: Callable[[str, str], Awaitable[None]],
    ) -> None:
        self.sandboxes, self.runs, self.service = sandboxes, sandboxes.runs, sandboxes.service
        self.templates, self.tokens, self.ask = templates, tokens, ask

    async def row(self, id: str) -> RunRow:
        if row := await self.sandboxes.row(id):
            return row
        raise _not_found(id)

    async def saved_row(self, id: str) -> RunRow:
        """Checkpoints all that the sandbox has written, and returns its row."""
        if (await self.row(id)).status in RUNNING:
            await self.ask(id, "/save")
        return await self.row(id)

    async def access_once_running(self, id: str, spec: Spec) -> Json:
        await self.ask(id, "/health")
        return self.access(id, spec)

    def access(self, id: str, spec: Spec) -> Json:
        """What an SDK needs to use a sandbox: its names and its tokens."""
        token = self.tokens.of(id)
        return _names(id, spec) | {
            "envdAccessToken": token,
            "trafficAccessToken": token,
            "domain": NO_DOMAIN,
        }

    def describe(self, stored: StoredRun) -> Json:
        """The protocol's description of a sandbox."""
        row, spec, limits = stored.row, Spec.of(stored), self.service.settings.resources
        on_timeout = "pause" if spec.pause_at_timeout else "kill"
        return _names(row.id, spec) | {
            "state": "paused" if row.status in PAUSED else "running",
            "startedAt": moment(row.created_at),
            "endAt": moment(stored.deadline or row.created_at),
            "metadata": spec.metadata,
            "cpuCount": limits.cpus,
            "memoryMB": limits.memory >> 20,
            "diskSizeMB": 0,
            "lifecycle": {"onTimeout": on_timeout, "autoResume": spec.resume_on_request},
            "pausedRetentionSeconds": None,
            "expiresAt": None,
        }

    async def stored(self, rows: list[RunRow]) -> AsyncIterator[StoredRun]:
        for row in rows:
            if stored := await self.runs.read(row):
                yield stored

    async def snapshots(self) -> AsyncIterator[StoredRun]:
        async for stored in self.stored(await self.runs.rows(SNAPSHOT, (*RUNNING, "done"))):
            yield stored

    async def snapshot(self, name: str) -> StoredRun | None:
        """Finds the snapshot that has this ID, or the newest that has this name."""
        async for stored in self.snapshots():
            if name in (stored.row.id, stored.input["name"]):
                return stored
        return None


async def _control(request: Request) -> Control:
    control: Control = request.app.state.control
    return control


CurrentControl = Annotated[Control, Depends(_control)]
router = APIRouter()


@router.post("/sandboxes", status_code=201)
async def create(
    control: CurrentControl,
    body: bodies.Create,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Json:
    spec, id = body.spec(), _new_id(idempotency_key)
    Secrets().reveal(spec.env)  # Raises if a variable is not valid.
    job = control.sandboxes.sandbox_task(spec)
    if spec.template not in control.templates.images and (
        snapshot := await control.snapshot(spec.template)
    ):
        await control.runs.start_copy(job, id, snapshot.row, spec.timeout)
    else:
        image = control.templates.image(spec.template)
        ram: Any = "pause" if control.service.settings.sandbox == "gvisor" else None
        await control.service.start(job, id, image=image, ram=ram, deadline=spec.timeout)
    return await control.access_once_running(id, spec)


@router.get("/sandboxes")
async def list_sandboxes(
    control: CurrentControl,
    response: Response,
    metadata: str = "",
    state: Annotated[list[str] | None, Query()] = None,
    template: str | None = None,
    started_after: Annotated[datetime | None, Query(alias="startedAfter")] = None,
    order: Literal["asc", "desc"] = "desc",
    limit: PageSize = 100,
    start: PageStart = None,
) -> list[Json]:
    states = ",".join(state or ["running,paused"]).split(",")
    rows = await control.runs.rows(
        SANDBOX, RUNNING * ("running" in states) + PAUSED * ("paused" in states)
    )
    if started_after:  # Some SDKs keep only the milliseconds of a time.
        rows = [row for row in rows if row.created_at + 0.001 >= started_after.timestamp()]
    wanted = {
        (unquote(name), unquote(value))
        for name, value in parse_qsl(metadata, keep_blank_values=True)
    }

    def matches(stored: StoredRun) -> bool:
        spec = Spec.of(stored)
        return wanted <= spec.metadata.items() and template in (None, spec.template)

    page = await _page(control.stored(_in_order(rows, order, start)), matches, limit, response)
    return [*map(control.describe, page)]


@router.get("/sandboxes/{id}")
async def info(control: CurrentControl, id: str) -> Json:
    async for stored in control.stored([await control.row(id)]):
        return control.access(id, Spec.of(stored)) | control.describe(stored)
    raise _not_found(id)


@router.delete("/sandboxes/{id}", status_code=204)
async def kill(control: CurrentControl, id: str) -> None:
    await (await control.service.get((await control.row(id)).id)).cancel()
    await control.sandboxes.until_ended(id)


@router.post("/sandboxes/{id}/timeout", status_code=204)
async def set_timeout(control: CurrentControl, id: str, body: bodies.Timeout) -> None:
    await control.runs.change((await control.row(id)).id, timeout=body.timeout)


@router.put("/sandboxes/{id}/network", status_code=204)
async def set_network(control: CurrentControl, id: str, body: bodies.Network) -> None:
    await control.runs.change((await control.row(id)).id, settings={"network": body.hosts()})


@router.post("/sandboxes/{id}/pause", status_code=204)
async def pause(
    control: CurrentControl, id: str, body: Annotated[bodies.Memory | None, Body()] = None
) -> None:
    if (await control.row(id)).status in PAUSED:
        raise Refusal(409, f"The sandbox {id!r} is paused already.")
    if body and body.memory is False:
        await control.runs.change(id, settings={"keep_memory": False})
    await (await control.service.get(id)).pause()


@router.post("/sandboxes/{id}/connect")
@router.post("/sandboxes/{id}/resume")
async def connect(control: CurrentControl, id: str, body: bodies.Connect) -> Json:
    """Resumes the sandbox if it is paused. A running sandbox's time is never shortened."""
    row = await control.row(id)
    if row.status in PAUSED:
        settings = {"keep_memory": False} if body.memory is False else None
        await control.runs.change(id, timeout=body.timeout, settings=settings)
        await (await control.service.get(id)).resume()
    elif stored := await control.runs.read(row):
        time_left = (stored.deadline or 0) - control.runs.now()
        if time_left < body.timeout:
            await control.runs.change(id, timeout=body.timeout)
    return await control.access_once_running(id, await control.sandboxes.spec_of(row))


@router.post("/sandboxes/{id}/fork", status_code=201)
async def fork(control: CurrentControl, id: str, body: bodies.Fork) -> list[Json]:
    row, ids = await control.saved_row(id), [_new_id() for _ in range(body.count)]
    spec = await control.sandboxes.spec_of(row)
    # A fork must not reach more of the network than its source has been left with.
    spec.network = (await control.runs.settings(id)).get("network", spec.network)
    for new in ids:
        await control.runs.start_copy(control.sandboxes.sandbox_task(spec), new, row, body.timeout)
    return [{"sandbox": await control.access_once_running(new, spec)} for new in ids]


@router.post("/sandboxes/{id}/snapshots", status_code=201)
async def create_snapshot(control: CurrentControl, id: str, body: bodies.Snapshot) -> Json:
    row, new = await control.saved_row(id), f"snapshot-{_new_id()}"
    await control.runs.start_copy(control.sandboxes.snapshot_task(id, body.name), new, row, None)
    return _snapshot_info(new, body.name)


@router.get("/snapshots")
async def list_snapshots(
    control: CurrentControl,
    response: Response,
    sandbox: Annotated[str | None, Query(alias="sandboxID")] = None,
    name: str | None = None,
    limit: PageSize = 100,
    start: PageStart = None,
) -> list[Json]:
    def matches(stored: StoredRun) -> bool:
        is_named = name in (None, stored.row.id, stored.input["name"])
        is_past_start = start is None or stored.row.key <= start
        return is_past_start and is_named and sandbox in (None, stored.input["sandbox"])

    page = await _page(control.snapshots(), matches, limit, response)
    return [_snapshot_info(stored.row.id, stored.input["name"]) for stored in page]


@router.delete("/templates/{name}", status_code=204)
async def delete_snapshot(control: CurrentControl, name: str) -> None:
    if (snapshot := await control.snapshot(name)) is None:
        raise Refusal(404, f"The snapshot {name!r} was not found.")
    run = await control.service.get(snapshot.row.id)
    await run.result()  # A run cannot be removed while it is being executed.
    await run.rm()


@router.api_route("/{path:path}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
async def anything_else(request: Request, path: str) -> None:
    if path.startswith("templates"):
        raise not_offered(
            "template builds", "Build an image, and give it to: outlast serve --template NAME=IMAGE"
        )
    if path.startswith("volume"):
        raise no_volumes()
    raise not_offered(f"{request.method} /{path}", "Its page on E2B's SDK lists what differs.")


def _not_found(id: str) -> Refusal:
    return Refusal(404, f"The sandbox {id!r} was not found.")


def _new_id(key: str | None = None) -> str:
    """A request that is sent again with the same key gets the same sandbox."""
    return hashlib.sha256(key.encode()).hexdigest()[:20] if key else secrets.token_hex(10)


def _names(id: str, spec: Spec) -> Json:
    template = {"templateID": spec.template, "alias": spec.template}
    return template | {"sandboxID": id, "clientID": "outlast", "envdVersion": ENVD_VERSION}


def _snapshot_info(id: str, name: str | None) -> Json:
    return {"snapshotID": id, "names": [name] if name else []}


def _in_order(newest_first: list[RunRow], order: str, start: int | None) -> list[RunRow]:
    if order == "asc":
        return [row for row in reversed(newest_first) if start is None or row.key >= start]
    return [row for row in newest_first if start is None or row.key <= start]


async def _page(
    runs: AsyncIterator[StoredRun],
    matches: Callable[[StoredRun], bool],
    limit: int,
    response: Response,
) -> list[StoredRun]:
    """Returns the first `limit` matches. The response's header says where the next page starts."""
    page: list[StoredRun] = []
    async for stored in runs:
        if matches(stored):
            if len(page) == limit:
                response.headers["X-Next-Token"] = str(stored.row.key)
                break
            page.append(stored)
    return page
