"""What a task is made of: a package, a goal, a checklist and a reference solution."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import dedent
from typing import Any, Literal

PIP = "pip==24.3.1"
PYTEST = ("pytest==8.3.4", "iniconfig==2.0.0", "packaging==24.2", "pluggy==1.5.0")
PYTHON = ".venv/bin/python"
_RUN_PIP = f"{PYTHON} wheels/pip-24.3.1-py3-none-any.whl/pip"

SURROUNDINGS = f"""\
There is no network. `python3 -m venv --without-pip .venv` makes the project's environment, and \
`{_RUN_PIP} install --no-index --find-links wheels NAME` installs a package there. \
The checks run in that environment."""


@dataclass(frozen=True)
class Turn:
    """One tool call of a reference solution."""

    tool: str
    arguments: dict[str, Any]
    expect: str
    """Text that the result holds when the call has gone as planned."""
    kind: Literal["look", "change", "effect"]
    """A "change" is lost with the machine. A "look" and an "effect" stay in the transcript."""


@dataclass(frozen=True)
class Command:
    """A check that passes if this shell command exits with 0 in the workspace."""

    title: str
    command: str


@dataclass(frozen=True)
class Received:
    """A check that passes if the forge has a comment, or a published file's name, with `text`."""

    title: str
    tool: Literal["comment", "publish"]
    text: str


@dataclass(frozen=True)
class Task:
    name: str
    package: str
    """`NAME==VERSION`. Its source distribution is the workspace."""
    wheels: Sequence[str]
    """`NAME==VERSION` of each pure Python wheel to put in `wheels/`, dependencies included."""
    goal: str
    checklist: Sequence[Command | Received]
    solution: Sequence[Turn]


def python(title: str, code: str) -> Command:
    """A check that passes if this code raises nothing."""
    return Command(title, f"{PYTHON} -c {shlex.quote(dedent(code))}")


def look(command: str, expect: str = "exit code 0") -> Turn:
    """A command that changes nothing that later turns need, such as a search or a test."""
    return Turn("shell", {"command": command}, expect, "look")


def change(command: str, expect: str = "exit code 0") -> Turn:
    """A command whose changes later turns or the checks need."""
    return Turn("shell", {"command": command}, expect, "change")


def make_environment() -> Turn:
    return change("python3 -m venv --without-pip .venv")


def install(*names: str) -> Turn:
    options = "--quiet --no-compile --no-index --find-links wheels --disable-pip-version-check"
    return change(f"{_RUN_PIP} install {options} {' '.join(names)}")


def read(path: str, start: int = 1, lines: int = 40) -> Turn:
    return Turn("read_file", {"path": path, "start": start, "lines": lines}, f"{start}\t", "look")


def write(path: str, content: str) -> Turn:
    return Turn("write_file", {"path": path, "content": content}, f"d {path}.", "change")


def edit(path: str, old: str, new: str) -> Turn:
    return Turn("edit_file", {"path": path, "old": old, "new": new}, f"Edited {path}", "change")


def start_service(name: str, command: str, port: int) -> Turn:
    arguments = {"name": name, "command": command, "port": port}
    return Turn("start_service", arguments, "answers on", "change")


def read_service(name: str) -> Turn:
    """Expects no particular output, since a service that was restarted has printed less."""
    return Turn("read_service", {"name": name}, "", "look")


def stop_service(name: str) -> Turn:
    return Turn("stop_service", {"name": name}, "No service", "change")


def comment(text: str) -> Turn:
    return Turn("comment", {"text": text}, "Commented", "effect")


def publish(path: str) -> Turn:
    return Turn("publish", {"path": path}, "Published", "effect")
