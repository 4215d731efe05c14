"""A run's commits come back as a branch, and nothing in its `.git` runs here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import OPENAI, Call, ModelServer, Reply, replies

COMMIT = "git -c user.name=test -c user.email=test@example.com commit -q"
CHANGE = f"echo more >>note; git add note; {COMMIT} -m second"
APP = """
import outlast

@outlast.task
async def work(command: str):
    result = await outlast.shell(command)
    assert result.exit_code == 0, result.stderr
"""


def sh(line):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", line], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def make_repository(name="source", flags=""):
    sh(f"git init -q {flags} {name}; cd {name}; echo one >note; git add note; {COMMIT} -m first")


@pytest.fixture
def bundle_after(outlast):
    def run(command):
        Path("git_app.py").write_text(APP.replace("command: str", f"command: str = {command!r}"))
        ran = outlast("run git_app.py:work --id r --source source --sandbox none")
        assert ran.code == 0, ran.err
        return outlast("diff r --bundle")

    return run


def fetched(result):
    assert result.code == 0, result.err
    Path("r.bundle").write_bytes(result.stdout)
    sh("cd source; git fetch ../r.bundle HEAD:theirs; git fsck")
    return sh("git -C source log --format=%s theirs").split()


@pytest.mark.parametrize(
    ("copy", "command", "log"),
    [
        ("clone", f"git checkout -qb a/b; {CHANGE}; git gc -q", "second first"),
        ("clone", f"git checkout -q --detach; {CHANGE}", "second first"),
        ("clone --shared", CHANGE, "second first"),
        ("clone --no-local --depth 1", CHANGE, "second first"),
        ("worktree", CHANGE, "second first"),
        ("sha256", CHANGE, "second first"),
        ("clone", f"{COMMIT} --amend -m other", "other"),
    ],
)
def test_commits_are_fetched_from_any_kind_of_repository(bundle_after, copy, command, log):
    make_repository("origin", "--object-format=sha256" if copy == "sha256" else "")
    if copy == "worktree":
        sh("git -C origin worktree add ../source")
    else:
        sh(f"git {copy.replace('sha256', 'clone')} origin source")

    assert fetched(bundle_after(command)) == log.split()


def test_nothing_that_the_runs_repository_names_is_run(bundle_after, tmp_path):
    make_repository()
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    keys = "core.fsmonitor core.alternateRefsCommand uploadpack.packObjectsHook filter.f.clean"
    traps = [f"git config {key} {program}" for key in keys.split()]
    traps += [f"mkdir -p .git/hooks; cp {program} .git/hooks/reference-transaction"]
    unreadable = "echo '[git would stop at this' >>.git/config"

    assert fetched(bundle_after("; ".join([CHANGE, *traps, unreadable]))) == ["second", "first"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "lead", ["echo {} >.git/objects/info/alternates", "rm -r .git/objects; ln -s {} .git/objects"]
)
def test_a_run_cannot_have_another_repositorys_commits_bundled(bundle_after, tmp_path, lead):
    make_repository()
    make_repository("private")
    commit = sh(f"cd private; {CHANGE}; git rev-parse HEAD").strip()

    result = bundle_after(
        f"{lead.format(tmp_path / 'private/.git/objects')}; echo {commit} >.git/HEAD"
    )

    result.refused("cannot bundle", code=1)


@pytest.mark.parametrize(
    ("command", "cause"), [("echo more >>note", "made no commit"), ("rm -rf .git", "no .git")]
)
def test_a_run_with_no_commits_is_pointed_to_the_patch(bundle_after, command, cause):
    make_repository()
    bundle_after(command).refused(cause, "--patch")


def test_the_agent_prints_a_command_that_fetches_its_commits(outlast, monkeypatch):
    make_repository()
    command = f"agent Go --model {OPENAI} --source source --sandbox none"
    with ModelServer(replies(Reply("Done."))) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        assert "--bundle" not in outlast(f"{command} --id idle").err
        server.script = replies(Reply(calls=[Call("shell", command=CHANGE)]), Reply("Done."))
        told = outlast(f"{command} --id 'fix: it'").err

    sh(told.rpartition("as a branch: ")[2])

    assert sh("git -C source log --format=%s outlast/fix-it").split() == ["second", "first"]
    assert Path("source/note").read_text() == "one\n"
