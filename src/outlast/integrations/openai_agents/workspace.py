"""The run's workspace, for the SDK's shell and apply-patch tools."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from agents import (
    ApplyPatchOperation,
    ApplyPatchResult,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellCommandRequest,
    ShellResult,
    apply_diff,
)
from pydantic import SecretStr

import outlast
from outlast.integrations._common import files
from outlast.integrations._common.text_files import NotExact

DEFAULT_TIMEOUT_S = 600


class Workspace:
    """Both a `ShellTool`'s executor and an `ApplyPatchTool`'s editor.

    Each command and each edit is a workspace call. The options are those of `outlast.shell`.
    """

    def __init__(
        self,
        *,
        network: bool | Sequence[str] = False,
        env: Mapping[str, str | SecretStr] | None = None,
    ) -> None:
        self._network, self._env = network, env

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        action, outputs = request.data.action, []
        timeout = action.timeout_ms / 1000 if action.timeout_ms else DEFAULT_TIMEOUT_S
        for command in action.commands:
            ran = await outlast.shell(command, timeout, self._network, env=self._env)
            outcome = ShellCallOutcome("timeout" if ran.timed_out else "exit", ran.exit_code)
            outputs.append(ShellCommandOutput(ran.stdout, ran.stderr, outcome, command))
            if ran.timed_out or ran.interrupted:
                break
        return ShellResult(outputs)

    async def create_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        await _create(operation.path, operation.diff or "")
        return ApplyPatchResult("completed", f"Created {operation.path}")

    async def update_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        await _update(operation.path, operation.diff or "", operation.move_to)
        return ApplyPatchResult("completed", f"Updated {operation.path}")

    async def delete_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        await _delete(operation.path)
        return ApplyPatchResult("completed", f"Deleted {operation.path}")


@outlast.step(name="apply_patch.create", workspace=True)
async def _create(path: str, diff: str) -> None:
    with _text_file(path) as file:
        files.write_text(file, apply_diff("", diff, mode="create"))


@outlast.step(name="apply_patch.update", workspace=True)
async def _update(path: str, diff: str, move_to: str | None) -> None:
    with _text_file(path) as file:
        before = files.read_text(file)
        data = before.rewritten(apply_diff(before.text, diff))
    if move_to:
        with files.host_path(path, follow=False) as old, files.host_path(move_to) as new:
            new.parent.mkdir(parents=True, exist_ok=True)
            old.rename(new)
    await files.write(move_to or path, data)


@outlast.step(name="apply_patch.delete", workspace=True)
async def _delete(path: str) -> None:
    with files.host_path(path, follow=False) as file:
        file.unlink()


@contextmanager
def _text_file(path: str) -> Iterator[Path]:
    try:
        with files.host_path(path) as file:
            yield file
    except NotExact as error:
        raise ValueError(f"{path} {error}") from None
