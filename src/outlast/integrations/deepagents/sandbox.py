"""The run's workspace as a Deep Agents sandbox."""

import errno
from collections.abc import Mapping, Sequence
from typing import Any

from deepagents.backends.protocol import (
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    WriteResult,
)
from pydantic import SecretStr

import outlast
from outlast.integrations._common import files
from outlast.integrations._common.text_files import NotExact
from outlast.integrations.deepagents._compat import InlineEditSandbox
from outlast.runtime.integration import block, in_workspace_call, required_frame
from outlast.sandbox.arguments import MAX_COMMAND
from outlast.sandbox.backend import WORKSPACE
from outlast.sandbox.output import was_cut

ARTIFACTS = f"{WORKSPACE}/.deepagents"
"""The directory for long tool results and summarised history. Deep Agents would use /."""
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
        network: bool | Sequence[str] = False,
        env: Mapping[str, str | SecretStr] | None = None,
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
        network = False if in_workspace_call(frame) else self._network
        result = await outlast.shell(command, seconds, network, env=self._env)
        note = f"\nThe command was stopped after {seconds} s." if result.timed_out else ""
        truncated = was_cut(result.stdout, result.stderr)
        return ExecuteResponse(result.stdout + result.stderr + note, result.exit_code, truncated)

    def write(self, file_path: str, content: str) -> WriteResult:
        if _is_a_file_tool(file_path):
            return _write(file_path, content)
        return super().write(file_path, content)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        if _is_a_file_tool(file_path):
            return _write(file_path, content)
        return await super().awrite(file_path, content)

    def edit(self, file_path: str, *args: Any, **kwargs: Any) -> EditResult:
        if _is_a_file_tool(file_path):
            return _edit(file_path, *args, **kwargs)
        return super().edit(file_path, *args, **kwargs)

    async def aedit(self, file_path: str, *args: Any, **kwargs: Any) -> EditResult:
        if _is_a_file_tool(file_path):
            return _edit(file_path, *args, **kwargs)
        return await super().aedit(file_path, *args, **kwargs)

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


def _is_a_file_tool(path: str) -> bool:
    """Whether this is a workspace call that changes one of the user's files.

    Any other edit is left to Deep Agents: its own files may hold any text, and outside a workspace
    call the commands that it runs are on record in live runs.
    """
    return in_workspace_call(required_frame("Workspace")) and not path.startswith(f"{ARTIFACTS}/")


def _write(path: str, content: str) -> WriteResult:
    try:
        with files.host_path(_absolute(path)) as file:
            files.write_text(file, content)
    except (OSError, ValueError) as error:
        return WriteResult(error=_refusal(path, error))
    return WriteResult(path=path)


def _edit(path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
    try:
        with files.host_path(path) as file:
            before = files.read_text(file)
            if not (starts := before.find(old_string)):
                return EditResult(error=f"Error: String not found in file: '{old_string}'")
            if len(starts) > 1 and not replace_all:
                return EditResult(
                    error=f"Error: String '{old_string}' appears multiple times. "
                    "Include more of the lines around it, or use replace_all=True."
                )
            file.write_bytes(before.replaced(starts, old_string, new_string))
    except (OSError, ValueError) as error:
        return EditResult(error=_refusal(path, error))
    return EditResult(path=path, occurrences=len(starts))


def _refusal(path: str, error: OSError | ValueError) -> str:
    if isinstance(error, NotExact):
        return f"Error: File '{path}' {error}"
    return f"Error: File '{path}': {_error_code(error).replace('_', ' ')}"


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
