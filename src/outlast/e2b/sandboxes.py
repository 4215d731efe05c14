"""The tasks that sandboxes and snapshots are runs of, and how a request finds its sandbox."""

import asyncio
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from outlast.e2b.errors import Refusal, not_running
from outlast.e2b.session import Session
from outlast.e2b.spec import SANDBOX, SNAPSHOT, Spec
from outlast.runtime.service import (
    RunRow,
    SandboxRuns,
    Service,
    TaskRegistry,
    built_in_task,
    to_thread,
)
from outlast.state.entries import Status
from outlast.state.errors import UsageError

RUNNING: tuple[Status, ...] = "queued", "running"
PAUSED: tuple[Status, ...] = "paused", "parked", "failed"
"""`connect` brings a sandbox back from any of these."""
COMMAND = "outlast serve --e2b"
MAX_SANDBOXES = 1000
"""How many sandboxes one server holds at a time."""
FIND_TIMEOUT_S, CONNECT_TIMEOUT_S = 120.0, 2.0
FIRST_POLL_S, SLOWEST_POLL_S = 0.005, 0.1
ENDING_POLL_S = 0.02


class Sandboxes:
    """All the sandboxes of a store. This server has a session for those that it holds."""

    def __init__(self, service: Service) -> None:
        self.service, self.runs = service, SandboxRuns(service)
        self._sessions: dict[str, Session] = {}
        self.sandbox_task = built_in_task(self._hold, SANDBOX, COMMAND)
        self.snapshot_task = built_in_task(_snapshot, SNAPSHOT, COMMAND)

    async def work(self, address: str) -> None:
        """Executes sandboxes until it is cancelled. Other servers reach them at `address`."""
        registry = TaskRegistry([self.sandbox_task, self.snapshot_task])
        await self.runs.work(registry, MAX_SANDBOXES, address)

    async def _hold(self, spec: Spec) -> None:
        """The task of a sandbox's run, which keeps the sandbox open for requests."""
        session = Session(spec)
        try:
            await session.open()
            self._sessions[session.id] = session
            await session.run_until_deadline()
        finally:
            self._sessions.pop(session.id, None)
            session.close()

    async def row(self, id: str) -> RunRow | None:
        """Returns the run's row, or None unless the run is a sandbox that has not ended."""
        row = await self.runs.row(id) if id.isprintable() else None
        return row if row and row.task == SANDBOX and row.status in RUNNING + PAUSED else None

    async def spec_of(self, row: RunRow) -> Spec:
        if (stored := await self.runs.read(row)) is None:
            raise not_running()
        return Spec.of(stored)

    async def find(
        self, id: str, *, may_forward: bool = True, wake: bool = False
    ) -> Session | socket.socket:
        """Returns the sandbox's session, or a connection to the server that holds the sandbox.

        Waits through a takeover. With `wake`, a paused sandbox is resumed if it was created to be.
        """
        pause, give_up_at = FIRST_POLL_S, asyncio.get_running_loop().time() + FIND_TIMEOUT_S
        while not (session := self._sessions.get(id)) or session.is_restarting:
            if (row := await self.row(id)) is None:
                raise not_running()
            if row.status in PAUSED:
                await self._wake(row, wake)
            elif (address := await self.runs.address_of_holder(row)) is None:
                self.runs.take_runs_now()
            elif may_forward and (connection := await to_thread(_connect, address)):
                return connection
            if asyncio.get_running_loop().time() > give_up_at:
                raise Refusal(503, f"No server has taken the sandbox. See: outlast show {id}")
            await asyncio.sleep(pause := min(pause * 1.2, SLOWEST_POLL_S))
        return session

    async def until_ended(self, id: str) -> None:
        """Waits for a cancelled sandbox to end. If its server has died, another ends it."""
        while await self.row(id):
            await asyncio.sleep(ENDING_POLL_S)

    async def _wake(self, row: RunRow, is_wanted: bool) -> None:
        """Resumes a paused sandbox if a request may do that. Otherwise raises a refusal."""
        run = await self.service.get(row.id)
        if row.status != "paused":
            raise Refusal(500, (await run.report(row)).explanation())
        if not (is_wanted and (await self.spec_of(row)).resume_on_request):
            raise not_running()
        with suppress(UsageError):  # It has been killed meanwhile.
            await run.resume()


async def _snapshot(sandbox: str, name: str | None) -> None:
    """A snapshot's run only keeps the files that it was created with."""


def _connect(address: str) -> socket.socket | None:
    place = urlsplit(f"//{address}")
    with suppress(OSError):
        connection = socket.create_connection((place.hostname, place.port or 80), CONNECT_TIMEOUT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return connection
    return None
