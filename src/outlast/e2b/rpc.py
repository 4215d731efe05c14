"""The two Connect services in a sandbox, `process.Process` and `filesystem.Filesystem`, as JSON."""

import asyncio
import inspect
import json
import secrets
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo
from connectrpc.server import ConnectASGIApplication, Endpoint
from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_snake

from outlast.e2b.bodies import Body
from outlast.e2b.commands import Command
from outlast.e2b.errors import EXPECTED, Refusal, as_refusal
from outlast.e2b.files import entry_info
from outlast.e2b.rpc_bodies import AboutFiles, AboutProcess, Start, StreamedInput
from outlast.e2b.session import Session
from outlast.e2b.users import User
from outlast.runtime.service import to_thread
from outlast.sandbox.arguments import MAX_ARGUMENT, encoded

KEEP_ALIVE_S = 2.0
"""The library notices that a client has gone only when there is something to send it."""
WATCH_POLL_S = 0.05
MAX_MESSAGE = 16 << 20

Json = dict[str, Any]


class Processes:
    """The methods of `process.Process`."""

    def __init__(self, session: Session, user: User) -> None:
        self._session, self._user = session, user

    async def start(self, request: Start) -> AsyncIterator[Json]:
        for word in (request.process.cmd, *request.process.args):
            encoded(word, "A command", MAX_ARGUMENT)
        size = request.pty and request.pty.size
        events = await self._session.start(
            request.process.model_dump(exclude_none=True),
            self._user,
            tag=request.tag,
            stdin=request.stdin,
            terminal=(size.rows, size.cols) if size else None,
            keep_alive_s=KEEP_ALIVE_S,
        )
        async with aclosing(events):
            async for event in events:
                yield {"event": event}

    async def connect(self, request: AboutProcess) -> AsyncIterator[Json]:
        async with aclosing(self._command(request).follow(KEEP_ALIVE_S)) as events:
            async for event in events:
                yield {"event": event}

    async def list(self, _: AboutProcess) -> Json:
        commands = self._session.commands.values()
        return {"processes": [{"pid": c.pid, "tag": c.tag, "config": c.config} for c in commands]}

    async def update(self, request: AboutProcess) -> None:
        if request.pty:
            size = request.pty.size
            await to_thread(self._command(request).process.resize, size.rows, size.cols)

    async def send_input(self, request: AboutProcess) -> None:
        await self._command(request).write(request.input.data)

    async def stream_input(self, requests: AsyncIterator[StreamedInput]) -> None:
        target = AboutProcess()
        async for request in requests:
            target = request.start or target
            if request.data:
                await self._command(target).write(request.data.input.data)

    async def send_signal(self, request: AboutProcess) -> None:
        if request.signal is None:
            raise Refusal(400, "The signal is SIGNAL_SIGTERM or SIGNAL_SIGKILL.")
        process, number = (
            self._command(request).process,
            signal.Signals[request.signal.removeprefix("SIGNAL_")],
        )
        await to_thread(process.signal, number)
        if number == signal.SIGKILL:
            await asyncio.shield(asyncio.wrap_future(process.exit))

    async def close_stdin(self, request: AboutProcess) -> None:
        await self._command(request).close_input()

    def _command(self, request: AboutProcess) -> Command:
        return self._session.command(request.process.pid, request.process.tag)


