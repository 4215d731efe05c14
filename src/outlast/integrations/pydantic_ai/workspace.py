"""The run's workspace and its sandbox, as the `ctx.workspace` of a Pydantic AI agent."""

import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from pydantic import SecretStr
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceBackend,
    WorkspaceCommand,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
)
from pydantic_ai.workspaces.protocol import validate_timeout

import outlast
from outlast.integrations._common import files
from outlast.runtime.integration import in_run
from outlast.sandbox.backend import WORKSPACE
from outlast.sandbox.output import HALF, MAX_OUTPUT, was_cut
from outlast.state.shell import ShellResult

# It names no run, so that it is still right after a fork or an import.
REF = WorkspaceRef(provider="outlast", id="workspace")


@dataclass(kw_only=True)
class OutlastWorkspace(AbstractCapability[Any]):
    """Makes `ctx.workspace` the run's own. Outside a run it supplies no workspace.

    `network` and `env` are as for `outlast.shell`.
    """

    network: bool | Sequence[str] = False
    env: Mapping[str, str | SecretStr] = field(default_factory=dict, repr=False)

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> WorkspaceBackend | None:
        return Sandbox(self.network, self.env) if in_run() and ref in (None, REF) else None


@dataclass
class Sandbox:
    """The framework's workspace interface. Each operation is a workspace call of the run."""

    network: bool | Sequence[str] = False
    env: Mapping[str, str | SecretStr] = field(default_factory=dict, repr=False)

    @property
    def ref(self) -> WorkspaceRef:
        return REF

    async def working_dir(self) -> str:
        return WORKSPACE

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return await self.run_in_directory(
            command, cwd=WORKSPACE, shell=shell, env=env, timeout=timeout
        )

    async def run_in_directory(
        self,
        command: WorkspaceCommand,
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        validate_timeout(timeout)
        if isinstance(command, str) != shell:
            raise TypeError("A command is text with shell=True, and a list of words without it.")
        line = command if isinstance(command, str) else f"exec {shlex.join(command)}"
        if "\0" in line:
            raise ValueError("A command cannot hold a NUL character.")
        if cwd != WORKSPACE:  # Relative, since without a sandbox there is no /workspace.
            line = f"cd ./{shlex.quote(posixpath.relpath(cwd, WORKSPACE))} || exit\n{line}"
        variables = {**self.env, **(env or {})}
        return _result(await outlast.shell(line, timeout, self.network, env=variables))

    async def read_bytes(self, path: str) -> bytes:
        return await files.read(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        await files.write(path, data)

    async def stat(self, path: str) -> FileEntry:
        if path != WORKSPACE and _holds_workspace(path):  # The framework asks before it refuses.
            return _entry(path, files.Entry(posixpath.basename(path), is_dir=True, size=None))
        return _entry(path, await files.stat(path))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        return [_entry(posixpath.join(path, e.name), e) for e in await files.list_dir(path)]

    async def make_dir(self, path: str) -> None:
        await files.make_dir(path)

    async def remove(self, path: str) -> None:
        if _holds_workspace(path):
            raise ValueError(f"{path} holds the workspace, so it cannot be removed.")
        await files.remove(path)

    async def exists(self, path: str) -> bool:
        return await files.exists(path)

    async def realpath(self, path: str) -> str:
        return await files.realpath(path)

    async def move(self, src: str, dst: str) -> None:
        await files.move(src, dst)

    async def copy(self, src: str, dst: str) -> None:
        await files.copy(src, dst)


def _holds_workspace(path: str) -> bool:
    return PurePosixPath(WORKSPACE).is_relative_to(path)


def _entry(path: str, entry: files.Entry) -> FileEntry:
    return FileEntry(name=entry.name, path=path, is_dir=entry.is_dir, size=entry.size)


def _result(result: ShellResult) -> CommandResult:
    out, err = result.stdout, result.stderr
    if result.timed_out:
        raise WorkspaceTimeoutError("The command ran out of time.", stdout=out, stderr=err)
    # The framework's rule is whole output or an error, and the sandbox leaves out the middle.
    if was_cut(out, err):
        message = f"Output is limited to {MAX_OUTPUT >> 20} MiB. Redirect it to a file."
        raise WorkspaceOutputLimitError(
            message, limit=MAX_OUTPUT, stdout=out[:HALF], stderr=err[:HALF]
        )
    return CommandResult(exit_code=result.exit_code, stdout=out, stderr=err)
