"""The run's workspace as a Deep Agents sandbox."""

import errno
from collections.abc import Mapping
from typing import Any

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
)

import outlast
from outlast.integrations._common import files
from outlast.integrations.deepagents._compat import InlineEditSandbox
from outlast.runtime.integration import block, in_workspace_call, required_frame
from outlast.sandbox.bubblewrap import WORKSPACE
from outlast.sandbox.command import MAX_COMMAND
from outlast.sandbox.output import was_cut

_ERRORS = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


class Workspace(InlineEditSandbox):
    """The files and the sandbox of whichever run calls it. The options are `outlast.shell`'s."""

    def __init__(
        self,
        *,
        timeout: float = 120,
        network: bool = False,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._timeout, self._network, self._env = timeout, network, env

    @property
    def id(self) -> str:
        return "outlast"

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return block(self.aexecute(command, timeout=timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        frame = required_frame("Workspace")
        if "\0" in command or len(command.encode(errors="replace")) > MAX_COMMAND:
            limit = f"A command is at most {MAX_COMMAND >> 10} KiB of text, with no NUL in it."
            return ExecuteResponse(limit, exit_code=2)
        seconds = self._timeout if timeout is None else timeout or None  # 0 is no limit
        # The file tools' own commands are inside a workspace step, and need no network.
        network = self._network and not in_workspace_call(frame)
        result = await outlast.shell(command, seconds, network, env=self._env)
        note = f"\nThe command was stopped after {seconds} s." if result.timed_out else ""
        truncated = was_cut(result.stdout, result.stderr)
        return ExecuteResponse(result.stdout + result.stderr + note, result.exit_code, truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return block(self.aupload_files(files))

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [await _upload(path, data) for path, data in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return block(self.adownload_files(paths))

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [await _download(path) for path in paths]

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return super().glob(pattern, _search_root(path))

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await super().aglob(pattern, _search_root(path))

    def grep(self, pattern: str, path: str | None = None, *args: Any, **kwargs: Any) -> GrepResult:
        return super().grep(pattern, _search_root(path), *args, **kwargs)

    async def agrep(
        self, pattern: str, path: str | None = None, *args: Any, **kwargs: Any
    ) -> GrepResult:
        return await super().agrep(pattern, _search_root(path), *args, **kwargs)


def _search_root(path: str | None) -> str:
    """The directory to search. Deep Agents takes / for the project, not for the whole system."""
    return WORKSPACE if not path or path == "/" else path


async def _upload(path: str, data: bytes) -> FileUploadResponse:
    try:
        await files.write(_absolute(path), data)
    except (OSError, ValueError) as error:
        return FileUploadResponse(path, _error_code(error))
    return FileUploadResponse(path)


async def _download(path: str) -> FileDownloadResponse:
    try:
        return FileDownloadResponse(path, await files.read(_absolute(path)))
    except (OSError, ValueError) as error:
        return FileDownloadResponse(path, error=_error_code(error))


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(path)
    return path


def _error_code(error: OSError | ValueError) -> str:
    """Deep Agents' name for an error. An error of the machine, not of the path, is raised again."""
    if isinstance(error, ValueError):
        return "invalid_path"
    if error.errno is None or error.errno in files.HOST_TROUBLE:
        raise error
    return _ERRORS.get(error.errno) or str(error.strerror)