class Filesystem:
    """The methods of `filesystem.Filesystem`."""

    def __init__(self, session: Session, user: User) -> None:
        self._session, self._path = session, user.resolve

    async def stat(self, request: AboutFiles) -> Json:
        found = await self._ask("file", action="describe", path=self._path(request.path))
        return {"entry": entry_info(found)}

    async def list_dir(self, request: AboutFiles) -> Json:
        path = self._path(request.path)
        found = await self._ask("file", action="list_directory", path=path, depth=request.depth)
        return {"entries": [*map(entry_info, found)]}

    async def make_dir(self, request: AboutFiles) -> Json:
        return {
            "entry": entry_info(await self._change("make_directory", path=self._path(request.path)))
        }

    async def move(self, request: AboutFiles) -> Json:
        source, target = self._path(request.source), self._path(request.destination)
        return {"entry": entry_info(await self._change("move", source=source, target=target))}

    async def remove(self, request: AboutFiles) -> None:
        await self._change("remove", path=self._path(request.path))

    async def create_watcher(self, request: AboutFiles) -> Json:
        id = secrets.token_hex(8)
        await self._ask("watch", id=id, path=self._path(request.path), recursive=request.recursive)
        return {"watcherId": id}

    async def get_watcher_events(self, request: AboutFiles) -> Json:
        events = await self._ask("take_changes", id=request.watcher_id)
        return {
            "events": [
                {"name": name, "type": f"EVENT_TYPE_{kind.upper()}"} for name, kind in events
            ]
        }

    async def remove_watcher(self, request: AboutFiles) -> None:
        await self._ask("unwatch", id=request.watcher_id)

    async def watch_dir(self, request: AboutFiles) -> AsyncIterator[Json]:
        watcher = AboutFiles.model_validate(await self.create_watcher(request))
        try:
            yield {"start": {}}
            while True:
                for _ in range(round(KEEP_ALIVE_S / WATCH_POLL_S)):
                    for event in (await self.get_watcher_events(watcher))["events"]:
                        yield {"filesystem": event}
                    await asyncio.sleep(WATCH_POLL_S)
                yield {"keepalive": {}}
        finally:
            with suppress(OSError):
                await self.remove_watcher(watcher)

    async def _ask(self, op: str, **arguments: Any) -> Any:
        return await to_thread(self._session.sandbox.request, op, **arguments)

    async def _change(self, action: str, **paths: str) -> Any:
        change = partial(self._session.sandbox.request, "file", action=action, **paths)
        return await self._session.change_files(
            " ".join([action.replace("_", " "), *paths.values()]), change
        )


_METHODS: dict[str, tuple[type, type[Body], str]] = {
    "process.Process": (
        Processes,
        AboutProcess,
        "Start Connect List Update SendInput StreamInput SendSignal CloseStdin",
    ),
    "filesystem.Filesystem": (
        Filesystem,
        AboutFiles,
        "Stat ListDir MakeDir Move Remove CreateWatcher GetWatcherEvents RemoveWatcher WatchDir",
    ),
}
"""For each service: its class, the type of most of its requests, and its methods."""
_OWN_REQUESTS: dict[str, type[Body]] = {"Start": Start, "StreamInput": StreamedInput}
PATHS = tuple(f"/{service}/" for service in _METHODS)


class Application(ConnectASGIApplication[None]):
    """Answers one request, which `scope["path"]` names, in a session and as a user."""

    path = "/"

    def __init__(self, path: str, session: Session, user: User) -> None:
        _, service, name = path.split("/", 2)
        cls, request, names = _METHODS[service]
        endpoints: dict[str, Any] = {}
        if name in names.split():
            method = getattr(cls(session, user), to_snake(name))
            endpoints[path] = _endpoint(service, name, _OWN_REQUESTS.get(name, request), method)
        options: dict[str, Any] = {
            "codecs": [_JsonCodec()],
            "compressions": (),
            "read_max_bytes": MAX_MESSAGE,
        }
        super().__init__(service=None, endpoints=lambda _: endpoints, **options)


def _endpoint(
    service: str, name: str, request: type[Body], method: Callable[[Any], Any]
) -> Endpoint[Any, Any]:
    async def answer(given: Any, _: object) -> Json:
        try:
            return await method(given) or {}
        except EXPECTED as error:
            raise as_refusal(error).connect_error() from None

    async def stream(given: Any, _: object) -> AsyncIterator[Json]:
        try:
            async with aclosing(method(given)) as messages:
                async for message in messages:
                    yield message
        except EXPECTED as error:
            raise as_refusal(error).connect_error() from None

    level = IdempotencyLevel.UNKNOWN
    info: Any = MethodInfo(
        name=name, service_name=service, input=request, output=dict, idempotency_level=level
    )
    if inspect.isasyncgenfunction(method):
        return Endpoint.server_stream(info, stream)
    return (
        Endpoint.client_stream(info, answer)
        if request is StreamedInput
        else Endpoint.unary(info, answer)
    )


class _JsonCodec:
    """The only codec. Both SDKs send JSON, so no generated protobuf code is needed."""

    def name(self) -> str:
        return "json"

    def encode(self, message: Json) -> bytes:
        return json.dumps(message, ensure_ascii=False).encode(errors="replace")

    def decode(self, data: bytes | bytearray, message_class: type[BaseModel]) -> BaseModel:
        try:
            return message_class.model_validate_json(data)
        except ValidationError as error:
            raise ConnectError(Code.INVALID_ARGUMENT, str(error)) from None
