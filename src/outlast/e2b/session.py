"""A sandbox while this server holds it: its processes, and when its files are saved."""

import asyncio
import logging
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from outlast._text import brief
from outlast.e2b import users
from outlast.e2b.commands import Command, Events
from outlast.e2b.errors import Refusal, not_running
from outlast.e2b.spec import Spec
from outlast.e2b.users import USER, User
from outlast.runtime.service import OpenSandbox, to_thread
from outlast.sandbox import proxy
from outlast.sandbox.allow_list import AllowList
from outlast.sandbox.sandbox import Sandbox, SandboxEnded

T = TypeVar("T")

POLL_S = 0.4
"""How often a session checks its deadline, and looks for changes that no request has made."""
PROXY_PORT = 49982
COMMANDS = "commands"
"""The event that lists the commands which are `running`, and the latest that were `lost`."""
KEPT_LOST = 100

log = logging.getLogger("outlast")


class Session:
    """The sandbox's task makes a session. Requests may use it from `open` until `close`."""

    def __init__(self, spec: Spec) -> None:
        self._run, self._spec = OpenSandbox(), spec
        self.id = self._run.id
        self.sandbox: Sandbox
        self.commands: dict[int, Command] = {}
        self.code_server_lock = asyncio.Lock()
        self._lost: dict[str, str] = {}
        """By pid, what was running when the sandbox's processes were lost."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._saving = asyncio.Lock()
        self._is_closed = False
        self._was_busy = False
        """Something may have written since the last look for changes, and be gone by the next."""

    async def open(self) -> None:
        """Starts the sandbox, and notes which of its commands were restored and which lost."""
        run = self._run
        with run.starting(self._spec.timeout):
            await self._start_sandbox(is_first=True)
        for process in self.sandbox.restored:
            self._supervise(Command(process, self._save_exit))
        before = run.latest(COMMANDS) or {"running": {}, "lost": {}}
        lost = {
            pid: text for pid, text in before["running"].items() if int(pid) not in self.commands
        }
        for pid, text in lost.items():
            log.warning("Run %r: process %s was lost before it had ended: %s", self.id, pid, text)
        self._lost = dict([*{**before["lost"], **lost}.items()][-KEPT_LOST:])
        if not run.latest(COMMANDS):
            await to_thread(users.add_to_image, self.sandbox)
        await run.save("start", {COMMANDS: self._command_list})

    async def _start_sandbox(self, *, is_first: bool) -> None:
        self.sandbox = sandbox = await self._run.open(USER.home, is_first=is_first)
        listen = sandbox.handle if sandbox.plan.memory_image else sandbox.listen
        await to_thread(listen, PROXY_PORT, self._serve_proxy)

    def _serve_proxy(self, connection: socket.socket) -> None:
        hosts = self._run.settings.get("network", self._spec.network)
        proxy.serve(AllowList(hosts), self.sandbox.connect, connection)

    async def run_until_deadline(self) -> None:
        """Keeps the sandbox up and saved. At the deadline, returns, or pauses it if so asked."""
        while (left := self._run.time_left()) > 0:
            await asyncio.sleep(min(left, POLL_S))
            if self.sandbox.ended.done():  # As after it used too much memory.
                async with self._saving:
                    await self._start_sandbox(is_first=False)
            with suppress(SandboxEnded):
                await self._save_if_changed()
        if self._spec.pause_at_timeout:
            await self._run.pause(keep_memory=self._spec.keep_memory_at_timeout)

    @property
    def is_restarting(self) -> bool:
        """Whether the sandbox has ended or is about to. `run_until_deadline` starts another."""
        return self.sandbox.ran_out_of_memory or self.sandbox.ended.done()

    async def _save_if_changed(self) -> None:
        was_busy, self._was_busy = self._was_busy, False
        activity = await to_thread(self.sandbox.request, "activity")
        self._was_busy |= (is_busy := activity != "none")
        # A write through a memory map raises no event, so while there are maps, it always saves.
        if activity == "maps" or ((is_busy or was_busy) and self._run.may_have_changed()):
            await self.save()

    def close(self) -> None:
        self._is_closed = True
        for task in self._tasks:
            task.cancel()

    async def save(self, reason: str = "") -> None:
        async with self._saving:
            await self._run.save(reason)

    async def change_files(self, reason: str, change: Callable[[], T]) -> T:
        """Makes a change, which may block, and returns once it is durable."""
        async with self._saving:  # So that no checkpoint has half of it.
            try:
                result = await self._run.change(change)
            finally:
                self._was_busy = True  # It may have failed halfway.
            await self._run.save(reason)
        return result

    # Commands.

    async def start(
        self,
        config: Mapping[str, Any],
        user: User,
        *,
        tag: str | None = None,
        stdin: bool = False,
        terminal: tuple[int, int] | None = None,
        keep_alive_s: float = 60,
    ) -> Events:
        """Starts a command from the protocol's `config`, and returns all of its events."""
        env, cwd = self._environment(user, config["envs"]), user.resolve(config.get("cwd") or "~")
        note = {"config": config, "tag": tag, "is_terminal": bool(terminal)}
        options: dict[str, Any] = {
            "stdin": stdin,
            "terminal": terminal,
            "note": note,
            "uid": user.uid,
        }
        # So that an old pid, which a client may still have, never comes to mean another process.
        options["taken_pids"] = [*map(int, self._lost)]
        try:
            process = await to_thread(
                self.sandbox.start, [config["cmd"], *config["args"]], env, cwd, **options
            )
        except (FileNotFoundError, NotADirectoryError):
            raise Refusal(400, f"The working directory {cwd!r} does not exist.") from None
        self._was_busy = True
        if self._is_closed:
            raise not_running()
        command = Command(process, self._save_exit)
        events = command.follow(keep_alive_s)
        self._supervise(command)
        await self._run.emit(COMMANDS, self._command_list())
        return events

    def command(self, pid: int | None, tag: str | None) -> Command:
        for command in self.commands.values():
            if command.pid == pid or (tag is not None and command.tag == tag):
                return command
        if text := self._lost.get(str(pid)):
            raise Refusal(
                404,
                f"Process {pid} ({text}) was lost before it had ended, when its server died or its "
                "sandbox stopped without its memory. It is not run again.",
            )
        raise Refusal(404, f"There is no process {pid or tag!r} running.")

    def _environment(self, user: User, given: Mapping[str, str]) -> dict[str, str]:
        host, own = self._run.host, {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
        env = host.environment(PROXY_PORT) | {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": self.id}
        env |= own | host.secrets.reveal({**self._spec.env, **given})
        return env | {"OUTLAST_PATH": env["PATH"]}

    def _supervise(self, command: Command) -> None:
        self.commands[command.pid] = command
        self._tasks.add(task := asyncio.create_task(command.run()))
        task.add_done_callback(self._tasks.discard)

    async def _save_exit(self, command: Command) -> None:
        async with self._saving:
            if self.commands.get(command.pid) is command:
                del self.commands[command.pid]
            await self._run.save(_text_of(command), {COMMANDS: self._command_list})

    def _command_list(self) -> dict[str, dict[str, str]]:
        """The value of the `COMMANDS` event. Any thread may call this."""
        running = {str(pid): _text_of(command) for pid, command in self.commands.copy().items()}
        return {"running": running, "lost": self._lost}


def _text_of(command: Command) -> str:
    """What a person would call the command: the script, if the SDK gave one to a shell."""
    words = [command.config["cmd"], *command.config["args"]]
    return brief(words[-1] if "-c" in words else " ".join(words), 200)
