"""What a user installs works away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.cli.terminal import APP

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")

pytestmark = pytest.mark.skipif(not UV, reason="uv is not installed")


def call(*command, cwd):
    # Under a git hook, these would point git at the checkout.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(source):
    call(UV, "build", "--wheel", "--python", sys.executable, cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    call("git", "init", cwd=source)
    call("git", "add", ".", cwd=source)
    call("git", *identity, "commit", "--no-gpg-sign", "-m", "Release", cwd=source)
    return f"git+{source.as_uri()}"


def source_and_empty_venv(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, source)
    call(UV, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    return source, venv


@pytest.mark.long
@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_install_has_every_file_and_runs_a_task(tmp_path, package):
    source, venv = source_and_empty_venv(tmp_path)
    call(UV, "pip", "install", "--no-deps", "--python", venv, package(source), cwd=tmp_path)
    [site] = venv.glob("lib/*/site-packages")
    assert files(site / "outlast") == files(source / "src/outlast")
    shutil.rmtree(source)

    # The libraries are borrowed. Python does not follow the .pth files in a directory named so.
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(APP, tmp_path / "app.py")
    result = call(venv / "bin/outlast", "run", "app.py:edit", "--id", "a", cwd=tmp_path)
    assert json.loads(result) == "edited"


@pytest.mark.soak
@pytest.mark.parametrize(
    ("extra", "module"),
    [
        ("pydantic-ai", "outlast.integrations.pydantic_ai, pydantic_ai.mcp, outlast.agent"),
        ("langgraph", "outlast.integrations.langgraph"),
        ("deepagents", "outlast.integrations.deepagents"),
        ("openai-agents", "outlast.integrations.openai_agents"),
        ("mcp", "outlast.integrations.mcp, mcp"),
        ("embeddings", "outlast.store.sqlite, sqlite_vec"),
        ("e2b", "outlast.e2b.app"),
    ],
)
def test_an_extra_works_alone_with_the_newest_libraries_that_it_allows(tmp_path, extra, module):
    """Users have neither `uv.lock`, nor the versions to which the tests' own libraries hold."""
    source, venv = source_and_empty_venv(tmp_path)
    call(UV, "pip", "install", "--python", venv, f"{wheel(source)}[{extra}]", cwd=tmp_path)
    call(venv / "bin/python", "-c", f"import {module}", cwd=tmp_path)


def files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}
