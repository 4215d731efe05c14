"""Runs one shell command, with or without the sandbox."""

import os
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from outlast.sandbox.bubblewrap import explain_start_failure, sandboxed
from outlast.sandbox.process import NotStarted, Stop, Supervisor, hidden_arguments, supervise
from outlast.state.errors import SandboxError, UsageError
from outlast.state.shell import ShellResult
from outlast.workspace import WorkingCopy

MAX_COMMAND = 1 << 20
MAX_ARGUMENT = 120 << 10
"""Linux refuses a single argument or variable of 128 KiB."""
ENV = {"LANG": "C.UTF-8", "TERM": "dumb"}
REAPER = Path(__file__).with_name("reaper.py")


def run_command(
    command: str,
    *,
    sandbox: Literal["bubblewrap", "none"],
    copy: WorkingCopy,
    timeout: float | None,
    network: bool,
    env: Mapping[str, str],
    hide: Sequence[Path],
    stop: Stop,
    memory: int = 0,
) -> ShellResult:
    """Run a shell command, and block until every process that it started is gone.

    `memory` is a limit in bytes, or 0 for none. `hide` lists paths that the sandbox must not show.
    """
    argv = _shell_argv(command)
    _check_environment(env)
    if sandbox == "none":
        prepared = _unsandboxed(argv, copy, {**ENV, **env})
    else:
        prepared = sandboxed(argv, copy, {**ENV, **env}, network=network, hide=hide)
    try:
        for directory in (copy.path, copy.home):
            _make_enterable(directory)
        with prepared as supervisor:
            return supervise(supervisor, timeout, stop, memory)
    except (NotStarted, OSError) as error:
        if sandbox == "none":
            raise SandboxError(
                f"Cannot start a shell: {error}. Put that right, then repeat the command."
            ) from error
        raise SandboxError(explain_start_failure(error)) from error


def _make_enterable(directory: Path) -> None:
    """Undo what an earlier command did to `directory` that would keep this one out of it.

    The mode decides even under a worker that is root, since the sandbox has no capabilities.
    """
    if not os.path.lexists(directory):
        directory.mkdir()
    mode = directory.lstat().st_mode
    if not mode & stat.S_IXUSR:
        directory.chmod(stat.S_IMODE(mode) | stat.S_IXUSR)


def _shell_argv(command: str) -> list[bytes]:
    """Return the shell's arguments. A script too long for one argument is passed in several."""
    script = _encoded(command, "A shell command", MAX_COMMAND)
    shell = b"/bin/bash" if os.path.exists("/bin/bash") else b"/bin/sh"
    if len(script) <= MAX_ARGUMENT:
        return [shell, b"-c", b"--", script]
    parts = [script[at : at + MAX_ARGUMENT] for at in range(0, len(script), MAX_ARGUMENT)]
    joined = b"".join(b"${%d}" % (number + 1) for number in range(len(parts)))
    return [shell, b"-c", b'eval "set --; %s"' % joined, shell, *parts]


def _check_environment(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not name or "=" in name:
            raise UsageError(f"{name!r} cannot name an environment variable. Correct `env`.")
        _encoded(name + value, f"The variable {name!r}", MAX_ARGUMENT)


def _encoded(text: str, what: str, limit: int) -> bytes:
    """Encode text for `exec`, or refuse it. `what` is the subject of the error's sentence."""
    try:
        data = os.fsencode(text)
    except UnicodeEncodeError as error:
        raise UsageError(f"{what} cannot hold {text[error.start]!r}. Remove it.") from None
    if b"\0" in data:
        raise UsageError(f"{what} cannot hold a NUL character. Remove it.")
    if len(data) > limit:
        raise UsageError(f"{what} is limited to {limit >> 10} KiB. Put the text in a file.")
    return data


@contextmanager
def _unsandboxed(
    argv: Sequence[bytes], copy: WorkingCopy, env: Mapping[str, str]
) -> Iterator[Supervisor]:
    """Prepare reaper.py as the supervisor of a command that has no isolation."""
    search_path = os.pathsep.join([f"{copy.home}/.local/bin", *os.get_exec_path()])
    env = {"HOME": str(copy.home), "PATH": search_path, **env}
    with hidden_arguments(f"{name}={value}" for name, value in env.items()) as env_fd:
        reaper = [sys.executable, "-I", "-S", str(REAPER), str(os.getpid()), str(env_fd)]
        yield Supervisor([*reaper, str(copy.path), *argv], os.environ, [env_fd, copy.lock_fd])
