"""The agent's file tools. Their docstrings are written for the model."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from pydantic_ai import ToolFailed

import outlast
from outlast.agent.text import shorten
from outlast.integrations._common.files import (
    HOST_TROUBLE,
    Outside,
    host_path,
    read_text,
    write_text,
)
from outlast.integrations._common.text_files import NotExact

_PAGE = 30_000
_LONGEST_LINE = 2_000


@outlast.step(workspace=True)
async def read_file(path: str, start: int = 1, lines: int = 1000) -> str:
    """Read a text file. Each line comes after its number and a tab, which are not in the file.

    Args:
        path: The file's path, relative to the workspace.
        start: The first line to show, counting from 1.
        lines: The most lines to show.
    """
    with _inside_workspace(path) as file:
        content = read_text(file)
    if not content.text:
        return f"{path} is empty."
    every = content.text.removesuffix("\n").split("\n")
    if not 1 <= start <= len(every) or lines < 1:
        raise ToolFailed(f"{path} has lines 1 to {len(every)}. Ask for at least one of those.")
    page = _page(every, start, lines)
    if (following := start + len(page)) <= len(every):
        page.append(f"[{path} has {len(every)} lines. Read on with start={following}.]")
    if content.is_legacy:
        page.append(f"[{path} is not in UTF-8. Its bytes are shown as Latin-1, perhaps wrongly.]")
    return "\n".join(page)


@outlast.step(workspace=True)
async def write_file(path: str, content: str) -> str:
    """Create a text file and its directories, or replace all of a file's content.

    Args:
        path: The file's path, relative to the workspace.
        content: Everything that the file should hold.
    """
    with _inside_workspace(path) as file:
        existed = file.exists()
        write_text(file, content)
    return f"{'Replaced' if existed else 'Created'} {path}."


@outlast.step(workspace=True)
async def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> str:
    """Replace text in a file. The file keeps its encoding and its line endings.

    Args:
        path: The file's path, relative to the workspace.
        old: The exact text to replace, with its indentation and without line numbers. It must
            occur only once, so include enough of the lines around it.
        new: The text to put in its place.
        replace_all: Replace every occurrence.
    """
    if not old or old == new:
        raise ToolFailed("`old` must be text that is in the file, and must differ from `new`.")
    with _inside_workspace(path) as file:
        before = read_text(file)
        matches = before.find(old)
        if not matches:
            raise ToolFailed(f"`old` is not in {path}. {_why_not_found(before.text, old)}")
        where = ", ".join(str(before.text.count("\n", 0, start) + 1) for start in matches[:10])
        if len(matches) > 1 and not replace_all:
            raise ToolFailed(
                f"`old` occurs {len(matches)} times in {path}, first on lines {where}. "
                "Include more of the lines around it, or set replace_all."
            )
        file.write_bytes(before.replaced(matches, old, new))
    places = f"{len(matches)} places" if len(matches) > 1 else f"line {where}"
    return f"Edited {path} at {places}."


@contextlib.contextmanager
def _inside_workspace(path: str) -> Iterator[Path]:
    """Gives the file that `path` names, and turns the system's errors into `ToolFailed`."""
    try:
        with host_path(path) as file:
            yield file
    except Outside:
        raise ToolFailed(
            f"{path} leads out of the workspace. File tools work only inside it."
        ) from None
    except IsADirectoryError:
        raise ToolFailed(f"{path} is a directory. List it with the shell.") from None
    except NotExact as error:
        raise ToolFailed(f"{path} {error}") from None
    except ValueError as error:
        raise ToolFailed(f"{path!r} is not a usable path: {error}.") from None
    except OSError as error:
        if error.errno in HOST_TROUBLE:
            raise
        raise ToolFailed(f"{path}: {error.strerror}.") from None


def _page(every: list[str], start: int, lines: int) -> list[str]:
    """Numbers the lines asked for, and stops early once the page is full."""
    page, size = [], 0
    for number, line in enumerate(every[start - 1 : start - 1 + lines], start):
        page.append(f"{number}\t{shorten(line, _LONGEST_LINE)}")
        size += len(page[-1])
        if size > _PAGE:
            break
    return page


def _why_not_found(text: str, old: str) -> str:
    if old.split() and " ".join(old.split()) in " ".join(text.split()):
        return "It is there with other whitespace: read the file and copy its indentation exactly."
    return "Read the file again, and copy the text exactly."
