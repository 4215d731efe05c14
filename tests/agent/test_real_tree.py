"""`outlast agent` on a third party's source tree, killed again and again."""

import os
import shutil
import subprocess
from pathlib import Path

import openai
import pytest

from tests.agent.forking import Forked
from tests.agent.world import GOAL
from tests.support.model_server import OPENAI, Call, Reply
from tests.support.world import needs_sandbox

pytestmark = pytest.mark.long


def git(directory, *arguments, **options):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(
        command, cwd=directory, env=env, check=True, stdout=subprocess.PIPE, **options
    ).stdout


def hanging(name, first, second):
    """A command that stops halfway when the worker's `HANG` has its name."""
    pause = f'[ "$HANG" != {name} ] || {{ touch halfway; sleep 600; }}'
    return Call("shell", command=f"{first}; {pause}; {second}")


SCRIPT = [
    Reply(calls=[Call("shell", command="git ls-files | wc -l")]),
    Reply(calls=[Call("edit_file", path="openai/_version.py", old='"openai"', new='"renamed"')]),
    Reply(calls=[hanging("a", "sed -i '$a# checked' openai/types/*.py", "echo a >> NOTES")]),
    Reply(calls=[Call("write_file", path="docs/new file.md", content="No newline at the end")]),
    Reply(calls=[hanging("b", "mv openai/_utils openai/_helpers", "echo b >> NOTES")]),
    Reply(calls=[Call("shell", command="rm openai/_qs.py; chmod +x NOTES; echo c >> NOTES")]),
    Reply("Done."),
]


@needs_sandbox
def test_five_kills_lose_nothing_and_double_nothing_and_the_patch_applies(world):
    source, original = world.source, Path(openai.__file__).parent
    shutil.copytree(original, source / "openai", ignore=shutil.ignore_patterns("__pycache__"))
    for arguments in ["init", "-q"], ["add", "."], ["commit", "-qm", "Import"]:
        git(source, *arguments)
    world.script(*SCRIPT)
    command = ["agent", GOAL, "--id", "run", "--model", OPENAI]
    command += ["--source", source, "--env", "HANG"]

    for stop in 1, "a", 4, "b", 6:
        if isinstance(stop, int):
            world.on_request(stop, lambda: world.worker.kill())
        world.worker = Forked("command_line", command, {**os.environ, "HANG": str(stop)})
        if isinstance(stop, str):
            world.kill_when(lambda: any("halfway" in top for top in tops(world.workdir)))
        world.wait_until_killed()
        if stop in (4, "b"):
            world.lose_working_copy()
    world.worker = Forked("command_line", command, dict(os.environ))
    assert (world.worker.wait(), world.state().result) == (0, "Done.")

    assert int(world.results[0].split()[-1]) >= 1000
    assert [request.turn for request in world.server.requests] == [0, 1, 1, 2, 3, 4, 4, 5, 6, 6]
    assert len(world.state().recoveries) == 5
    assert git(source, "status", "--porcelain") == b""

    git(source, "apply", input=world.ask("patch"))

    assert (source / "NOTES").read_text() == "a\nb\nc\n"
    assert (source / "openai/types/model.py").read_text().count("# checked") == 1
    assert '"renamed"' in (source / "openai/_version.py").read_text()
    here = {str(p.relative_to(source)): p.read_bytes() for p in source.rglob("*") if p.is_file()}
    assert without_git(here) == without_git(world.files())


def tops(workdir):
    """The names at the top of each working copy."""
    for _, directories, files in os.walk(workdir):
        if "openai" in directories:
            directories.clear()
            yield files


def without_git(files):
    return {name: data for name, data in files.items() if not name.startswith(".git/")}
