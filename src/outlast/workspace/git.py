"""Runs git in a directory of the user's, without running any program that its repository names."""

import os
import subprocess

from outlast.workspace.disk import display_path

# A repository's own configuration can name programs: a monitor, hooks, a way to fetch objects.
GIT = ("git", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null")
GIT_SETTINGS = {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C"}


class GitFailed(Exception):
    """git is missing, or refuses the repository."""


def ask_git(directory: bytes, *arguments: str) -> bytes:
    """Return what git prints. Outside a repository that is nothing."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            [*GIT, *arguments],
            cwd=directory,
            env=env | GIT_SETTINGS,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise GitFailed(str(error)) from error
    problem = display_path(done.stderr).strip()
    if done.returncode in (0, 1) or "not a git repo" in problem or "gitfile" in problem:
        return done.stdout
    raise GitFailed(problem)
