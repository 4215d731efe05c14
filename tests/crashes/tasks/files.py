import os
import subprocess

import outlast
from tests.crashes.tasks.tools import AWAITED
from tests.support import probes
from tests.support.outside import here, reach

REPOSITORIES = (".", "vendor/inner")


def git(directory, *arguments):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    # Without these, a status rewrites the index and a commit leaves a process behind.
    quiet = ["--no-optional-locks", "-c", "maintenance.auto=false"]
    command = ["git", "-C", directory, *identity, *quiet, *arguments]
    return subprocess.check_output(command, env=environment, text=True)


def listing(top):
    """Enough to see any rename, rewrite or change of mode."""
    statuses = {str(path.relative_to(top)): path.lstat() for path in top.rglob("*")}
    return {name: [s.st_ino, s.st_mode, s.st_ctime_ns] for name, s in statuses.items()}


@outlast.step(workspace=True)
def commit_in_both(message):
    for name in REPOSITORIES:
        directory = outlast.workspace() / name
        directory.mkdir(parents=True, exist_ok=True)
        git(directory, "init", "--quiet", "--template=")
        (directory / ".gitignore").write_text(f"vendor\n# {message}\n")
        git(directory, "add", ".gitignore")
        git(directory, "commit", "--quiet", "--message", message)
    reach(f"committed {message}", listing(outlast.workspace()))
    probes.reach_when_read("inner/.git/index", f"capturing {message}")


@outlast.task
def nested_repositories():
    commit_in_both("one")
    commit_in_both("two")


@outlast.task
async def three_edits():
    for line in ("a", "b", "c"):
        await AWAITED.edit(line)
    return await AWAITED.read()


@outlast.task
async def edit_on_a_bad_disk():
    await AWAITED.edit("a")
    if here.worker == 1:
        probes.fail_when_read("notes.txt")
    await AWAITED.edit("b")
    return await AWAITED.read()
