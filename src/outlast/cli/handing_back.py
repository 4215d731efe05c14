"""The commands that bring the agent's work into the user's own directory."""

import re
import shlex
from pathlib import Path

from outlast.runtime.settings import Settings

APPLY_EXACTLY = (
    "--git-dir=/dev/null -c core.autocrlf=false -c core.attributesFile= apply --whitespace=nowarn"
)
"""Has git apply a patch to the bytes on disk, which are what the patch compares.

In a repository git would first convert each file by its attributes, would expect its own hash, and
in a subdirectory would skip every file in silence. The rest turns off the user's own conversions.
"""


def how_to_apply(settings: Settings, id: str, source: str | None) -> str:
    diff = f"outlast diff {shlex.quote(id)} --patch{settings.flags}"
    apply = f"{_git_in(source)} {APPLY_EXACTLY}"
    return f"See its changes: {diff}\nApply them{_where(source)}: {diff} | {apply}"


def how_to_fetch(settings: Settings, id: str, source: str | None) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", id)[:100].strip("-") or "run"  # Fit for a ref and a file.
    file = f"{name}.bundle"
    # git looks for a relative path from the top of its repository.
    path = file if source in (None, ".") else shlex.quote(str(Path(file).absolute()))
    return (
        f"Or fetch only what it committed, as a branch{_where(source)}: "
        f"outlast diff {shlex.quote(id)} --bundle{settings.flags} > {file} && "
        f"{_git_in(source)} fetch {path} HEAD:refs/heads/outlast/{name}"
    )


def _git_in(source: str | None) -> str:
    return "git" if source in (None, ".") else shlex.join(["git", "-C", str(source)])


def _where(source: str | None) -> str:
    return " in the source directory" if source is None else ""
